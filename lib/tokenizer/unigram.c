/* Unigram, the model of SentencePiece and XLM-R. Each token has a log probability, and the Viterbi
 * algorithm finds the split of a word with the greatest sum. Any thread. */
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "tokenizer/part.h"
#include "tokenizer/subword_model.h"

enum {
    UNKNOWN_PENALTY = 10, /* an unknown character scores this much less than the rarest token */
};

struct unigram {
    int32_t unknown;
    double unknown_score;
    bool byte_fallback;
    double scores[];
};

/* Reading */

struct unigram_options {
    json_t *vocab;
    size_t unk_id;
    bool byte_fallback;
};

#define AT(member) offsetof(struct unigram_options, member)

static const struct key keys[] = {
    {"vocab", KEY_LIST, AT(vocab), "each token with its score", .required = true, .min = 1,
     .max = LEXICON_TOKENS_MAX},
    {"unk_id", KEY_SIZE, AT(unk_id), "the id for unknown characters", .required = true,
     .max = LEXICON_TOKENS_MAX},
    {"byte_fallback", KEY_BOOL, AT(byte_fallback)},
    {0},
};

/* `tokenizers` reads a number by rounding its digits to a double and dividing by a power of ten,
 * which can be off in the last bit. That bit decides between splits such as "a aa" and "aa a". So
 * this finds the digits again, as the fewest that give the score, and reads them in that way. */
static double reread_score(double score) {
    if (fabs(score) < 0x1p-10 || fabs(score) >= 0x1p52)
        return score;
    int exponent;
    __uint128_t scaled = (uint64_t)ldexp(frexp(fabs(score), &exponent), DBL_MANT_DIG);
    const int shift = DBL_MANT_DIG - exponent;
    const __uint128_t half = (__uint128_t)1 << (shift - 1);
    for (__uint128_t power = 1;; power *= 10, scaled *= 10) {
        __uint128_t digits = (scaled + half - 1 + (scaled >> shift & 1)) >> shift; /* to even */
        __uint128_t back = digits << shift;
        if (2 * (back > scaled ? back - scaled : scaled - back) < power)
            return copysign((double)digits / (double)power, score);
    }
}

static bool read_unigram(struct subword_model *model, json_t *part, struct error *error) {
    struct unigram_options options = {0};
    if (!part_read_options(part, "model", keys, &options, error) ||
        !lexicon_read(&model->lexicon, options.vocab, error))
        return false;
    size_t count = model->lexicon.count;
    if (options.unk_id >= count)
        return fail_key(error, "model", "unk_id", "expected an id below %zu, got %zu", count,
                        options.unk_id);
    struct unigram *unigram = model->state =
        scratch_resize(NULL, sizeof *unigram + count * sizeof(double), 1, error);
    if (!unigram)
        return false;

    double lowest = INFINITY;
    for (size_t id = 0; id < count; id++) {
        const json_t *score = json_array_get(json_array_get(options.vocab, id), 1);
        unigram->scores[id] = reread_score(json_number_value(score));
        lowest = fmin(lowest, unigram->scores[id]);
    }
    unigram->unknown = (int32_t)options.unk_id;
    unigram->unknown_score = lowest - UNKNOWN_PENALTY;
    unigram->byte_fallback = options.byte_fallback;
    return true;
}

/* Splitting */

/* For a position in a word: the best split of what comes before, and the last token of that. */
struct unigram_path {
    double score;
    int32_t id;
    uint32_t size; /* 0 until a split is known */
};

static void offer(struct unigram_path *path, struct unigram_path candidate) {
    if (path->size == 0 || candidate.score > path->score)
        *path = candidate;
}

/* Extends `paths[0]` by each token that `rest` starts with. */
static void extend_path(const struct subword_model *model, struct unigram_path *paths,
                        struct text_view rest) {
    const struct unigram *unigram = model->state;
    const struct trie *ids = &model->lexicon.ids;
    uint32_t character = (uint32_t)view_character_end(rest, 0), node = TRIE_ROOT;
    bool is_known = false;
    for (uint32_t size = 1; size <= rest.size && node != TRIE_DEAD_END; size++) {
        node = trie_step(ids, node, rest.bytes[size - 1]);
        int32_t id = ids->nodes[node].value;
        if (id == NO_ID)
            continue;
        offer(&paths[size], (struct unigram_path){paths->score + unigram->scores[id], id, size});
        is_known |= size == character;
    }
    if (!is_known)
        offer(&paths[character], (struct unigram_path){paths->score + unigram->unknown_score,
                                                       unigram->unknown, character});
}

/* Follows the best path back from its end, and leaves each of its tokens where that token starts.
 * Neighbouring unknown tokens become one. */
static void reverse_path(struct unigram_path *paths, size_t end, int32_t unknown) {
    struct unigram_path token = paths[end];
    while (end > 0) {
        size_t start = end - token.size;
        struct unigram_path before = paths[start];
        if (start > 0 && token.id == unknown && before.id == unknown) {
            token.size += before.size;
        } else {
            paths[start] = token;
            token = before;
            end = start;
        }
    }
}

static bool add_unknown(const struct subword_model *model, struct text_view text,
                        struct token_work *work) {
    const struct unigram *unigram = model->state;
    const struct lexicon *lexicon = &model->lexicon;
    int32_t id = trie_find(&lexicon->ids, text);
    if (id != NO_ID || !unigram->byte_fallback || !lexicon_has_bytes(lexicon, text))
        return token_work_add(work, id != NO_ID ? id : unigram->unknown);
    for (size_t i = 0; i < text.size; i++)
        if (!token_work_add(work, lexicon->byte_ids[(unsigned char)text.bytes[i]]))
            return false;
    return true;
}

static bool split_word(const struct subword_model *model, struct text_view word,
                       struct token_work *work) {
    const struct unigram *unigram = model->state;
    struct unigram_path *paths =
        scratch_reserve(&work->items, word.size + 1, sizeof *paths, work->error);
    if (!paths)
        return false;
    memset(paths, 0, (word.size + 1) * sizeof *paths);
    for (size_t at = 0; at < word.size; at = view_character_end(word, at))
        extend_path(model, paths + at, view_slice(word, at, word.size));
    reverse_path(paths, word.size, unigram->unknown);

    for (size_t at = 0; at < word.size; at += paths[at].size) {
        struct text_view token = view_slice(word, at, at + paths[at].size);
        if (paths[at].id == unigram->unknown ? !add_unknown(model, token, work)
                                             : !token_work_add(work, paths[at].id))
            return false;
    }
    return true;
}

const struct subword_model_type unigram_model = {"Unigram", read_unigram, free, split_word};

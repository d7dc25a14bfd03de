/* Byte-pair encoding, the model of GPT-2. A word starts as a token for each character. Then the
 * neighbours whose merge has the lowest rank are joined, leftmost first, until no merge is left. A
 * heap of the candidates keeps that at n log n. Any thread. */
#include <stdlib.h>

#include "base/memory.h"
#include "base/text.h"
#include "tokenizer/merges.h"
#include "tokenizer/part.h"
#include "tokenizer/subword_model.h"

struct bpe {
    struct bpe_merges merges;
    char *prefix;    /* of each character but the first */
    char *suffix;    /* of the last */
    int32_t unknown; /* with NO_ID, unknown characters vanish */
    bool fuse_unknown, byte_fallback, ignore_merges;
};

/* Reading */

struct bpe_options {
    json_t *vocab, *merges, *prefix, *suffix, *unk_token;
    double dropout;
    bool fuse_unk, byte_fallback, ignore_merges;
};

#define AT(member) offsetof(struct bpe_options, member)

static const struct key keys[] = {
    {"vocab", KEY_OBJECT, AT(vocab), "the id of each token", .required = true},
    {"merges", KEY_LIST, AT(merges), "the pairs that join", .required = true, .max = IDS_MAX},
    {"continuing_subword_prefix", KEY_ANY, AT(prefix), .fallback = "\"\""},
    {"end_of_word_suffix", KEY_ANY, AT(suffix), .fallback = "\"\""},
    {"unk_token", KEY_ANY, AT(unk_token), .fallback = "\"\""},
    {"dropout", KEY_NUMBER, AT(dropout), .max = 1},
    {"fuse_unk", KEY_BOOL, AT(fuse_unk)},
    {"byte_fallback", KEY_BOOL, AT(byte_fallback)},
    {"ignore_merges", KEY_BOOL, AT(ignore_merges)},
    {0},
};

/* With byte_fallback, an affix would be spelled out again for every unknown character. */
static bool check_options(const struct bpe_options *options, bool has_affix, struct error *error) {
    if (options->dropout > 0)
        return fail_key(error, "model", "dropout", "expected null or 0, got %g", options->dropout);
    return !(options->byte_fallback && has_affix) ||
           fail_key(error, "model", "byte_fallback", "is not supported with a prefix or a suffix");
}

static bool read_bpe(struct subword_model *model, json_t *part, struct error *error) {
    struct bpe_options options = {0};
    struct text_view prefix, suffix, unknown;
    if (!part_read_options(part, "model", keys, &options, error) ||
        !part_read_text(options.prefix, "model", "continuing_subword_prefix", &prefix, error) ||
        !part_read_text(options.suffix, "model", "end_of_word_suffix", &suffix, error) ||
        !part_read_text(options.unk_token, "model", "unk_token", &unknown, error) ||
        !check_options(&options, prefix.size || suffix.size, error))
        return false;
    struct bpe *bpe = model->state = memory_new(1, sizeof *bpe);
    *bpe = (struct bpe){
        .prefix = text_new("%s", prefix.bytes),
        .suffix = text_new("%s", suffix.bytes),
        .unknown = NO_ID,
        .fuse_unknown = options.fuse_unk,
        .byte_fallback = options.byte_fallback,
        .ignore_merges = options.ignore_merges,
    };
    struct lexicon *lexicon = &model->lexicon;
    return lexicon_read(lexicon, options.vocab, error) &&
           (!unknown.size || lexicon_find_unknown(lexicon, unknown.bytes, &bpe->unknown, error)) &&
           bpe_merges_read(&bpe->merges, options.merges, lexicon, prefix.size, error);
}

static void free_bpe(void *state) {
    struct bpe *bpe = state;
    bpe_merges_done(&bpe->merges);
    free(bpe->prefix);
    free(bpe->suffix);
    free(bpe);
}

/* Merging */

enum {
    NO_SYMBOL = -1
};

/* A token in a linked list. One that was joined to its left neighbour has NO_ID. */
struct bpe_symbol {
    int32_t id, previous, next;
};

struct bpe_word {
    const struct bpe_merges *merges;
    struct bpe_symbol *symbols;
    int32_t count;
    /* Each candidate is a rank, and below it the index of the left symbol. A merge takes one and
     * adds at most two, so there are fewer than twice as many as symbols. */
    uint64_t *heap;
    size_t heap_count;
};

static void heap_push(struct bpe_word *word, uint64_t candidate) {
    size_t at = word->heap_count++;
    for (; at > 0 && word->heap[(at - 1) / 2] > candidate; at = (at - 1) / 2)
        word->heap[at] = word->heap[(at - 1) / 2];
    word->heap[at] = candidate;
}

static uint64_t heap_pop(struct bpe_word *word) {
    uint64_t *heap = word->heap, top = heap[0], last = heap[--word->heap_count];
    size_t at = 0;
    for (size_t child = 1; child < word->heap_count; at = child, child = 2 * at + 1) {
        child += child + 1 < word->heap_count && heap[child + 1] < heap[child];
        if (last <= heap[child])
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return top;
}

/* The merge of a symbol with the next, or NULL. */
static const struct bpe_merge *merge_at(const struct bpe_word *word, int32_t at) {
    if (at == NO_SYMBOL)
        return NULL;
    const struct bpe_symbol *left = &word->symbols[at];
    if (left->id == NO_ID || left->next == NO_SYMBOL)
        return NULL;
    return bpe_merges_find(word->merges, left->id, word->symbols[left->next].id);
}

static void propose(struct bpe_word *word, int32_t at) {
    const struct bpe_merge *merge = merge_at(word, at);
    if (merge)
        heap_push(word, (uint64_t)merge->rank << 32 | (uint32_t)at);
}

static void join(struct bpe_word *word, int32_t at, int32_t result) {
    struct bpe_symbol *left = &word->symbols[at], *right = &word->symbols[left->next];
    left->id = result;
    left->next = right->next;
    right->id = NO_ID;
    if (left->next != NO_SYMBOL)
        word->symbols[left->next].previous = at;
}

static void merge_all(struct bpe_word *word) {
    for (int32_t at = 0; at < word->count; at++)
        propose(word, at);
    while (word->heap_count) {
        uint64_t candidate = heap_pop(word);
        int32_t at = (int32_t)(candidate & UINT32_MAX);
        const struct bpe_merge *merge = merge_at(word, at);
        if (!merge || merge->rank != candidate >> 32)
            continue; /* one of its symbols has changed since */
        join(word, at, merge->result);
        propose(word, word->symbols[at].previous);
        propose(word, at);
    }
}

/* Splitting */

static void add_symbol(struct bpe_word *word, int32_t id) {
    int32_t at = word->count++;
    word->symbols[at] = (struct bpe_symbol){id, at - 1, NO_SYMBOL};
    if (at > 0)
        word->symbols[at - 1].next = at;
}

static int32_t find_character(const struct subword_model *model, struct text_view text, size_t at,
                              size_t end) {
    const struct bpe *bpe = model->state;
    const struct trie *ids = &model->lexicon.ids;
    uint32_t node = TRIE_ROOT;
    if (at > 0 && *bpe->prefix)
        node = trie_walk(ids, node, view_of(bpe->prefix));
    node = trie_walk(ids, node, view_slice(text, at, end));
    if (end == text.size)
        node = trie_walk(ids, node, view_of(bpe->suffix));
    return ids->nodes[node].value;
}

/* As in `tokenizers`, an unknown token is held back until the next one that is not a byte. */
static void add_characters(struct bpe_word *word, const struct subword_model *model,
                           struct text_view text) {
    const struct bpe *bpe = model->state;
    bool holds_unknown = false;
    for (size_t at = 0, end; at < text.size; at = end) {
        end = view_character_end(text, at);
        int32_t id = find_character(model, text, at, end);
        if (id == NO_ID && bpe->byte_fallback &&
            lexicon_has_bytes(&model->lexicon, view_slice(text, at, end))) {
            for (size_t i = at; i < end; i++)
                add_symbol(word, model->lexicon.byte_ids[(unsigned char)text.bytes[i]]);
            continue;
        }
        if (holds_unknown && (id != NO_ID || !bpe->fuse_unknown))
            add_symbol(word, bpe->unknown);
        if (id != NO_ID)
            add_symbol(word, id);
        holds_unknown = id == NO_ID && bpe->unknown != NO_ID;
    }
    if (holds_unknown)
        add_symbol(word, bpe->unknown);
}

static bool split_word(const struct subword_model *model, struct text_view text,
                       struct token_work *work) {
    const struct bpe *bpe = model->state;
    int32_t whole = bpe->ignore_merges ? trie_find(&model->lexicon.ids, text) : NO_ID;
    if (whole != NO_ID)
        return token_work_add(work, whole);

    struct bpe_word word = {&bpe->merges};
    word.symbols = scratch_reserve(&work->items, text.size, sizeof *word.symbols, work->error);
    word.heap = scratch_reserve(&work->spare, 2 * text.size, sizeof *word.heap, work->error);
    if (!word.symbols || !word.heap)
        return false;
    add_characters(&word, model, text);
    merge_all(&word);
    for (int32_t at = 0; at < word.count; at++)
        if (word.symbols[at].id != NO_ID && !token_work_add(work, word.symbols[at].id))
            return false;
    return true;
}

const struct subword_model_type bpe_model = {"BPE", read_bpe, free_bpe, split_word};

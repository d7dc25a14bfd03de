/* WordPiece, the model of BERT. It takes the longest token that the rest of a word starts with,
 * again and again. After the first, tokens are spelled with a prefix such as "##". Any thread. */
#include <stdlib.h>

#include "base/memory.h"
#include "tokenizer/part.h"
#include "tokenizer/subword_model.h"

struct wordpiece {
    int32_t unknown;
    uint32_t prefix_node;
    size_t characters_max;
};

struct wordpiece_options {
    json_t *vocab, *prefix;
    const char *unk_token;
    size_t characters_max;
};

#define AT(member) offsetof(struct wordpiece_options, member)

static const struct key keys[] = {
    {"vocab", KEY_OBJECT, AT(vocab), "the id of each token", .required = true},
    {"unk_token", KEY_TEXT, AT(unk_token), "the token for an unknown word", .required = true,
     .max = TOKEN_BYTES_MAX},
    {"continuing_subword_prefix", KEY_ANY, AT(prefix), .fallback = "\"##\""},
    {"max_input_chars_per_word", KEY_SIZE, AT(characters_max), .fallback = "100", .max = 1e15},
    {0},
};

static bool read_wordpiece(struct subword_model *model, json_t *part, struct error *error) {
    struct wordpiece *wordpiece = model->state = memory_new(1, sizeof *wordpiece);
    struct wordpiece_options options = {0};
    struct text_view prefix;
    if (!part_read_options(part, "model", keys, &options, error) ||
        !part_read_text(options.prefix, "model", "continuing_subword_prefix", &prefix, error) ||
        !lexicon_read(&model->lexicon, options.vocab, error))
        return false;
    wordpiece->prefix_node = trie_walk(&model->lexicon.ids, TRIE_ROOT, prefix);
    wordpiece->characters_max = options.characters_max;
    return lexicon_find_unknown(&model->lexicon, options.unk_token, &wordpiece->unknown, error);
}

static size_t count_characters(struct text_view text) {
    size_t count = 0;
    for (size_t i = 0; i < text.size; i++)
        count += !is_continuation_byte(text.bytes[i]);
    return count;
}

static bool split_word(const struct subword_model *model, struct text_view word,
                       struct token_work *work) {
    const struct wordpiece *wordpiece = model->state;
    if (count_characters(word) > wordpiece->characters_max)
        return token_work_add(work, wordpiece->unknown);
    size_t first = work->id_count;
    for (size_t at = 0, size = 0; at < word.size; at += size) {
        int32_t id = trie_find_longest(&model->lexicon.ids, at ? wordpiece->prefix_node : TRIE_ROOT,
                                       view_slice(word, at, word.size), &size);
        if (id == NO_ID) {
            work->id_count = first;
            return token_work_add(work, wordpiece->unknown);
        }
        if (!token_work_add(work, id))
            return false;
    }
    return true;
}

const struct subword_model_type wordpiece_model = {"WordPiece", read_wordpiece, free, split_word};

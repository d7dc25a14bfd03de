/* Writes as ONNX operators what ngrams.c does. ONNX Runtime's Tokenizer takes a text apart into its
 * characters, and the rest is arithmetic on whole numbers, over all positions at once. */
#include "data/features/onnx_ngrams.h"

#include <utf8proc.h>

#include "base/field.h"

static const char *modulo(struct onnx_builder *b, const char *x, uint64_t divisor) {
    return onnx_op(b, "Mod", x, onnx_int(b, (int64_t)divisor));
}

static const char *is_positive(struct onnx_builder *b, const char *x) {
    return onnx_op(b, "Greater", x, onnx_int(b, 0));
}

/* The map has 1 + each code, since it gives 0 for what it lacks. */
static const char *code_characters(struct onnx_builder *b, const char *characters) {
    struct onnx_map map = {0};
    for (uint32_t character = 1; character < NGRAM_CODED_BELOW; character++) {
        char text[5] = {0};
        if (ngram_code_of(character) < 0)
            continue;
        (void)utf8proc_encode_char((utf8proc_int32_t)character, (uint8_t *)text);
        onnx_map_add(&map, text, 1 + (size_t)ngram_code_of(character));
    }
    const char *found = onnx_cast(b, onnx_look_up(b, characters, &map), ONNX_INT64);
    const char *hash = onnx_op(b, "MurmurHash3", characters);
    onnx_set_int(b, "positive", 1);
    hash = onnx_op(b, "Add", modulo(b, onnx_cast(b, hash, ONNX_INT64), NGRAM_HASHED_CODES),
                   onnx_int(b, NGRAM_OWN_CODES));
    return onnx_op(b, "Where", is_positive(b, found), onnx_op(b, "Sub", found, onnx_int(b, 1)),
                   hash);
}

/* [N, at least 1 + length + NGRAM_LONGEST] */
static const char *write_codes(struct onnx_builder *b, const char *texts, size_t length) {
    texts =
        onnx_op(b, "StringConcat", onnx_text(b, " "), onnx_reshape(b, texts, &(struct shape){0}));
    const char *characters = onnx_op(b, "Tokenizer", texts);
    struct onnx_list separators = {0};
    onnx_list_add_text(&separators, "");
    onnx_set_list(b, "separators", &separators);
    onnx_set_int(b, "mark", 0);
    onnx_set_int(b, "mincharnum", 1);
    onnx_set_text(b, "pad_value", " ");
    const char *codes = code_characters(b, onnx_slice(b, characters, 0, 1 + length));
    return onnx_op(b, "Pad", codes, onnx_ints(b, 0, 0, 0, length + NGRAM_LONGEST));
}

/* Of the runs that start at the first `count` codes. */
static const char *hash_runs(struct onnx_builder *b, const char *codes, size_t size, size_t count) {
    const char *sum = onnx_int(b, (int64_t)ngram_salt(size));
    for (size_t i = 0; i < size; i++)
        sum = onnx_op(b, "Add", sum,
                      onnx_op(b, "Mul", onnx_slice(b, codes, i, count),
                              onnx_int(b, (int64_t)ngram_factors[i])));
    return modulo(b, sum, NGRAM_PRIME);
}

static const char *ids_of(struct onnx_builder *b, const char *hashes, const char *exist,
                          const struct ngram_layout *layout) {
    const char *ids = onnx_op(b, "Add", modulo(b, hashes, layout->buckets), onnx_int(b, 1));
    return onnx_op(b, "Where", exist, ids, onnx_int(b, NO_ID));
}

/* Joins the parts of a column. If it has no id, its first slot gets 0. */
static const char *finish_column(struct onnx_builder *b, const char *const *parts, size_t count,
                                 size_t slots) {
    const char *ids = onnx_cast(b, onnx_concat(b, parts, count), ONNX_FLOAT);
    const char *is_empty =
        onnx_op(b, "Less", onnx_op(b, "ReduceMax", ids, onnx_ints(b, 1)), onnx_float(b, 0));
    const char *first = onnx_op(b, "Where", is_empty, onnx_float(b, 0), onnx_slice(b, ids, 0, 1));
    return onnx_concat(b, ONNX_LIST(const char *, first, onnx_slice(b, ids, 1, slots - 1)));
}

/* Adds each position's value to the sum of its word. Places count from 1, and 0 and the one after
 * the last take what belongs to no word that is read. */
static const char *sum_by_word(struct onnx_builder *b, const char *values, const char *places,
                               size_t words) {
    const char *rows = onnx_slice(b, onnx_op(b, "Shape", places), 0, 1);
    const char *shape = onnx_concat(b, ONNX_LIST(const char *, rows, onnx_ints(b, words + 2)));
    const char *sums =
        onnx_op(b, "ScatterElements", onnx_op(b, "Expand", onnx_int(b, 0), shape), places, values);
    onnx_set_int(b, "axis", 1);
    onnx_set_text(b, "reduction", "add");
    return onnx_slice(b, sums, 1, words);
}

static const char *write_words(struct onnx_builder *b, const char *codes,
                               const struct ngram_layout *layout) {
    const size_t length = layout->length, count = layout->words;
    const char *in_word = is_positive(b, onnx_slice(b, codes, 1, length));
    const char *follows_space = onnx_op(b, "Not", is_positive(b, onnx_slice(b, codes, 0, length)));
    const char *begins = onnx_cast(b, onnx_op(b, "And", in_word, follows_space), ONNX_INT64);
    const char *places = onnx_op(b, "Min", onnx_op(b, "CumSum", begins, onnx_int(b, 1)),
                                 onnx_int(b, (int64_t)count + 1));
    places = onnx_op(b, "Where", in_word, places, onnx_int(b, 0));

    const char *runs = hash_runs(b, codes, 3, length);
    const char *squares = modulo(b, onnx_op(b, "Mul", runs, runs), NGRAM_PRIME);
    const char *words = modulo(b, sum_by_word(b, squares, places, count), NGRAM_PRIME);
    const char *exist = is_positive(b, sum_by_word(b, begins, places, count));
    const char *firsts =
        onnx_op(b, "Mul", onnx_slice(b, words, 0, count - 1), onnx_int(b, (int64_t)*ngram_factors));
    const char *pairs =
        modulo(b, onnx_op(b, "Add", firsts, onnx_slice(b, words, 1, count - 1)), NGRAM_PRIME);
    pairs = ids_of(b, pairs, onnx_slice(b, exist, 1, count - 1), layout);
    pairs = onnx_op(b, "Pad", pairs, onnx_ints(b, 0, 0, 0, 1), onnx_int(b, NO_ID));
    return finish_column(b, ONNX_LIST(const char *, ids_of(b, words, exist, layout), pairs),
                         2 * count);
}

static const char *write_runs(struct onnx_builder *b, const char *codes,
                              const struct ngram_layout *layout) {
    const char *parts[NGRAM_SIZES], *exist = NULL;
    for (size_t size = NGRAM_SHORTEST; size <= NGRAM_LONGEST; size++) {
        const char *inner = is_positive(b, onnx_slice(b, codes, size - 2, layout->starts));
        exist = exist ? onnx_op(b, "And", exist, inner) : inner;
        parts[size - NGRAM_SHORTEST] =
            ids_of(b, hash_runs(b, codes, size, layout->starts), exist, layout);
    }
    return finish_column(b, parts, NGRAM_SIZES, NGRAM_SIZES * layout->starts);
}

const char *onnx_write_ngrams(struct onnx_builder *b, const struct ngram_layout *layout,
                              const char *texts) {
    const char *codes = write_codes(b, texts, layout->length);
    const char *words = write_words(b, codes, layout);
    return onnx_concat(b, ONNX_LIST(const char *, words, write_runs(b, codes, layout)));
}

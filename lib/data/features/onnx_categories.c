/* Writes as ONNX operators what encoding.c and data/category_value.c do with categories. The two
 * implementations must give the same ids. */
#include "data/features/onnx_categories.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "data/category_value.h"
#include "data/features/onnx_ngrams.h"

/* Gives the strings `x` a new last axis, with their parts and then "" at least once: StringSplit
 * alone would leave it empty if all of them are. Without a separator, the one part is the string
 * without the spaces around it. */
static const char *split(struct onnx_builder *b, const char *x, const char *separator) {
    const char *parts = onnx_op(b, "StringSplit", x);
    onnx_next_output(b); /* the counts */
    if (separator)
        onnx_set_text(b, "delimiter", separator);
    else
        onnx_set_int(b, "maxsplit", 0);
    const char *blanks = onnx_op(b, "Expand", onnx_text(b, ""), onnx_op(b, "Shape", x));
    blanks = onnx_op(b, "Unsqueeze", blanks, onnx_ints(b, -1));
    return onnx_concat(b, ONNX_LIST(const char *, parts, blanks));
}

static const char *part_at(struct onnx_builder *b, const char *parts, int64_t index) {
    const char *y = onnx_op(b, "Gather", parts, onnx_int(b, index));
    onnx_set_int(b, "axis", -1);
    return y;
}

static const char *trim(struct onnx_builder *b, const char *x) {
    return part_at(b, split(b, x, NULL), 0);
}

/* Values */

static const char *matches(struct onnx_builder *b, const char *category, const char *pattern) {
    const char *y = onnx_op(b, "RegexFullMatch", category);
    onnx_set_text(b, "pattern", pattern);
    return y;
}

static const char *join(struct onnx_builder *b, const char *left, const char *joint,
                        const char *right) {
    return onnx_op(b, "StringConcat", onnx_op(b, "StringConcat", left, onnx_text(b, joint)), right);
}

static const char *digits_of(struct onnx_builder *b, const char *x) {
    return onnx_cast(b, onnx_cast(b, x, ONNX_INT64), ONNX_STRING);
}

/* Parses a category as a double. Cast fails on anything but a number, so any other category is
 * first replaced by a number that is too large to have a key. */
static const char *number_of(struct onnx_builder *b, const char *category) {
    const char *has_comma = matches(b, category, "[+-]?[0-9]+,[0-9]{1,2}");
    const char *parts =
        split(b, onnx_op(b, "Where", has_comma, category, onnx_text(b, "0,0")), ",");
    /* Two parts, even with no rows. */
    parts = onnx_concat(b, ONNX_LIST(const char *, parts, parts));
    const char *whole = part_at(b, parts, 0), *fraction = part_at(b, parts, 1);
    category = onnx_op(b, "Where", has_comma, join(b, whole, ".", fraction), category);

    const char *is_number =
        matches(b, category, "[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][+-]?[0-9]{1,2})?");
    return onnx_cast(b, onnx_op(b, "Where", is_number, category, onnx_text(b, "1e99")),
                     ONNX_DOUBLE);
}

/* The key of a number below CATEGORY_WHOLE_BOUND, or else `other`. */
static const char *number_key(struct onnx_builder *b, const char *x, const char *other) {
    const char *size = onnx_op(b, "Abs", x), *zero = onnx_double(b, 0);
    const char *below = onnx_op(b, "Less", size, onnx_double(b, CATEGORY_WHOLE_BOUND));
    const char *above = onnx_op(b, "GreaterOrEqual", size, onnx_double(b, CATEGORY_FRACTION_MIN));
    x = onnx_op(b, "Where", below, x, zero);
    const char *whole = onnx_op(b, "Floor", x), *fraction = onnx_op(b, "Sub", x, whole);
    const char *is_whole = onnx_op(b, "LessOrEqual", fraction, zero);
    const char *digits = digits_of(b, whole);
    const char *scaled = onnx_op(b, "Mul", fraction, onnx_double(b, CATEGORY_FRACTION_SCALE));
    const char *key = onnx_op(b, "Where", above, join(b, digits, "+", digits_of(b, scaled)), other);
    return onnx_op(b, "Where", below, onnx_op(b, "Where", is_whole, digits, key), other);
}

/* The key of a category's value, or else `other`. */
static const char *value_key(struct onnx_builder *b, const char *category, const char *other) {
    char short_enough[16];
    text_format(short_enough, sizeof short_enough, ".{0,%d}", CATEGORY_NUMBER_MAX_BYTES);
    category = onnx_op(b, "Where", matches(b, category, short_enough), category, onnx_text(b, ""));
    const char *is_digits = matches(b, category, "-?[0-9]+([.]0*)?");
    const char *key = onnx_op(b, "Where", is_digits, part_at(b, split(b, category, "."), 0), other);
    key = number_key(b, number_of(b, category), key);

    const char *is_true = matches(b, category, "[Tt][Rr][Uu][Ee]|[Yy][Ee][Ss]|t");
    key = onnx_op(b, "Where", is_true, onnx_text(b, "true"), key);
    const char *is_false = matches(b, category, "[Ff][Aa][Ll][Ss][Ee]|[Nn][Oo]|f");
    return onnx_op(b, "Where", is_false, onnx_text(b, "false"), key);
}

/* Ids */

/* Maps a category of digits with ".0" appended to the same id, unless that spelling already finds a
 * category by another rule. */
static void map_decimal(struct onnx_map *map, const struct feature *feature, size_t version,
                        const char *category, size_t id) {
    if (category[strspn(category, "0123456789")])
        return;
    char *decimal = text_new("%s.0", category);
    const size_t length = strlen(decimal);
    bool has_value =
        version > 1 && vocabulary_find_value(feature->vocabulary, decimal, length) != NO_CATEGORY;
    if (!has_value && vocabulary_find_exact(feature->vocabulary, decimal, length) == NO_CATEGORY)
        onnx_map_add(map, decimal, id);
    free(decimal);
}

/* From each spelling to its id. */
static struct onnx_map map_spellings(const struct feature *feature, size_t version) {
    struct onnx_map map = {0};
    size_t missing = vocabulary_find_exact(feature->vocabulary, "", 0);
    onnx_map_add(&map, "", missing == NO_CATEGORY ? 0 : 1 + missing);
    for (size_t i = 0; i < json_array_size(feature->categories); i++) {
        const char *category = json_string_value(json_array_get(feature->categories, i));
        if (!*category ||
            vocabulary_find_exact(feature->vocabulary, category, strlen(category)) != i)
            continue;
        onnx_map_add(&map, category, 1 + i);
        map_decimal(&map, feature, version, category, 1 + i);
    }
    return map;
}

/* From the key of each value that only one category has to its id. */
static struct onnx_map map_values(const struct feature *feature) {
    struct onnx_map map = {0};
    for (size_t i = 0; i < json_array_size(feature->categories); i++) {
        const char *category = json_string_value(json_array_get(feature->categories, i));
        if (vocabulary_find_value(feature->vocabulary, category, strlen(category)) == i)
            onnx_map_add(&map, category_value_of(category, strlen(category)).key, 1 + i);
    }
    return map;
}

static const char *look_up(struct onnx_builder *b, const struct feature *feature, size_t version,
                           const char *category) {
    struct onnx_map categories = map_spellings(feature, version);
    const char *id = onnx_look_up(b, category, &categories);
    struct onnx_map values = version > 1 ? map_values(feature) : (struct onnx_map){0};
    if (values.keys.size == 0)
        return id;
    const char *by_value = onnx_look_up(b, value_key(b, category, onnx_text(b, "")), &values);
    return onnx_op(b, "Where", onnx_op(b, "Greater", id, onnx_float(b, 0)), id, by_value);
}

static const char *id_of(struct onnx_builder *b, const struct feature *feature, size_t version,
                         const char *category) {
    if (feature->categories)
        return look_up(b, feature, version, category);
    const char *hash =
        onnx_op(b, "MurmurHash3", version > 1 ? value_key(b, category, category) : category);
    onnx_set_int(b, "positive", 1);
    const char *bucket = onnx_op(b, "Mod", onnx_cast(b, hash, ONNX_INT64),
                                 onnx_int(b, (int64_t)feature->hash_buckets));
    const char *id = onnx_op(b, "Add", onnx_cast(b, bucket, ONNX_FLOAT), onnx_float(b, 1));
    return onnx_op(b, "Where", onnx_op(b, "Equal", category, onnx_text(b, "")), onnx_float(b, 0),
                   id);
}

/* Each non-empty item goes to the next slot. Empty and surplus items go to a spare slot. */
static const char *ids_of_items(struct onnx_builder *b, const struct feature *feature,
                                size_t version, const char *cell) {
    const char *cells = onnx_reshape(b, cell, &(struct shape){0});
    const char *items = trim(b, split(b, cells, feature->separator));
    const char *ids = id_of(b, feature, version, items);
    const char *empty = onnx_op(b, "Equal", items, onnx_text(b, ""));

    const char *counted = onnx_cast(b, onnx_op(b, "Not", empty), ONNX_INT64);
    const char *before = onnx_op(b, "CumSum", counted, onnx_int(b, 1));
    onnx_set_int(b, "exclusive", 1);
    const char *spare = onnx_int(b, (int64_t)feature->slots);
    const char *places = onnx_op(b, "Where", empty, spare, onnx_op(b, "Min", before, spare));

    const char *size =
        onnx_op(b, "Mul", onnx_op(b, "Shape", cell), onnx_ints(b, 1, feature->slots + 1));
    const char *none = onnx_float(b, NO_ID);
    const char *slots =
        onnx_op(b, "ScatterElements", onnx_op(b, "Expand", none, size), places, ids);
    onnx_set_int(b, "axis", 1);
    onnx_set_text(b, "reduction", "max");

    /* With no item at all, the first of `ids` is that of a missing cell. */
    const char *first = onnx_slice(b, slots, 0, 1);
    first = onnx_op(b, "Where", onnx_op(b, "Equal", first, none), onnx_slice(b, ids, 0, 1), first);
    if (feature->slots == 1)
        return first;
    const char *others = onnx_slice(b, slots, 1, feature->slots - 1);
    return onnx_concat(b, ONNX_LIST(const char *, first, others));
}

const char *onnx_write_categories(struct onnx_builder *b, const struct feature *feature,
                                  size_t version, const char *cell, json_t *missing_markers) {
    const char *category = trim(b, cell);
    struct onnx_map is_missing = {0};
    for (void *at = json_object_iter(missing_markers); at;
         at = json_object_iter_next(missing_markers, at))
        onnx_map_add(&is_missing, json_object_iter_key(at), 1);
    const char *missing =
        onnx_op(b, "Greater", onnx_look_up(b, category, &is_missing), onnx_float(b, 0));
    category = onnx_op(b, "Where", missing, onnx_text(b, ""), category);
    if (feature->type == FEATURE_NGRAMS)
        return onnx_write_ngrams(b, &feature->ngrams, category);
    return feature->separator ? ids_of_items(b, feature, version, category)
                              : id_of(b, feature, version, category);
}

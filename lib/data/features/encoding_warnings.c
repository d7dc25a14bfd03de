/* Writes the warnings about cells that an encoder could not represent exactly. Any thread. */
#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"
#include "base/warnings.h"
#include "data/features/binding.h"
#include "data/features/items.h"
#include "data/features/outliers.h"
#include "data/table/names.h"

enum {
    WARNED_COLUMNS_MAX = 10, /* of each kind of warning */
    EXAMPLES_MAX = 3,
    COMPARED_CATEGORIES_MAX = 1000, /* unknown ones, in the search for near misses */
    EXAMPLE_BYTES = 60,
};

/* One feature in one table. */
struct bound_feature {
    const struct encoding *encoding;
    const struct feature *feature;
    const struct binding *binding;
};

/* The number of rows that meet a condition, and the location of the first. */
struct affected_rows {
    size_t count;
    struct path first;
};

static struct affected_rows find_rows(const struct bound_feature *bound,
                                      bool (*holds)(const struct bound_feature *bound,
                                                    size_t row)) {
    const struct table *table = bound->encoding->table;
    struct affected_rows finding = {0};
    for (size_t row = 0; row < table->rows; row++)
        if (holds(bound, row) && finding.count++ == 0)
            finding.first = table_locate(table, row);
    return finding;
}

static uint32_t code_at(const struct bound_feature *bound, size_t row) {
    return table_code(bound->encoding->table, bound->binding->column, row);
}

static const char *category_of(const struct bound_feature *bound, size_t code) {
    return table_category(bound->encoding->table, bound->binding->column, code);
}

/* Unknown categories */

/* Returns the category if it is unknown, or else its first unknown item. The length is 0 if there
 * is none. */
static struct items unknown_part(const struct bound_feature *bound, size_t code) {
    const struct feature *feature = bound->feature;
    const int32_t *ids = binding_ids(bound->encoding, bound->binding) + code * feature->slots;
    size_t slot = 0;
    while (slot < feature->slots && ids[slot] != 0)
        slot++;
    if (slot == feature->slots)
        return (struct items){0};
    const char *category = category_of(bound, code);
    if (!feature->separator)
        return (struct items){.text = category, .length = strlen(category)};
    struct items items = {category, feature->separator};
    for (size_t i = 0; i <= slot; i++)
        (void)items_next(&items);
    return items;
}

static bool is_unknown(const struct bound_feature *bound, size_t row) {
    return unknown_part(bound, code_at(bound, row)).length > 0;
}

/* Returns {category: null} for the first COMPARED_CATEGORIES_MAX unknown categories. */
static json_t *list_unknown(const struct bound_feature *bound) {
    json_t *unknown = json_object();
    for (size_t code = 1; code < bound->binding->column->category_count &&
                          json_object_size(unknown) < COMPARED_CATEGORIES_MAX;
         code++) {
        struct items part = unknown_part(bound, code);
        if (part.length)
            json_object_setn_new(unknown, part.text, part.length, json_null());
    }
    return unknown;
}

/* Replaces each null with a known category that is nearly the same, where there is one. */
static void find_near_misses(json_t *unknown, const struct feature *feature) {
    json_t *by_skeleton = json_object(), *known;
    const char *category;
    json_object_foreach(unknown, category, known) {
        size_t same = vocabulary_find_value(feature->vocabulary, category, strlen(category));
        if (same != NO_CATEGORY)
            json_object_set(unknown, category, json_array_get(feature->categories, same));
        char *skeleton = name_skeleton(category);
        if (category[strspn(category, "0123456789")]) /* a numeric id is never a typo for another */
            json_object_set_new_nocheck(by_skeleton, skeleton, json_string(category));
        free(skeleton);
    }
    for (size_t i = 0; json_object_size(by_skeleton) && i < json_array_size(feature->categories);
         i++) {
        known = json_array_get(feature->categories, i);
        char *skeleton = name_skeleton(json_string_value(known));
        const json_t *slip = json_object_get(by_skeleton, skeleton);
        if (slip && *skeleton) {
            json_object_set(unknown, json_string_value(slip), known);
            json_object_del(by_skeleton, skeleton);
        }
        free(skeleton);
    }
    json_decref(by_skeleton);
}

static void append_quoted(char *text, size_t size, const char *before, const char *category) {
    size_t length = strnlen(category, EXAMPLE_BYTES);
    while ((category[length] & 0xc0) == 0x80)
        length--;
    text_append(text, size, "%s\"%.*s%s\"", before, (int)length, category,
                category[length] ? "..." : "");
}

/* Near misses come first. */
static void write_examples(char *text, size_t size, json_t *unknown) {
    size_t count = 0;
    for (int wants_near = 1; wants_near >= 0; wants_near--) {
        const char *category;
        const json_t *near;
        json_object_foreach(unknown, category, near) {
            if (json_is_string(near) != wants_near || count == EXAMPLES_MAX)
                continue;
            append_quoted(text, size, count++ ? ", " : "", category);
            if (wants_near) {
                append_quoted(text, size, " (the model has ", json_string_value(near));
                text_append(text, size, ")");
            }
        }
    }
}

static bool has_unknown(const struct bound_feature *bound) {
    return bound->binding->has_unknown;
}

static json_t *tell_unknown(const struct bound_feature *bound) {
    struct affected_rows rows = find_rows(bound, is_unknown);
    json_t *unknown = list_unknown(bound);
    find_near_misses(unknown, bound->feature);
    char examples[EXAMPLES_MAX * 3 * EXAMPLE_BYTES] = "";
    write_examples(examples, sizeof examples, unknown);
    json_decref(unknown);
    return json_sprintf(
        "in %zu of %zu rows \"%s\" has %s that is unknown to the model, such as %s; "
        "the first is %s. The model knows only the categories that its training rows "
        "had at least min_count times, and takes all others for one",
        rows.count, bound->encoding->table->rows, bound->feature->name,
        bound->feature->separator ? "an item" : "a category", examples, rows.first.text);
}

/* Lists and texts that are cut short */

static bool is_cut(const struct bound_feature *bound, size_t row) {
    const struct feature *feature = bound->feature;
    const char *category = category_of(bound, code_at(bound, row));
    if (feature->type == FEATURE_TEXT)
        return strnlen(category, feature->length + 1) > feature->length;
    if (feature->type == FEATURE_NGRAMS)
        return ngram_count_characters(category, feature->length + 1) > feature->length;
    return items_count(category, feature->separator, feature->slots + 1) > feature->slots;
}

static bool has_cut(const struct bound_feature *bound) {
    if (bound->feature->type == FEATURE_TEXT)
        return !bound->encoding->encoder->tokenized && find_rows(bound, is_cut).count > 0;
    if (bound->feature->type == FEATURE_NGRAMS)
        return find_rows(bound, is_cut).count > 0;
    return bound->binding->has_cut;
}

static json_t *tell_cut(const struct bound_feature *bound) {
    const struct feature *feature = bound->feature;
    struct affected_rows rows = find_rows(bound, is_cut);
    size_t total = bound->encoding->table->rows;
    if (feature->type != FEATURE_CATEGORICAL)
        return json_sprintf("in %zu of %zu rows \"%s\" has more than %zu %s, and the rest is "
                            "not read. To read more, raise its length in data.columns",
                            rows.count, total, feature->name, feature->length,
                            feature->type == FEATURE_TEXT ? "bytes" : "characters");
    return json_sprintf(
        "in %zu of %zu rows \"%s\" has more than %zu item%s, and the rest are not read; the first "
        "is %s. %s",
        rows.count, total, feature->name, feature->slots, feature->slots > 1 ? "s" : "",
        rows.first.text,
        feature->slots == SLOTS_MAX
            ? "No list can have more, so put the most telling items first"
            : "The model reads as many as the longest list in its training table had");
}

/* Numbers beyond float32 */

static bool is_too_large(const struct bound_feature *bound, size_t row) {
    double x = table_number(bound->encoding->table, bound->binding->column, row);
    return !isnan(x) && isnan(feature_number(bound->feature, x));
}

static bool has_too_large(const struct bound_feature *bound) {
    return bound->binding->column->wide && bound->feature->precision == NUMBER_FLOAT &&
           find_rows(bound, is_too_large).count > 0;
}

static json_t *tell_too_large(const struct bound_feature *bound) {
    struct affected_rows rows = find_rows(bound, is_too_large);
    return json_sprintf("in %zu of %zu rows \"%s\" is beyond %.2g, and is taken for missing, as "
                        "infinity is; the first is %s",
                        rows.count, bound->encoding->table->rows, bound->feature->name,
                        (double)FLT_MAX, rows.first.text);
}

/* Running the checks */

static const struct feature_check {
    bool (*applies)(const struct bound_feature *bound);
    json_t *(*tell)(const struct bound_feature *bound);
    const char *summary;
    bool spares_own_table;
} checks[] = {
    {has_unknown, tell_unknown, "categories that are unknown to the model", true},
    {has_cut, tell_cut, "lists that are not read to their end"},
    {has_too_large, tell_too_large, "numbers that are too large"},
};

static void run_check(const struct feature_check *check, const struct encoding *encoding,
                      json_t *warnings) {
    size_t count = 0;
    for (size_t i = 0; i < encoding->encoder->feature_count; i++) {
        const struct bound_feature bound = {encoding, &encoding->encoder->features[i],
                                            &encoding->features[i]};
        if (check->applies(&bound) && count++ < WARNED_COLUMNS_MAX)
            json_array_append_new(warnings, check->tell(&bound));
    }
    if (count > WARNED_COLUMNS_MAX)
        warnings_add(warnings, "%zu columns in all have %s", count, check->summary);
}

void encoding_warn_of_truncation(const struct encoding *encoding, size_t count, const char *first,
                                 json_t *warnings) {
    warnings_add(warnings,
                 "in %zu of %zu rows the text has more than %zu tokens, and the rest is not "
                 "read; the first is %s",
                 count, encoding->table->rows, encoding->encoder->features->length, first);
}

void encoding_warn(const struct encoding *encoding, bool is_own_table, json_t *warnings) {
    for (const struct feature_check *check = checks; check < checks + COUNT_OF(checks); check++)
        if (!is_own_table || !check->spares_own_table)
            run_check(check, encoding, warnings);
    const struct token_rows *tokens = &encoding->tokens;
    if (tokens->truncated)
        encoding_warn_of_truncation(encoding, tokens->truncated,
                                    table_locate(encoding->table, tokens->first_truncated).text,
                                    warnings);
    if (encoding->target.column && !encoder_classes(encoding->encoder))
        outliers_warn(encoding->table, encoding->target.column, warnings);
}

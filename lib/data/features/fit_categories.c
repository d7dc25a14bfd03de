/* Fits the vocabulary of a categorical column. It is ordered by frequency and then by first
 * appearance, so it does not depend on how the categories are spelled. Any thread. */
#include "base/json.h"
#include "base/meter.h"
#include "base/stop.h"
#include "data/category_value.h"
#include "data/features/category_counts.h"
#include "data/features/fit_column.h"
#include "data/features/items.h"
#include "data/table/cell.h"

enum {
    /* Rarer categories share the id of unknown ones, which is how that id gets trained. */
    MIN_COUNT = 2,
    MAX_CATEGORIES = 1 << 18,
    NGRAM_WORDS_MIN = 2,
};

static const char *category_of(const struct column_fit *fit, size_t code) {
    return table_category(fit->fitting->table, fit->column, code);
}

static size_t option(const struct column_fit *fit, size_t offset, size_t fallback) {
    size_t given =
        fit->declared ? *(const size_t *)((const char *)fit->declared + offset) : SIZE_MAX;
    return given == SIZE_MAX ? fallback : given;
}

/* Counts the items of the cells in the training rows, with "" for a cell that has none. It gives up
 * at `limit` distinct items. */
static bool count_items(struct category_counts *counts, const struct column_fit *fit,
                        const char *separator, size_t limit, struct error *error) {
    bool ok = true;
    for (size_t code = 0; ok && code < fit->column->category_count && counts->size < limit;
         code++) {
        const size_t rows = fit->counts[code];
        if (rows == 0)
            continue;
        size_t found = 0;
        for (struct items items = {category_of(fit, code), separator};
             ok && found < SLOTS_MAX && items_next(&items); found++)
            ok = category_counts_add(counts, items.text, items.length, rows, error);
        ok = ok && (found || category_counts_add(counts, "", 0, rows, error)) &&
             check_stop(fit->fitting->stop, error);
    }
    return ok;
}

/* Adds only the categories that are common enough, since their counts are already known. */
static bool count_categories(struct category_counts *counts, const struct column_fit *fit,
                             size_t min_count, struct error *error) {
    for (size_t code = 0; code < fit->column->category_count; code++) {
        if (fit->counts[code] < min_count)
            continue;
        const char *category = category_of(fit, code);
        if (!category_counts_add(counts, category, strlen(category), fit->counts[code], error) ||
            !check_stop(fit->fitting->stop, error))
            return false;
    }
    return true;
}

/* Looks at all rows, because the longest list may be in a held-out row, which must be read whole
 * too. */
static size_t count_slots(const struct column_fit *fit, const char *separator) {
    size_t slots = 1;
    for (size_t code = 1; code < fit->column->category_count && slots < SLOTS_MAX; code++)
        slots = size_max(slots, items_count(category_of(fit, code), separator, SLOTS_MAX));
    return slots;
}

/* A bar or a semicolon is taken for a separator if many cells have it and the items repeat more
 * than whole cells do. Leaves `*separator` alone if neither qualifies. */
static bool infer_separator(const char **separator, const struct column_fit *fit, size_t distinct,
                            struct error *error) {
    static const char *const candidates[] = {"|", ";"};
    bool ok = true;
    for (size_t i = 0; ok && !*separator && i < COUNT_OF(candidates); i++) {
        size_t having = 0;
        for (size_t code = 1; code < fit->column->category_count; code++)
            having += fit->counts[code] && strstr(category_of(fit, code), candidates[i]);
        if (4 * having < distinct || having < 2)
            continue;
        struct category_counts items = {0};
        ok = count_items(&items, fit, candidates[i], distinct, error);
        *separator = items.size < distinct ? candidates[i] : NULL;
        category_counts_done(&items);
    }
    return ok;
}

/* Lists the most frequent categories of the sorted `counts`. */
static json_t *list_commonest(const struct category_counts *counts, size_t min_count,
                              size_t max_categories, struct error *error) {
    json_t *categories = json_array();
    for (size_t i = 0; i < size_min(counts->size, max_categories); i++) {
        const struct category_count *category = &counts->categories[i];
        if (category->count < min_count)
            break;
        if (!meter_check(error)) {
            json_decref(categories);
            return NULL;
        }
        json_array_append_new(categories, json_stringn_nocheck(category->text, category->length));
    }
    return categories;
}

static json_t *list_vocabulary(const struct column_fit *fit, const char *separator,
                               struct error *error) {
    const size_t min_count = option(fit, offsetof(struct column_spec, min_count), MIN_COUNT);
    const size_t max_categories =
        option(fit, offsetof(struct column_spec, max_categories), MAX_CATEGORIES);
    struct category_counts counts = {0};
    json_t *categories = NULL;
    if (separator ? count_items(&counts, fit, separator, SIZE_MAX, error)
                  : count_categories(&counts, fit, min_count, error)) {
        category_counts_sort(&counts);
        categories = list_commonest(&counts, min_count, max_categories, error);
    }
    category_counts_done(&counts);
    return categories;
}

/* Returns a later category with the same value as categories[at], or NULL. */
static const char *find_twin(const json_t *categories, size_t at,
                             const struct category_value *value) {
    for (size_t i = at + 1; i < json_array_size(categories); i++) {
        const char *category = json_string_value(json_array_get(categories, i));
        if (strcmp(category_value_of(category, strlen(category)).key, value->key) == 0)
            return category;
    }
    return NULL;
}

/* A quick test: if a number has two spellings, at least one of them differs from its key. */
static bool may_have_twins(const json_t *categories) {
    for (size_t i = 0; i < json_array_size(categories); i++) {
        const char *category = json_string_value(json_array_get(categories, i));
        struct category_value value = category_value_of(category, strlen(category));
        if (value.length && !is_letter(*category) && strcmp(value.key, category) != 0)
            return true;
    }
    return false;
}

/* Equal numbers are not merged, since 1.1 and 1.10 may well be two version numbers. */
static void warn_of_equal_numbers(const struct column_fit *fit, const json_t *categories) {
    if (!may_have_twins(categories))
        return;
    struct vocabulary *vocabulary = vocabulary_new(categories);
    const char *category = NULL, *twin = NULL;
    for (size_t i = 0; !twin && i < json_array_size(categories); i++) {
        category = json_string_value(json_array_get(categories, i));
        if (is_letter(*category) ||
            vocabulary_find_value(vocabulary, category, strlen(category)) != NO_CATEGORY)
            continue;
        struct category_value value = category_value_of(category, strlen(category));
        twin = value.length ? find_twin(categories, i, &value) : NULL;
    }
    vocabulary_free(vocabulary);
    if (twin)
        json_array_append_new(
            fit->fitting->warnings,
            json_sprintf("in the column \"%s\", \"%s\" and \"%s\" are read as two categories; if "
                         "they are one, spell them alike",
                         fit->column->name, category, twin));
}

/* Cells of several words that seldom repeat are free text, as are those that the spec calls so. */
static bool has_ngrams(const struct column_fit *fit, size_t distinct, size_t present) {
    const bool wanted = fit->fitting->spec->text_reading == TEXT_AS_NGRAMS;
    if (fit->declared)
        return fit->declared->type == FEATURE_NGRAMS || fit->declared->type == FEATURE_TEXT;
    return wanted && 2 * distinct > present && present >= ID_ROWS_MIN &&
           fit_words_per_cell(fit->fitting->table, fit->column) >= NGRAM_WORDS_MIN;
}

bool fit_categories(struct column_fit *fit, struct error *error) {
    size_t distinct = 0, present = fit->fitting->rows->count - fit->counts[0];
    for (size_t code = 1; code < fit->column->category_count; code++)
        distinct += fit->counts[code] > 0;
    const char *separator = fit->declared ? fit->declared->separator : NULL;
    if (!fit->declared && !infer_separator(&separator, fit, distinct, error))
        return false;
    if (!separator && has_ngrams(fit, distinct, present)) {
        fit_ngrams(fit);
        return true;
    }
    size_t buckets = option(fit, offsetof(struct column_spec, hash_buckets), 0);
    fit->may_be_text =
        !separator && !buckets && present >= ID_ROWS_MIN && 10 * distinct > 9 * present;
    if (fit->may_be_text)
        *(fit->declared ? &fit->suspect : &fit->flaw) =
            "looks like an id or free text: its values hardly ever repeat";
    if (!fit->declared && distinct + (fit->counts[0] > 0) < 2)
        fit->flaw = distinct ? "has the same value in every training row" : "is empty";
    if (fit->flaw)
        return true;

    if (separator)
        json_object_update_new(fit->feature,
                               json_pack("{s:s, s:o}", "separator", separator, "slots",
                                         json_size(count_slots(fit, separator))));
    if (buckets) {
        json_object_set_new(fit->feature, "hash_buckets", json_size(buckets));
        return true;
    }
    json_t *categories = list_vocabulary(fit, separator, error);
    if (!categories)
        return false;
    warn_of_equal_numbers(fit, categories);
    json_object_set_new(fit->feature, "words", categories);
    return true;
}

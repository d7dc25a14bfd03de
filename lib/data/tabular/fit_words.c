/* The vocabulary of a column of text. It is ordered by frequency and then by first appearance, so
 * it does not depend on how the words are spelled. Any thread. */
#include <stdlib.h>

#include "base/json.h"
#include "data/tabular/fit_column.h"
#include "data/tabular/items.h"

enum {
    /* Rarer words share the id for unknown ones, and so train it. */
    MIN_COUNT = 2,
    MAX_WORDS = 1 << 18,
};

struct word {
    const char *text;
    size_t count, order;
};

static int compare_words(const void *left, const void *right) {
    const struct word *a = left, *b = right;
    if (a->count != b->count)
        return a->count > b->count ? -1 : 1;
    return (a->order > b->order) - (a->order < b->order);
}

static const char *word_of(const struct column_fit *fit, size_t code) {
    return table_word(fit->fitting->table, fit->column, code);
}

static size_t option(const struct column_fit *fit, size_t offset, size_t fallback) {
    size_t given =
        fit->declared ? *(const size_t *)((const char *)fit->declared + offset) : SIZE_MAX;
    return given == SIZE_MAX ? fallback : given;
}

/* {item: count}, with "" for cells that have none. Sets `*slots` to the most that a cell has. */
static json_t *count_items(const struct column_fit *fit, const char *separator, size_t *slots) {
    json_t *counts = json_object();
    for (size_t code = 0; code < fit->column->word_count; code++) {
        struct items items = {word_of(fit, code), separator};
        for (size_t n = 0; fit->counts[code] && n < SLOTS_MAX; n++) {
            bool found = items_next(&items);
            if (!found && n > 0)
                break;
            const char *text = found ? items.text : "";
            size_t length = found ? items.length : 0;
            json_int_t before = json_integer_value(json_object_getn(counts, text, length));
            json_object_setn_new(counts, text, length,
                                 json_integer(before + (json_int_t)fit->counts[code]));
            *slots = size_max(*slots, n + 1);
        }
    }
    return counts;
}

/* Bars or semicolons part items if many cells have them, and the items repeat more than cells do.
 */
static const char *infer_separator(const struct column_fit *fit, size_t distinct) {
    static const char *const candidates[] = {"|", ";"};
    for (size_t i = 0; i < COUNT_OF(candidates); i++) {
        size_t having = 0, slots = 1;
        for (size_t code = 1; code < fit->column->word_count; code++)
            having += fit->counts[code] && strstr(word_of(fit, code), candidates[i]);
        if (4 * having < distinct || having < 2)
            continue;
        json_t *items = count_items(fit, candidates[i], &slots);
        bool fewer = json_object_size(items) < distinct;
        json_decref(items);
        if (fewer)
            return candidates[i];
    }
    return NULL;
}

/* Of the column's words, or of `items` if there are any. */
static json_t *list_vocabulary(const struct column_fit *fit, json_t *items, struct error *error) {
    size_t min_count = option(fit, offsetof(struct column_spec, min_count), MIN_COUNT), count = 0;
    size_t candidates = items ? json_object_size(items) : fit->column->word_count;
    struct arena arena;
    if (!arena_init(&arena, candidates * sizeof(struct word), "a vocabulary", error))
        return NULL;
    struct word *words = (struct word *)arena.base;
    void *item = json_object_iter(items);
    for (size_t i = 0; i < candidates; i++, item = json_object_iter_next(items, item)) {
        struct word word =
            items ? (struct word){json_object_iter_key(item),
                                  (size_t)json_integer_value(json_object_iter_value(item)), i}
                  : (struct word){word_of(fit, i), fit->counts[i], i};
        if (word.count >= min_count)
            words[count++] = word;
    }
    qsort(words, count, sizeof *words, compare_words);
    json_t *vocabulary = json_array();
    for (size_t i = 0;
         i < size_min(count, option(fit, offsetof(struct column_spec, max_words), MAX_WORDS)); i++)
        json_array_append_new(vocabulary, json_text(words[i].text));
    arena_done(&arena);
    return vocabulary;
}

bool fit_words(struct column_fit *fit, struct error *error) {
    size_t distinct = 0, slots = 1, present = fit->fitting->rows->count - fit->counts[0];
    for (size_t code = 1; code < fit->column->word_count; code++)
        distinct += fit->counts[code] > 0;
    const char *separator =
        fit->declared ? fit->declared->separator : infer_separator(fit, distinct);
    size_t buckets = option(fit, offsetof(struct column_spec, hash_buckets), 0);
    fit->may_be_text =
        !separator && !buckets && present >= ID_ROWS_MIN && 10 * distinct > 9 * present;
    if (fit->may_be_text)
        *(fit->declared ? &fit->suspect : &fit->flaw) =
            "looks like an id or free text: its words hardly ever repeat";
    if (!fit->declared && distinct + (fit->counts[0] > 0) < 2)
        fit->flaw = distinct ? "has the same value in every training row" : "is empty";
    if (fit->flaw)
        return true;

    json_t *items = separator ? count_items(fit, separator, &slots) : NULL;
    if (separator)
        json_object_update_new(fit->feature, json_pack("{s:s, s:o}", "separator", separator,
                                                       "slots", json_size(slots)));
    json_t *ids = buckets ? json_size(buckets) : list_vocabulary(fit, items, error);
    json_decref(items);
    return ids && json_object_set_new(fit->feature, buckets ? "hash_buckets" : "words", ids) == 0;
}

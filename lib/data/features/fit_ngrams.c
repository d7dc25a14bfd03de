/* Fits a column of free text as n-grams: how much of a cell is read, and how many ids they are
 * hashed to. Any thread. */
#include <stdlib.h>

#include "base/json.h"
#include "base/warnings.h"
#include "data/features/fit_column.h"

enum {
    LENGTH_STEP = 8,
    BUCKETS_MIN = 1 << 10,
    BUCKETS_MAX = 1 << 17,
};

/* All rows count, since held-out ones should be read whole too. The longest thousandth may be cut.
 */
static size_t choose_length(const struct column_fit *fit, double *characters) {
    size_t cells[NGRAM_LENGTH_MAX / LENGTH_STEP + 1] = {0};
    const size_t distinct = fit->column->category_count - 1;
    for (size_t code = 1; code <= distinct; code++) {
        const char *text = table_category(fit->fitting->table, fit->column, code);
        const size_t count = ngram_count_characters(text, NGRAM_LENGTH_MAX);
        cells[size_div_up(count, LENGTH_STEP)]++;
        *characters += (double)count;
    }
    size_t steps = COUNT_OF(cells) - 1;
    for (size_t longer = 0; steps > 1 && longer + cells[steps] <= distinct / 1000; steps--)
        longer += cells[steps];
    return steps * LENGTH_STEP;
}

/* By Heaps' law, the distinct n-grams grow about as the square root of the text. */
static size_t choose_buckets(double characters) {
    size_t buckets = BUCKETS_MIN;
    while (buckets < BUCKETS_MAX && (double)buckets < 32 * sqrt(characters))
        buckets *= 2;
    return buckets;
}

void fit_ngrams(struct column_fit *fit) {
    const struct column_spec *declared = fit->declared;
    const bool has_options = declared && declared->type == FEATURE_NGRAMS;
    double characters = 0;
    size_t length = choose_length(fit, &characters), buckets = choose_buckets(characters);
    length = has_options && declared->length ? declared->length : length;
    buckets = has_options && declared->hash_buckets != SIZE_MAX ? declared->hash_buckets : buckets;
    json_object_update_new(
        fit->feature, json_pack("{s:s, s:o, s:o}", "type", feature_type_names[FEATURE_NGRAMS],
                                "length", json_size(length), "hash_buckets", json_size(buckets)));
    if (!declared)
        warnings_add(fit->fitting->warnings,
                     "the column \"%s\" is read as free text. If it is not, give its type in "
                     "data.columns",
                     fit->column->name);
}

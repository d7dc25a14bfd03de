/* The set's examples are in a random order, so its first are a random sample. Each repeat has one
 * permutation for all columns, which makes them easier to tell apart. */
#include "eval/importance.h"

#include <math.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/random.h"
#include "base/warnings.h"

enum {
    REPEATS_MAX = 5,
    ROWS_MAX = 10000,
    ROWS_WANTED = 2000, /* repeats are given up before the sample gets smaller than this */
    ROWS_MIN = 50,
    SWAPPED_ROWS = 1024, /* at a time */
};

struct column_drop {
    size_t column;
    double mean, deviation;
};

struct permuting {
    const struct importance_setup *setup;
    size_t rows, repeats;
    json_t *baseline;
    size_t *donors;
    struct predictions predictions;
};

static bool predict_swapped(struct permuting *permuting, size_t column, struct error *error) {
    struct held_out *set = permuting->setup->set;
    bool ok = true;
    for (size_t first = 0; ok && first < permuting->rows; first += SWAPPED_ROWS) {
        const struct column_swap swap = {set->indices + first, permuting->donors + first,
                                         size_min(permuting->rows - first, SWAPPED_ROWS), column};
        struct encoded_examples swapped = {0};
        ok = dataset_swap_column(&swapped, set->dataset, &swap, error) &&
             held_out_predict(set, &permuting->predictions, first, swap.indices, swap.count,
                              &swapped.feed, error);
        encoded_examples_done(&swapped);
    }
    return ok;
}

static bool measure(struct permuting *permuting, struct column_drop *drop, struct error *error) {
    struct held_out *set = permuting->setup->set;
    double sum = 0, squares = 0;
    for (size_t repeat = 0; repeat < permuting->repeats; repeat++) {
        const uint64_t stream = random_stream(0, RANDOM_REPORT, 1 + repeat);
        for (size_t i = 0; i < permuting->rows; i++)
            permuting->donors[i] = set->indices[random_permute(stream, i, permuting->rows)];
        if (!predict_swapped(permuting, drop->column, error))
            return false;
        json_t *scores =
            held_out_score(set, &permuting->predictions, set->indices, permuting->rows);
        const double loss =
            deciding_metric_gain(permuting->setup->metric, permuting->baseline, scores);
        json_decref(scores);
        sum += loss;
        squares += loss * loss;
    }
    drop->mean = sum / (double)permuting->repeats;
    drop->deviation = sqrt(fmax(squares / (double)permuting->repeats - drop->mean * drop->mean, 0));
    return true;
}

static int compare_drops(const void *a, const void *b) {
    const struct column_drop *x = a, *y = b;
    const double first = fmax(x->mean, -INFINITY), second = fmax(y->mean, -INFINITY);
    return first != second ? (first < second) - (first > second)
                           : (x->column > y->column) - (x->column < y->column);
}

static json_t *rank_columns(struct permuting *permuting, const json_t *names, struct error *error) {
    const size_t count = json_array_size(names);
    struct column_drop *drops = memory_new(count, sizeof *drops);
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        drops[i].column = i;
        ok = measure(permuting, &drops[i], error);
    }
    qsort(drops, count, sizeof *drops, compare_drops);
    json_t *rows = ok ? json_array() : NULL;
    for (const struct column_drop *drop = drops; ok && drop < drops + count; drop++)
        json_array_append_new(
            rows, json_pack("{s:O, s:o, s:o}", "column", json_array_get(names, drop->column),
                            "drop", json_measure(drop->mean), "deviation",
                            json_measure(permuting->repeats > 1 ? drop->deviation : NAN)));
    free(drops);
    return rows;
}

static bool add_ranking(json_t *report, struct permuting *permuting, const json_t *names,
                        struct error *error) {
    const struct importance_setup *setup = permuting->setup;
    permuting->baseline =
        held_out_score(setup->set, setup->plain, setup->set->indices, permuting->rows);
    permuting->donors = memory_new(permuting->rows, sizeof *permuting->donors);
    json_t *rows =
        predictions_init(&permuting->predictions, setup->set->loss, permuting->rows, error)
            ? rank_columns(permuting, names, error)
            : NULL;
    if (rows)
        json_object_update_new(report, json_pack("{s:o, s:{s:s, s:o, s:o}}", "importance", rows,
                                                 "importance_method", "metric", setup->metric->name,
                                                 "examples", json_size(permuting->rows), "repeats",
                                                 json_size(permuting->repeats)));
    predictions_done(&permuting->predictions);
    free(permuting->donors);
    json_decref(permuting->baseline);
    return rows != NULL;
}

bool importance_add(json_t *report, const struct importance_setup *setup, struct error *error) {
    json_t *names = dataset_input_columns(setup->set->dataset);
    if (!names)
        return true;
    const size_t columns = json_array_size(names), most = size_min(setup->count, ROWS_MAX);
    const size_t each =
        (size_t)fmin(setup->affordable_rows / (double)columns, REPEATS_MAX * ROWS_MAX);
    struct permuting permuting = {setup};
    permuting.repeats = size_max(size_min(each / size_min(most, ROWS_WANTED), REPEATS_MAX), 1);
    permuting.rows = size_min(each / permuting.repeats, most);
    bool ok = true;
    if (permuting.rows >= size_min(most, ROWS_MIN))
        ok = add_ranking(report, &permuting, names, error);
    else
        warnings_add(
            json_object_get(report, "warnings"),
            "the importance of columns is left out, since the model is too slow to predict "
            "again for each of its %zu columns in time",
            columns);
    json_decref(names);
    return ok;
}

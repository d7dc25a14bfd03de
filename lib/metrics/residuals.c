/* A residual is the actual value less the predicted one. Quantiles and bins are NumPy's. */
#include "metrics/residuals.h"

#include <math.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/memory.h"

enum {
    HISTOGRAM_BINS = 30,
    POINTS_MAX = 500,
};

static int compare_numbers(const void *a, const void *b) {
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double quantile(const double *sorted, size_t count, double share) {
    const double place = share * (double)(count - 1);
    const size_t below = (size_t)place, above = size_min(below + 1, count - 1);
    return sorted[below] + (place - (double)below) * (sorted[above] - sorted[below]);
}

static json_t *describe_quantiles(const double *sorted, size_t count) {
    static const double shares[] = {0, 0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99, 1};
    json_t *rows = json_array();
    for (size_t i = 0; i < COUNT_OF(shares); i++)
        json_array_append_new(rows, json_pack("{s:f, s:o}", "quantile", shares[i], "residual",
                                              json_measure(quantile(sorted, count, shares[i]))));
    return rows;
}

/* It leaves out the extremes, a few of which would put all the rest into one bin. */
static json_t *describe_histogram(const double *sorted, size_t count) {
    const double low = quantile(sorted, count, 0.01), high = quantile(sorted, count, 0.99);
    json_t *edges = json_pack("[o]", json_measure(low)), *counts = json_array();
    size_t at = 0;
    while (at < count && sorted[at] < low)
        at++;
    for (size_t bin = 1; bin <= HISTOGRAM_BINS; bin++) {
        const bool is_last = bin == HISTOGRAM_BINS;
        const double edge = is_last ? high : low + (high - low) * (double)bin / HISTOGRAM_BINS;
        const size_t first = at;
        while (at < count && (sorted[at] < edge || (is_last && sorted[at] == edge)))
            at++;
        json_array_append_new(edges, json_measure(edge));
        json_array_append_new(counts, json_size(at - first));
    }
    return json_pack("{s:o, s:o}", "edges", edges, "counts", counts);
}

static json_t *list_values(const float *values, size_t count, double offset) {
    json_t *list = json_array();
    for (size_t i = 0; i < size_min(count, POINTS_MAX); i++)
        json_array_append_new(list, json_measure(offset + values[i]));
    return list;
}

json_t *residuals_describe(const float *actual, const float *predicted, size_t count, double offset,
                           struct error *error) {
    struct arena memory;
    if (!arena_init(&memory, count * sizeof(double), "the report", error))
        return NULL;
    double *residuals = (double *)memory.base, sum = 0, squares = 0;
    for (size_t i = 0; i < count; i++)
        sum += residuals[i] = (double)actual[i] - predicted[i];
    const double mean = sum / (double)count;
    for (size_t i = 0; i < count; i++)
        squares += (residuals[i] - mean) * (residuals[i] - mean);
    qsort(residuals, count, sizeof *residuals, compare_numbers);
    json_t *description = json_pack(
        "{s:o, s:o, s:o, s:o, s:{s:o, s:o}}", "mean", json_measure(mean), "deviation",
        json_measure(sqrt(squares / (double)count)), "quantiles",
        describe_quantiles(residuals, count), "histogram", describe_histogram(residuals, count),
        "points", "actual", list_values(actual, count, offset), "predicted",
        list_values(predicted, count, offset));
    arena_done(&memory);
    return description;
}

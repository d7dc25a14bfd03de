/* Fits the scale and the bins of a column of numbers or dates, from a sample of it. Any thread. */
#include <stdlib.h>
#include <strings.h>

#include "base/text.h"
#include "data/features/fit_column.h"
#include "data/table/cell.h"

enum {
    SAMPLE_ROWS = 65536,
    /* Each bin has its own embedding, which needs enough rows to learn from. */
    ROWS_PER_BIN = 100,
    OWN_BINS_MAX = 128,
    SHARED_BINS_MAX = 48,
    BINS_MIN = 3,
    KNOT_SEGMENTS = 48,
    /* If the center is more spreads than this from 0, float32's resolution is coarser than a
     * hundred-thousandth of a spread. */
    WIDE_SPREADS = 100,
};

/* Scaled inputs saturate at this many spreads, so that no outlier can dominate a step. */
static const double input_limit = 4;

struct number_sample {
    double *values; /* ascending, and none missing */
    size_t count, distinct;
    bool wide; /* false if the values are rounded to float32 */
};

static int compare_numbers(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double number_at(const struct column_fit *fit, bool wide, size_t row) {
    const struct feature feature = {.type = fit_type_of(fit->column),
                                    .precision = wide ? NUMBER_DOUBLE : NUMBER_FLOAT};
    return feature_number(&feature, table_number(fit->fitting->table, fit->column, row));
}

static struct number_sample draw_sample(const struct column_fit *fit, bool wide) {
    const struct row_set *rows = fit->fitting->rows;
    size_t wanted = size_min(rows->count, SAMPLE_ROWS);
    struct number_sample sample = {memory_new(wanted, sizeof(double)), .wide = wide};
    for (size_t i = 0; i < wanted; i++) {
        double x = number_at(fit, wide, row_set_spread(rows, i, wanted));
        if (!isnan(x))
            sample.values[sample.count++] = x + 0.0;
    }
    qsort(sample.values, sample.count, sizeof(double), compare_numbers);
    for (size_t i = 0; i < sample.count; i++)
        sample.distinct += i == 0 || sample.values[i] != sample.values[i - 1];
    return sample;
}

static double median_of(const struct number_sample *sample) {
    return sample->count ? sample->values[sample->count / 2] : 0;
}

/* A robust scale: the standard deviation of a normal distribution with the sample's quartiles.
 * Where most values are equal the quartiles say little about the rest, so the result is never much
 * less than the actual standard deviation. */
static double spread_of(const struct number_sample *sample, double center) {
    if (sample->distinct < 2)
        return 1;
    size_t last = sample->count - 1, tail = last / 200;
    double squares = 0, low = sample->values[tail], high = sample->values[last - tail];
    for (size_t i = 0; i <= last; i++) {
        double x = low < high ? fmin(fmax(sample->values[i], low), high) : sample->values[i];
        squares += (x - center) * (x - center);
    }
    double quartiles = sample->values[last - last / 4] - sample->values[last / 4];
    double deviation = sqrt(squares / (double)sample->count);
    return fmax(quartiles > 0 && sample->distinct > 2 ? fmax(quartiles / 1.349, deviation / 4)
                                                      : deviation,
                FLT_MIN);
}

/* Returns the lowest value of each bin but the first. Each bin takes an equal share of the values
 * that the earlier bins have left, so a very frequent value uses up only one bin. */
static json_t *cut_bins(const struct number_sample *sample, size_t bins) {
    json_t *edges = json_array();
    for (size_t at = 0; bins > 1; bins--) {
        size_t share =
            sample->distinct <= bins + json_array_size(edges) ? 1 : (sample->count - at) / bins;
        at += size_max(share, 1);
        while (at < sample->count && sample->values[at] == sample->values[at - 1])
            at++;
        if (at >= sample->count)
            break;
        json_array_append_new(edges, json_real(sample->values[at]));
    }
    return edges;
}

static size_t choose_bins(const struct column_fit *fit, const struct number_sample *sample) {
    if (fit->declared && fit->declared->bins != SIZE_MAX)
        return fit->declared->bins;
    size_t affordable = size_min(sample->count / ROWS_PER_BIN, OWN_BINS_MAX);
    size_t bins =
        sample->distinct <= affordable ? sample->distinct : size_min(affordable, SHARED_BINS_MAX);
    return bins >= BINS_MIN ? bins : 0;
}

/* The least value, the edges of the bins, and the greatest value. A column of two values needs
 * none.
 */
static json_t *list_knots(const struct column_fit *fit, const struct number_sample *sample) {
    const bool is_stated = fit->declared && fit->declared->bins != SIZE_MAX;
    const size_t segments = is_stated ? fit->declared->bins : KNOT_SEGMENTS;
    if (sample->distinct < 3 || segments == 0)
        return json_array();
    json_t *knots = cut_bins(sample, segments);
    const double greatest = sample->values[sample->count - 1];
    json_array_insert_new(knots, 0, json_real(sample->values[0]));
    if (json_real_value(json_array_get(knots, json_array_size(knots) - 1)) < greatest)
        json_array_append_new(knots, json_real(greatest));
    return knots;
}

/* Whether float32 would lose something that a model can use: the range, the resolution relative to
 * the spread, or distinct values that could have a bin each. */
static bool needs_doubles(const struct column_fit *fit, const struct number_sample *sample) {
    const double *values = sample->values, center = median_of(sample);
    if (sample->count == 0)
        return false;
    if (fmax(-values[0], values[sample->count - 1]) > FLT_MAX ||
        fabs(center) > WIDE_SPREADS * spread_of(sample, center))
        return true;
    bool has_own_bins = sample->distinct <= size_max(choose_bins(fit, sample), OWN_BINS_MAX);
    for (size_t i = 1; has_own_bins && i < sample->count; i++)
        if (values[i] != values[i - 1] && (float)values[i] == (float)values[i - 1])
            return true;
    return false;
}

/* Most numbers are rounded to float32, which is what an exported model then takes. */
static struct number_sample choose_sample(const struct column_fit *fit) {
    struct number_sample sample = draw_sample(fit, fit->column->wide);
    if (!sample.wide || fit->column->type == CELL_DATE || needs_doubles(fit, &sample))
        return sample;
    free(sample.values);
    return draw_sample(fit, false);
}

static bool is_packed_date(double x) {
    if (x < 19000101 || x > 21001231 || x != floor(x))
        return false;
    return !isnan(cell_as_date(&(struct parsed_cell){KIND_NUMBER, .value = x}));
}

static void warn_of_packed_dates(const struct column_fit *fit, const struct number_sample *sample) {
    bool dates =
        !fit->declared && !fit->flaw && fit->column->type == CELL_NUMBER && sample->distinct > 2;
    for (size_t i = 0; dates && i < sample->count; i++)
        dates = is_packed_date(sample->values[i]);
    if (dates)
        json_array_append_new(
            fit->fitting->warnings,
            json_sprintf("the column \"%s\" is read as numbers, but they look like dates, such as "
                         "%.0f. For the model to know their months and weekdays, make it \"date\" "
                         "in data.columns",
                         fit->column->name, sample->values[0]));
}

static bool are_whole(const struct column_fit *fit, const struct number_sample *sample) {
    bool whole = fit->column->type == CELL_NUMBER;
    for (size_t i = 0; whole && i < sample->count; i++)
        whole = sample->values[i] == floor(sample->values[i]);
    return whole;
}

static bool never_repeats(const struct column_fit *fit, const struct number_sample *sample) {
    return sample->count >= ID_ROWS_MIN && sample->distinct == sample->count &&
           are_whole(fit, sample);
}

static bool is_named_like_id(const char *name) {
    static const char *const words[] = {"id",       "index",     "idx", "key", "row",
                                        "rownames", "rownumber", "no",  "nr"};
    static const char *const endings[] = {"Id", "ID"};
    const char *last = name + strlen(name);
    while (last > name && !strchr(" _-.", last[-1]))
        last--;
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strcasecmp(last, words[i]) == 0)
            return true;
    return text_ends_with(name, endings[0]) || text_ends_with(name, endings[1]) ||
           text_after(name, "Unnamed: ");
}

/* Checks all training rows, since the sample may have missed a rare value. */
static bool varies(const struct column_fit *fit, const struct number_sample *sample) {
    const struct row_set *rows = fit->fitting->rows;
    if (fit->counts[0] > 0)
        return fit->counts[0] < rows->count;
    for (size_t row = 0; sample->distinct == 1 && row < rows->rows; row++)
        if (row_set_has(rows, row) && number_at(fit, sample->wide, row) != sample->values[0])
            return true;
    return sample->distinct > 1;
}

static void judge(struct column_fit *fit, const struct number_sample *sample) {
    if (!fit->declared && !varies(fit, sample))
        fit->flaw = sample->count ? "has the same value in every training row" : "is empty";
    if (!never_repeats(fit, sample)) {
        if (!fit->declared && strcmp(fit->column->name, "Unnamed: 0") == 0 &&
            are_whole(fit, sample))
            fit->suspect = "looks like the index that pandas and R write";
        return;
    }
    double range = sample->values[sample->count - 1] - sample->values[0];
    if (is_named_like_id(fit->column->name))
        *(fit->declared ? &fit->suspect : &fit->flaw) =
            "looks like an id: its whole numbers never repeat";
    else if (range < 2 * (double)fit->fitting->table->rows)
        fit->suspect = "looks like an id: it numbers the rows";
}

bool fit_numbers(struct column_fit *fit, struct error *error) {
    (void)error;
    struct number_sample sample = choose_sample(fit);
    judge(fit, &sample);
    warn_of_packed_dates(fit, &sample);
    double center = median_of(&sample);
    if (sample.wide && fit->column->type != CELL_DATE)
        json_object_set_new(fit->feature, "wide", json_true());
    const bool has_knots = fit->fitting->spec->number_cutting == NUMBERS_WITH_KNOTS;
    json_object_update_new(
        fit->feature, json_pack("{s:f, s:f, s:f, s:b, s:o}", "center", center, "spread",
                                spread_of(&sample, center), "limit", input_limit, "marks_missing",
                                fit->counts[0] > 0, has_knots ? "knots" : "edges",
                                has_knots ? list_knots(fit, &sample)
                                          : cut_bins(&sample, choose_bins(fit, &sample))));
    free(sample.values);
    return true;
}

/* Finds outliers of a target. Rows are put in bands by their distance from the median, each band
 * twice as wide as the one before. Outliers are the rows beyond a run of empty bands, so a long
 * tail without a gap does not count. */
#include "data/features/outliers.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/text.h"

enum {
    MEDIAN_SAMPLE_ROWS = 1001,
    BANDS = 512, /* half of them for distances below 1 */
    GAP_BANDS = 2,
    /* There must be this many rows that differ from the median for each outlier. */
    ROWS_PER_OUTLIER = 5,
    NAMED_ROWS_MAX = 3,
};

static const double variance_share_min = 0.9;

struct outlier_band {
    size_t rows;
    double squares;
};

struct outliers {
    double median, share;
    size_t count, first_band;
};

static int compare_numbers(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* The median of an evenly spaced sample of the rows that have a value. */
static double sample_median(const struct table *table, const struct table_column *target) {
    double sample[MEDIAN_SAMPLE_ROWS] = {0};
    size_t stride = table->rows > target->missing
                        ? size_div_up(table->rows - target->missing, MEDIAN_SAMPLE_ROWS)
                        : 1;
    size_t count = 0, seen = 0;
    for (size_t row = 0; row < table->rows && count < MEDIAN_SAMPLE_ROWS; row++) {
        double x = table_number(table, target, row);
        if (!isnan(x) && seen++ % stride == 0)
            sample[count++] = x;
    }
    qsort(sample, count, sizeof *sample, compare_numbers);
    return sample[count / 2];
}

/* Returns band 0 for a distance of 0 or NaN. */
static size_t band_of(double distance) {
    if (!(distance > 0))
        return 0;
    return (size_t)fmin(fmax(logb(distance) + BANDS / 2.0, 1), BANDS - 1);
}

static bool has_gap_below(const struct outlier_band *bands, size_t at) {
    for (size_t i = 1; i <= GAP_BANDS; i++)
        if (bands[at - i].rows)
            return false;
    return true;
}

static struct outliers find_outliers(const struct table *table, const struct table_column *target) {
    const double median = sample_median(table, target);
    struct outlier_band bands[BANDS] = {0}, all = {0}, beyond = {0};
    for (size_t row = 0; row < table->rows; row++) {
        double distance = fabs(table_number(table, target, row) - median);
        struct outlier_band *band = &bands[band_of(distance)];
        band->rows++;
        band->squares += pow(fmin(distance, FLT_MAX), 2);
    }
    for (size_t at = 1; at < BANDS; at++)
        all = (struct outlier_band){all.rows + bands[at].rows, all.squares + bands[at].squares};

    struct outliers found = {median};
    for (size_t at = BANDS - 1; at > GAP_BANDS; at--) {
        beyond =
            (struct outlier_band){beyond.rows + bands[at].rows, beyond.squares + bands[at].squares};
        if (beyond.rows * ROWS_PER_OUTLIER > all.rows)
            break;
        if (bands[at].rows && has_gap_below(bands, at) &&
            beyond.squares >= variance_share_min * all.squares)
            return (struct outliers){median, beyond.squares / all.squares, beyond.rows, at};
    }
    return found;
}

/* A date is reported by its location alone, since the file does not hold it as a number. */
static void name_rows(char *text, size_t size, const struct table *table,
                      const struct table_column *target, const struct outliers *outliers) {
    size_t named = 0;
    for (size_t row = 0; row < table->rows && named < NAMED_ROWS_MAX; row++) {
        double x = table_number(table, target, row);
        if (band_of(fabs(x - outliers->median)) < outliers->first_band)
            continue;
        text_append(text, size, "%s", named++ ? "; " : "");
        if (target->type != CELL_DATE)
            text_append(text, size, "%.*g at ", target->wide ? DBL_DIG : FLT_DIG + 1, x);
        text_append(text, size, "%s", table_locate(table, row).text);
    }
    if (outliers->count > named)
        text_append(text, size, "; and %zu more", outliers->count - named);
}

void outliers_warn(const struct table *table, const struct table_column *target, json_t *warnings) {
    struct outliers outliers = find_outliers(table, target);
    if (outliers.count == 0)
        return;
    char rows[(NAMED_ROWS_MAX + 1) * sizeof(struct path)] = "";
    name_rows(rows, sizeof rows, table, target, &outliers);
    json_array_append_new(
        warnings,
        json_sprintf("%zu of %zu rows make%s up %.1f%% of the variance of the target \"%s\", and "
                     "will outweigh all others: %s. If such a value stands for no value, add it to "
                     "the source's \"missing\", which leaves its rows out",
                     outliers.count, table->rows, outliers.count == 1 ? "s" : "",
                     100 * outliers.share, target->name, rows));
}

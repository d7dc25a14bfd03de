/* New rows from the same source have some missing cells and some new extremes too. So a warning
 * needs more of them than chance would give. */
#include "data/features/drift.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/warnings.h"
#include "data/features/binding.h"
#include "data/table/cell.h"

enum {
    WARNED_COLUMNS_MAX = 10
};

/* A value is out of range once it is beyond an end by this share of the range. Later dates are
 * expected, so they get more. */
static const double number_margin = 0.1, date_margin = 1;
/* One value that is so many ranges away is enough. */
static const double far_margin = 100;
static const double least_excess = 0.05; /* of the share of missing cells */
static const double least_surprise = 9;  /* chance gives it less than once in e^9 times */

static bool is_missing(const struct table *table, const struct table_column *column, size_t row) {
    return column->type == CELL_TEXT ? table_code(table, column, row) == 0
                                     : isnan(table_number(table, column, row));
}

static bool has_range(const struct table_column *column) {
    return column->type == CELL_NUMBER || column->type == CELL_DATE;
}

json_t *drift_fit(const json_t *features, const struct table *table, const struct row_set *rows) {
    const size_t count = json_array_size(features);
    struct column_range {
        const struct table_column *column;
        size_t missing;
        double least, greatest;
    } *ranges = memory_new(count, sizeof *ranges), *end = ranges + count;
    for (size_t i = 0; i < count; i++) {
        const json_t *name = json_object_get(json_array_get(features, i), "name");
        ranges[i] = (struct column_range){table_find(table, json_string_value(name)), 0, INFINITY,
                                          -INFINITY};
    }
    for (size_t row = 0; row < table->rows; row++) {
        for (struct column_range *range = row_set_has(rows, row) ? ranges : end; range < end;
             range++) {
            const double x =
                has_range(range->column) ? table_number(table, range->column, row) : NAN;
            range->missing += is_missing(table, range->column, row);
            range->least = x < range->least ? x : range->least;
            range->greatest = x > range->greatest ? x : range->greatest;
        }
    }
    json_t *list = json_array();
    for (const struct column_range *range = ranges; range < end; range++)
        json_array_append_new(list, range->least <= range->greatest
                                        ? json_pack("[ooo]", json_size(range->missing),
                                                    json_measure(range->least),
                                                    json_measure(range->greatest))
                                        : json_pack("[o]", json_size(range->missing)));
    free(ranges);
    return list;
}

/* One feature in the table that is checked. */
struct drift_column {
    const struct table *table;
    const struct table_column *column;
    const json_t *range;
    double trained_rows;
};

/* The exponent of Chernoff's bound on seeing a share `seen` of `rows` where `usual` is expected. */
static double surprise(double seen, double usual, double rows) {
    return rows *
           (seen * log(seen / usual) + (seen < 1 ? (1 - seen) * log((1 - seen) / (1 - usual)) : 0));
}

static json_t *check_missing(const struct drift_column *drift) {
    const struct table *table = drift->table;
    const size_t count = drift->column->missing;
    const double rows = (double)table->rows, seen = (double)count / rows;
    const double usual = json_number_value(json_array_get(drift->range, 0)) / drift->trained_rows;
    const bool is_usual =
        usual > 0 &&
        (seen < usual + least_excess ||
         surprise(seen, usual, 1 / (1 / rows + 1 / drift->trained_rows)) < least_surprise);
    if (count == 0 || is_usual)
        return NULL;
    size_t first = 0;
    while (first + 1 < table->rows && !is_missing(table, drift->column, first))
        first++;
    return json_text(path_format("in %zu of %zu rows \"%s\" is missing, as it was in %s of the "
                                 "training rows; the first is %s",
                                 count, table->rows, drift->column->name,
                                 usual > 0 ? path_format("only %.2g%%", 100 * usual).text : "none",
                                 table_locate(table, first).text)
                         .text);
}

static struct value_text spell(const struct table_column *column, double x) {
    struct value_text room;
    struct parsed_cell parsed =
        column->type == CELL_DATE ? cell_from_time(x, ZONE_LOCAL) : cell_from_number(x);
    parsed.is_float32 = fabs(x) <= FLT_MAX && (float)x == x;
    (void)cell_spell((struct cell){""}, &parsed, &room);
    return room;
}

/* Of rows from one source, 2 in n lie outside the range of n others. */
static json_t *check_range(const struct drift_column *drift) {
    const struct table *table = drift->table;
    const struct table_column *column = drift->column;
    const double least = json_measure_value(json_array_get(drift->range, 1));
    const double greatest = json_measure_value(json_array_get(drift->range, 2));
    if (!has_range(column) || !(least <= greatest))
        return NULL;
    const double margin = (column->type == CELL_DATE ? date_margin : number_margin);
    size_t count = 0, worst = 0;
    double farthest = 0;
    for (size_t row = 0; row < table->rows; row++) {
        const double x = table_number(table, column, row);
        const double beyond = x > greatest ? x - greatest : least - x;
        count += beyond > margin * (greatest - least);
        worst = beyond > farthest ? row : worst;
        farthest = beyond > farthest ? beyond : farthest;
    }
    const double by_chance = 2 * (double)table->rows / drift->trained_rows;
    if ((double)count <= 5 * by_chance && farthest <= far_margin * (greatest - least))
        return NULL;
    return json_text(path_format("in %zu of %zu rows \"%s\" is out of the range of the training "
                                 "rows, from %s to %s; the farthest is %s, in %s",
                                 count, table->rows, column->name, spell(column, least).text,
                                 spell(column, greatest).text,
                                 spell(column, table_number(table, column, worst)).text,
                                 table_locate(table, worst).text)
                         .text);
}

static const struct {
    json_t *(*check)(const struct drift_column *drift); /* gives a new warning, or NULL */
    const char *summary;
} checks[] = {
    {check_missing, "more missing cells than in training"},
    {check_range, "values that are out of range"},
};

void drift_warn(const struct encoding *encoding, json_t *warnings) {
    const struct encoder *encoder = encoding->encoder;
    if (json_array_size(encoder->ranges) != encoder->feature_count || encoder->rows == 0)
        return;
    for (size_t at = 0; at < COUNT_OF(checks); at++) {
        size_t count = 0;
        for (size_t i = 0; i < encoder->feature_count; i++) {
            json_t *warning = checks[at].check(
                &(struct drift_column){encoding->table, encoding->features[i].column,
                                       json_array_get(encoder->ranges, i), (double)encoder->rows});
            if (warning && count++ < WARNED_COLUMNS_MAX)
                json_array_append(warnings, warning);
            json_decref(warning);
        }
        if (count > WARNED_COLUMNS_MAX)
            warnings_add(warnings, "%zu columns in all have %s", count, checks[at].summary);
    }
}

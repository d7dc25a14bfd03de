/* Describes a table for a dry run, and looks for columns that leak the target. Any thread. */
#include "data/features/report.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/random.h"
#include "base/warnings.h"
#include "data/features/label_lists.h"

enum {
    LEAK_SAMPLE_ROWS = 8192,
    LEAK_SAMPLE_CELLS = 1 << 21, /* so that a wide table takes well under a second too */
    LEAK_ROWS_MIN = 40
};

/* A column leaks the target if it alone removes this share of the baseline's error. */
static const double leak_threshold = 0.98;

static json_t *describe_feature(const struct feature *feature) {
    if (feature->type == FEATURE_TEXT)
        return json_pack("{s:s, s:o}", "type", feature_type_names[FEATURE_TEXT], "length",
                         json_size(feature->length));
    if (feature->type == FEATURE_NGRAMS)
        return json_pack("{s:s, s:o, s:o}", "type", feature_type_names[FEATURE_NGRAMS], "length",
                         json_size(feature->length), "hash_buckets",
                         json_size(feature->hash_buckets));
    if (feature->knot_count)
        return json_pack("{s:o}", "bins", json_size(feature->knot_count - 1));
    if (feature->type != FEATURE_CATEGORICAL)
        return json_pack("{s:o}", "bins",
                         json_size(feature->edge_count + (feature->edge_count > 0)));
    return json_pack("{s:o, s:s*}", feature->categories ? "words" : "hash_buckets",
                     json_size(json_array_size(feature->categories) + feature->hash_buckets),
                     "separator", feature->separator);
}

/* {"target": {"name", "task", "positive_label"}, "columns": [{"name", "type", "missing", ...}]} */
static json_t *report_columns(const struct table_dataset *data) {
    const struct table *table = data->table;
    const struct encoder *encoder = data->encoder;
    json_t *columns = json_array();
    for (const struct table_column *column = table->columns;
         column < table->columns + table->column_count; column++)
        json_array_append_new(
            columns, json_pack("{s:s, s:s, s:s, s:o*}", "name", column->name, "type",
                               feature_type_names[fit_type_of(column)], "role", "unused", "missing",
                               column->type == CELL_IGNORED ? NULL : json_size(column->missing)));
    for (size_t i = 0; i <= encoder->feature_count; i++) {
        const struct feature *feature = i < encoder->feature_count ? &encoder->features[i] : NULL;
        json_t *entry = json_array_get(
            columns, (size_t)(table_find(table, feature ? feature->name : encoder->target.name) -
                              table->columns));
        json_object_set_new(entry, "role", json_string(feature ? "feature" : "target"));
        if (feature)
            json_object_update_new(entry, describe_feature(feature));
    }
    size_t classes = encoder_classes(encoder);
    const bool lists = encoder->target.separator != NULL;
    return json_pack("{s:{s:s, s:s, s:s*}, s:o}", "target", "name", encoder->target.name, "task",
                     lists     ? "multi_label"
                     : classes ? "classification"
                               : "regression",
                     "positive_label",
                     classes == 2 && !lists
                         ? json_string_value(json_array_get(encoder->target.labels, 1))
                         : NULL,
                     "columns", columns);
}

static json_t *report_classes(const struct table_dataset *data, const struct row_set *rows) {
    const struct target *target = &data->encoder->target;
    size_t classes = encoder_classes(data->encoder), commonest = 0;
    size_t *counts = memory_new(classes, sizeof *counts);
    for (size_t row = 0; row < rows->rows; row++)
        if (row_set_has(rows, row))
            counts[(size_t)encoding_label(data->encoding, row)]++;
    json_t *balance = json_object();
    double loss = 0, largest = 0, total = (double)rows->count;
    for (size_t i = 0; i < classes; i++) {
        double share = json_number_value(json_array_get(target->shares, i));
        json_object_set_new(balance, json_string_value(json_array_get(target->labels, i)),
                            json_size(counts[i]));
        loss -= counts[i] ? (double)counts[i] * log(share) : 0;
        commonest = share > largest ? i : commonest;
        largest = fmax(share, largest);
    }
    json_t *report = json_pack("{s:o, s:{s:o, s:o}}", "classes", balance, "baseline", "loss",
                               json_measure(loss / total), "accuracy",
                               json_measure((double)counts[commonest] / total));
    free(counts);
    return report;
}

/* The baseline gives each label its share of the training rows, and so says no to most of them. */
static json_t *report_lists(const struct table_dataset *data, const struct row_set *rows) {
    const struct target *target = &data->encoder->target;
    const size_t labels = encoder_classes(data->encoder);
    size_t *counts =
        label_lists_count(target, data->table, table_find(data->table, target->name), rows);
    json_t *balance = json_object();
    double right = 0;
    for (size_t i = 0; i < labels; i++) {
        json_object_set_new(balance, json_string_value(json_array_get(target->labels, i)),
                            json_size(counts[i]));
        const bool says_yes = json_number_value(json_array_get(target->shares, i)) > 0.5;
        right += (double)(says_yes ? counts[i] : rows->count - counts[i]);
    }
    free(counts);
    return json_pack("{s:o, s:{s:o}}", "classes", balance, "baseline", "accuracy",
                     json_measure(right / (double)labels / (double)rows->count));
}

/* {"classes", "baseline"} for some of its rows: how many each class has, and the scores of a model
 * that ignores its inputs. */
static json_t *report_rows(const struct table_dataset *data, const struct row_set *rows) {
    if (data->encoder->target.separator)
        return report_lists(data, rows);
    if (encoder_classes(data->encoder))
        return report_classes(data, rows);
    const struct target *target = &data->encoder->target;
    const double mean = target->center - target_offset(target);
    double squares = 0, sizes = 0, total = (double)rows->count;
    for (size_t row = 0; row < rows->rows; row++) {
        double miss = row_set_has(rows, row) ? encoding_label(data->encoding, row) - mean : 0;
        squares += miss * miss;
        sizes += fabs(miss);
    }
    return json_pack("{s:{s:o, s:o}}", "baseline", "rmse", json_measure(sqrt(squares / total)),
                     "mae", json_measure(sizes / total));
}

json_t *report_describe_rows(const struct dataset *dataset, const struct row_set *rows,
                             bool with_columns) {
    const struct table_dataset *data = dataset_table(dataset);
    json_t *report = with_columns ? report_columns(data) : json_object();
    json_object_update_new(report, report_rows(data, rows));
    return report;
}

struct labeled_cell {
    double cell;
    float label;
    size_t order;
};

static int compare_pairs(const void *left, const void *right) {
    const struct labeled_cell *a = left, *b = right;
    if (a->cell != b->cell)
        return a->cell < b->cell ? -1 : 1;
    return (a->order > b->order) - (a->order < b->order);
}

static double distance(float a, float b, bool classes) {
    return classes ? a != b : ((double)a - b) * ((double)a - b);
}

/* Sorts the rows by the column and guesses each label from the previous row, then compares the
 * error with that of guessing from an arbitrary row. In a categorical column, only rows of the same
 * category count as neighbours. */
static bool gives_away(struct labeled_cell *pairs, size_t count, bool categories, bool classes) {
    double blind = 0, informed = 0;
    for (size_t i = 1; i < count; i++)
        blind += distance(pairs[i].label, pairs[i - 1].label, classes);
    qsort(pairs, count, sizeof *pairs, compare_pairs);
    /* With two classes, any order has to change class once, so the first change is not an error. */
    bool crossed = false;
    size_t guesses = 0;
    for (size_t i = 1; i < count; i++) {
        bool same = pairs[i].cell == pairs[i - 1].cell;
        double miss = distance(pairs[i].label, pairs[i - 1].label, classes);
        bool counts = same || (!categories && (!classes || crossed || miss == 0));
        crossed |= !counts;
        guesses += counts;
        informed += counts ? miss : 0;
    }
    return 2 * guesses >= count && blind > 0 &&
           informed / (double)guesses <= (1 - leak_threshold) * blind / (double)count;
}

json_t *report_leaks(const struct dataset *dataset) {
    const struct table_dataset *data = dataset_table(dataset);
    const struct table *table = data->table;
    const struct encoder *encoder = data->encoder;
    size_t count = size_min(size_min(data->split.kept.count, LEAK_SAMPLE_ROWS),
                            LEAK_SAMPLE_CELLS / encoder->feature_count);
    size_t *rows = memory_new(count, sizeof *rows);
    struct labeled_cell *pairs = memory_new(count, sizeof *pairs);
    for (size_t i = 0; i < count; i++)
        rows[i] = row_set_spread(&data->split.kept, random_permute(0, i, count), count);

    json_t *warnings = json_array();
    for (size_t at = encoder->tokenized ? encoder->text_count : 0;
         count >= LEAK_ROWS_MIN && at < encoder->feature_count; at++) {
        const struct table_column *column = table_find(table, encoder->features[at].name);
        bool categories = column->type == CELL_TEXT;
        for (size_t i = 0; i < count; i++) {
            double cell = categories ? table_code(table, column, rows[i])
                                     : table_number(table, column, rows[i]);
            pairs[i] = (struct labeled_cell){isnan(cell) ? INFINITY : cell,
                                             encoding_label(data->encoding, rows[i]), i};
        }
        if (gives_away(pairs, count, categories, encoder_classes(encoder) > 0))
            json_array_append_new(
                warnings,
                json_sprintf(
                    "the column \"%s\" by itself gives the target away. If it is not known at the "
                    "time of a prediction, make it \"ignore\" in data.columns",
                    column->name));
    }
    free(pairs);
    free(rows);
    return warnings;
}

void report_random_split(const struct table_dataset *data, const struct table_spec *spec,
                         json_t *warnings) {
    if ((data->split.held_out.count == 0 && !spec->has_folds) || spec->time_column ||
        spec->group_column)
        return;
    for (size_t i = 0; i < data->encoder->feature_count; i++) {
        const struct feature *feature = &data->encoder->features[i];
        /* A time without a date lies in the first day. */
        bool is_dated = feature->center < 0 || feature->center >= DAY_SECONDS;
        if (feature->type != FEATURE_DATE || !is_dated)
            continue;
        const struct key_path rows =
            spec->has_folds ? key_path("the folds are drawn")
                            : key_path("%zu rows are held out", data->split.held_out.count);
        warnings_add(warnings,
                     "%s at random, though \"%s\" has dates. If the model is to predict \"%s\" for "
                     "later rows, its scores will be too good; to hold out the latest rows "
                     "instead, make that column the data.time_column",
                     rows.text, feature->name, data->encoder->target.name);
        return;
    }
}

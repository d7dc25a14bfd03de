/* Fits the target: its classes for classification, or its scale for regression. Any thread. */
#include <stdlib.h>
#include <strings.h>

#include "base/json.h"
#include "data/features/label_lists.h"

enum {
    /* By default, a target of whole numbers with more distinct values than this is regressed. */
    NUMBERED_CLASSES_MAX = 20,
    /* With more classes than this, a target whose categories seldom repeat is taken for a
     * mistake. */
    PLAUSIBLE_CLASSES = 100,
    CLASSES_MAX = 1 << 17,
    /* If the mean is more standard deviations than this from 0, float32's resolution is coarser
     * than a four-thousandth of one. */
    WIDE_SPREADS = 4096,
};

enum feature_type fit_type_of(const struct table_column *column) {
    enum feature_type type = FEATURE_NUMERIC;
    while (type < FEATURE_IGNORED && feature_cell_type(type) != column->type)
        type++;
    return type;
}

static bool looks_like_classes(const struct table *table, const struct table_column *target) {
    size_t count = target->spelling_count;
    bool whole = count > 0 && count <= NUMBERED_CLASSES_MAX && 2 * count <= table->rows;
    for (size_t i = 0; i < count; i++)
        whole &= target->spellings[i].value == floor(target->spellings[i].value);
    return whole || count == 2;
}

/* A model that is used as it is has chosen the task itself, so a misfit is its own. */
static bool check_outputs(const struct model_outputs *outputs, const struct table_column *target,
                          bool classifies, struct error *error) {
    if (!outputs || classifies == (outputs->meaning == OUTPUTS_A_NUMBER))
        return true;
    if (classifies && target->type != CELL_TEXT && target->spelling_count == 0)
        return fail_key(error, "model", "",
                        "it tells classes apart, but \"%s\" has more than %d distinct numbers",
                        target->name, SPELLINGS_MAX);
    if (classifies || target->type != CELL_TEXT)
        return true;
    error_set_key(error, "model", "", "it predicts a number, but \"%s\" holds text", target->name);
    return fail_hint(error, "if its output tells two classes apart, give the loss "
                            "sigmoid_cross_entropy");
}

bool fit_choose_task(bool *classifies, const struct table *table, const struct table_column *target,
                     const struct table_spec *spec, const struct pretrained_inputs *pretrained,
                     struct error *error) {
    const struct column_spec *declared = table_spec_column(spec, table, target);
    enum task task = spec->task;
    if ((!task || task == TASK_ONE_OUTPUT) && (spec->positive_label || spec->class_weights))
        task = TASK_CLASSIFICATION;
    if ((!task || task == TASK_ONE_OUTPUT) && declared && declared->type == FEATURE_NUMERIC)
        task = TASK_REGRESSION;
    if (task == TASK_ONE_OUTPUT && target->type != CELL_TEXT && target->spelling_count != 2)
        task = TASK_REGRESSION;
    *classifies = task ? task != TASK_REGRESSION
                       : target->type == CELL_TEXT || looks_like_classes(table, target);

    if (pretrained && !check_outputs(pretrained->outputs, target, *classifies, error))
        return false;
    if (*classifies && target->type != CELL_TEXT && target->spelling_count == 0) {
        error_set_key(error, spec->path.text, "target",
                      "\"%s\" has more than %d distinct numbers, but the spec asks for classes",
                      target->name, SPELLINGS_MAX);
        return fail_hint(error, "for a number, use the loss mse and a last layer of one unit; for "
                                "classes, make it \"categorical\" in data.columns");
    }
    if (!*classifies && target->type == CELL_TEXT) {
        error_set_key(error, spec->path.text, "target",
                      "\"%s\" holds text, but the spec asks for regression", target->name);
        return fail_hint(error, "leave out the loss, and one is chosen that suits the target");
    }
    return true;
}

struct target_class {
    const char *text;
    double value;
    size_t count;
};

static int compare_spellings(const void *a, const void *b) {
    return strcmp(((const struct target_class *)a)->text, ((const struct target_class *)b)->text);
}

/* Lists the classes, with texts in byte order and numbers in ascending order. Returns how many
 * there are. */
static size_t list_classes(struct target_class *classes, const struct fitting *fitting) {
    const struct table_column *target = fitting->target;
    size_t first = target->type == CELL_TEXT, count = column_class_bound(target) - first;
    for (size_t i = 0; i < count; i++)
        classes[i] =
            first ? (struct target_class){table_category(fitting->table, target, i + 1)}
                  : (struct target_class){target->spellings[i].text, target->spellings[i].value};
    for (size_t row = 0; row < fitting->table->rows; row++)
        if (row_set_has(fitting->rows, row))
            classes[cell_class(fitting->table, target, row) - first].count++;
    if (first)
        qsort(classes, count, sizeof *classes, compare_spellings);
    return count;
}

static json_t *describe_classes(const struct target_class *classes, size_t count,
                                const struct fitting *fitting) {
    json_t *labels = json_array(), *shares = json_array();
    json_t *values = fitting->target->type == CELL_TEXT ? NULL : json_array();
    for (size_t i = 0; i < count; i++) {
        json_array_append_new(labels, json_text(classes[i].text));
        json_array_append_new(shares,
                              json_real((double)classes[i].count / (double)fitting->rows->count));
        json_array_append_new(values, json_real(classes[i].value));
    }
    return json_pack("{s:o, s:o, s:o*}", "labels", labels, "shares", shares, "values", values);
}

static bool means_yes(const char *word) {
    static const char *const words[] = {"yes", "y", "true", "t", "1", "positive", "pos"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strcasecmp(word, words[i]) == 0)
            return true;
    return false;
}

/* Whether nothing but the categories themselves can say which is positive. */
static bool must_guess_positive(const struct fitting *fitting) {
    return !fitting->spec->positive_label && !fitting_outputs(fitting) &&
           fitting->target->type == CELL_TEXT;
}

static bool goes_by_rarity(const struct target_class classes[2], const struct fitting *fitting) {
    return must_guess_positive(fitting) && !means_yes(classes[0].text) &&
           !means_yes(classes[1].text);
}

/* The positive class is the one that the spec names, or else a trained model's second output, the
 * larger number, a category that means yes, or the rarer category. */
static bool choose_positive(size_t *positive, const struct target_class classes[2],
                            const struct fitting *fitting, struct error *error) {
    *positive = 1;
    if (fitting->spec->positive_label) {
        json_t *known = describe_classes(classes, 2, fitting);
        bool ok = table_spec_find_class(
            fitting->spec, "positive_label", fitting->spec->positive_label,
            json_object_get(known, "labels"), json_object_get(known, "values"), positive, error);
        json_decref(known);
        return ok;
    }
    if (must_guess_positive(fitting) && !means_yes(classes[1].text) &&
        (means_yes(classes[0].text) || classes[0].count < classes[1].count))
        *positive = 0;
    return true;
}

static bool check_class_count(const struct fitting *fitting, struct error *error) {
    const struct table_column *target = fitting->target;
    const char *path = fitting->spec->path.text;
    size_t count = column_class_bound(target) - (target->type == CELL_TEXT);
    if (count < (fitting_outputs(fitting) ? 1 : 2))
        return fail_key(error, path, "target", "\"%s\" has the same value in every row",
                        target->name);
    if (count > 2 && fitting->spec->positive_label)
        return fail_key(error, path, "positive_label", "is for two classes, and \"%s\" has %zu",
                        target->name, count);
    bool declared =
        fitting_outputs(fitting) || table_spec_column(fitting->spec, fitting->table, target);
    if (count <= CLASSES_MAX &&
        (declared || count <= PLAUSIBLE_CLASSES || 2 * count <= fitting->table->rows))
        return true;
    error_set_key(
        error, path, "target",
        "\"%s\" has %zu distinct values in %zu rows, such as \"%.60s\": too many to be classes",
        target->name, count, fitting->table->rows, table_category(fitting->table, target, 1));
    return fail_hint(
        error,
        "say what it is in data.columns: \"numeric\", or \"categorical\" for up to %d classes",
        CLASSES_MAX);
}

static json_t *settle_classes(struct target_class *classes, size_t count,
                              const struct fitting *fitting, struct error *error) {
    size_t positive = 1;
    if (count == 2 && !choose_positive(&positive, classes, fitting, error))
        return NULL;
    if (positive == 0) {
        struct target_class first = classes[0];
        classes[0] = classes[1];
        classes[1] = first;
    }
    json_t *target = describe_classes(classes, count, fitting);
    if (count == 2 && goes_by_rarity(classes, fitting))
        json_object_set_new(target, "positive_is_rarer", json_true());
    return target;
}

/* Makes a class of each of the model's outputs, whether or not it is among those `found`. */
static json_t *fit_to_outputs(const struct target_class *found, size_t found_count,
                              const struct fitting *fitting, struct error *error) {
    size_t *places = memory_new(found_count, sizeof *places);
    json_t *own = describe_classes(found, found_count, fitting), *fitted = NULL;
    json_t *matched =
        model_outputs_match(fitting_outputs(fitting), json_object_get(own, "labels"),
                            json_object_get(own, "values"), places, fitting->warnings, error);
    const json_t *labels = json_object_get(matched, "labels");
    struct target_class *classes = memory_new(json_array_size(labels), sizeof *classes);
    for (size_t i = 0; i < json_array_size(labels); i++)
        classes[i] = (struct target_class){
            json_string_value(json_array_get(labels, i)),
            json_number_value(json_array_get(json_object_get(matched, "values"), i))};
    for (size_t i = 0; matched && i < found_count; i++)
        classes[places[i]].count = found[i].count;
    if (matched)
        fitted = settle_classes(classes, json_array_size(labels), fitting, error);
    free(classes);
    json_decref(matched);
    json_decref(own);
    free(places);
    return fitted;
}

static json_t *fit_classes(const struct fitting *fitting, struct error *error) {
    if (!check_class_count(fitting, error))
        return NULL;
    struct target_class *classes = memory_new(column_class_bound(fitting->target), sizeof *classes);
    const size_t count = list_classes(classes, fitting);
    json_t *fitted = (fitting_outputs(fitting) ? fit_to_outputs(classes, count, fitting, error)
                                               : settle_classes(classes, count, fitting, error));
    free(classes);
    return fitted;
}

static json_t *fit_scale(const struct fitting *fitting, struct error *error) {
    /* Its square, in the loss, must still be a float32. */
    static const double largest = 1e17;
    double mean = 0, squares = 0, count = 0;
    for (size_t row = 0; row < fitting->table->rows; row++) {
        if (!row_set_has(fitting->rows, row))
            continue;
        double x = table_number(fitting->table, fitting->target, row), step = x - mean;
        if (fabs(x) > largest) {
            error_set(error, ERROR_BAD_DATA, "%s: the target %g is beyond %g",
                      table_locate(fitting->table, row).text, x, largest);
            error_locate(error, fitting->spec->path.text, "target");
            return NULL;
        }
        mean += step / ++count;
        squares += step * (x - mean);
    }
    double spread = sqrt(squares / count);
    if (spread >= 1 / largest && spread < 100 * DBL_EPSILON * fabs(mean))
        json_array_append_new(
            fitting->warnings,
            json_sprintf(
                "the target \"%s\" varies by %.3g around %.17g, and float64 keeps sixteen "
                "digits, so predictions and metrics are coarse. Subtract a constant from it",
                fitting->target->name, spread, mean));
    if (spread >= 1 / largest)
        return json_pack("{s:f, s:f, s:o*}", "center", mean, "spread", spread, "wide",
                         fabs(mean) > WIDE_SPREADS * spread ? json_true() : NULL);
    error_set_key(error, fitting->spec->path.text, "target",
                  "\"%s\" has the same value in every training row", fitting->target->name);
    return NULL;
}

json_t *fit_target(const struct fitting *fitting, bool classifies, const char *separator,
                   struct error *error) {
    json_t *fitted = separator    ? label_lists_fit(fitting, separator, error)
                     : classifies ? fit_classes(fitting, error)
                                  : fit_scale(fitting, error);
    if (!fitted)
        return NULL;
    json_t *target = json_pack("{s:s, s:s}", "name", fitting->target->name, "type",
                               feature_type_names[fit_type_of(fitting->target)]);
    json_object_update_new(target, fitted);
    return target;
}

/* Reads and checks the spec's `sweep` section. Any thread. */
#include "spec/sweep_spec.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/json_path.h"
#include "base/memory.h"
#include "base/schema.h"
#include "base/text.h"

enum {
    USUAL_TRIALS = 30,
    PATH_MAX_BYTES = 128,
    DIGITS = 4,
    DECIMALS_MAX = 330, /* enough for the smallest double */
};

static const char *const search_names[] = {"grid", "random", "tpe", NULL};
static const char *const scale_names[] = {"linear", "log", NULL};

static const struct key sweep_keys[] = {
    {"search", KEY_CHOICE, offsetof(struct sweep_spec, search), "how the trials are chosen",
     .fallback = "\"tpe\"", .choices = search_names},
    {"trials", KEY_SIZE, offsetof(struct sweep_spec, given_trials),
     "how many trials to run; by default 30, or the whole grid", .min = 1, .max = SWEEP_TRIALS_MAX},
    {"prune", KEY_BOOL, offsetof(struct sweep_spec, prune),
     "whether trials that lag behind are cut short", .fallback = "false"},
    {"concurrency", KEY_SIZE, offsetof(struct sweep_spec, concurrency),
     "how many trials of a TPE search may be under way at once, after its first eight", .min = 1,
     .max = SWEEP_TRIALS_MAX},
    {0},
};

static const struct key parameters_keys[] = {
    {"parameters", KEY_OBJECT, 0, "the range or the values of each key that varies, by its path",
     .required = true},
    {0},
};

static const struct key choice_keys[] = {
    {"values", KEY_LIST, offsetof(struct sweep_parameter, values), "the values to choose from",
     .required = true, .min = 1, .max = SWEEP_VALUES_MAX},
    {0},
};

static const struct key range_keys[] = {
    {"min", KEY_NUMBER, offsetof(struct sweep_parameter, min), "the lowest value", .required = true,
     .min = -1e15, .max = 1e15},
    {"max", KEY_NUMBER, offsetof(struct sweep_parameter, max), "the highest value",
     .required = true, .min = -1e15, .max = 1e15},
    {"scale", KEY_CHOICE, offsetof(struct sweep_parameter, scale), "how values are spread",
     .fallback = "\"linear\"", .choices = scale_names},
    {"integer", KEY_BOOL, offsetof(struct sweep_parameter, integer),
     "whether only whole numbers are tried; by default, if the key takes no others"},
    {0},
};

static const struct key grid_keys[] = {
    {"points", KEY_SIZE, 0, "how many values of a range a grid has", .fallback = "5", .min = 2,
     .max = SWEEP_VALUES_MAX},
    {0},
};

static const struct key seed_key = {"seed", KEY_INT, .max = 0x1p63 - 1024};

static const char *const swept_sections[] = {"seed",    "data",      "model",   "loss",
                                             "metrics", "optimizer", "trainer", "stages"};
static const char *const keys_of_whole[] = {"sweep", "model_dir", "if_exists", "timeout_seconds",
                                            "publish"};

/* Ranges */

static double on_scale(const struct sweep_parameter *range, double value) {
    return range->scale == SCALE_LOG ? log(value) : value;
}

/* Each whole number stands for half a step to either side, so the ends are as likely as the rest.
 */
static double low_end(const struct sweep_parameter *range) {
    return on_scale(range, range->min - (range->integer ? 0.5 : 0));
}

static double high_end(const struct sweep_parameter *range) {
    return on_scale(range, range->max + (range->integer ? 0.5 : 0));
}

static double shorten(double value, double magnitude) {
    const int decimals = (int)fmin(fmax(DIGITS - 1 - floor(log10(magnitude)), 0), DECIMALS_MAX);
    char text[DECIMALS_MAX + 32];
    text_format(text, sizeof text, "%.*f", decimals, value);
    return strtod(text, NULL);
}

static double value_between(const struct sweep_parameter *range, double low, double high,
                            double unit) {
    const double place = low + unit * (high - low), width = range->max - range->min;
    const double value = range->scale == SCALE_LOG ? exp(place) : place;
    const double rounded =
        range->integer ? round(value)
                       : shorten(value, range->scale == SCALE_LOG ? fmin(value, width) : width);
    return fmin(fmax(rounded, range->min), range->max) + 0.0; /* the sum is never -0 */
}

double range_to_unit(const struct sweep_parameter *range, double value) {
    return (on_scale(range, value) - low_end(range)) / (high_end(range) - low_end(range));
}

double range_from_unit(const struct sweep_parameter *range, double unit) {
    return value_between(range, low_end(range), high_end(range), unit);
}

static json_t *number_of(const struct sweep_parameter *range, double value) {
    return range->integer ? json_integer((json_int_t)value) : json_real(value);
}

static json_t *grid_values(const struct sweep_parameter *range, size_t points) {
    json_t *values = json_array();
    double last = NAN;
    for (size_t i = 0; i < points; i++) {
        const double value = i == 0            ? range->min
                             : i + 1 == points ? range->max
                                               : value_between(range, on_scale(range, range->min),
                                                               on_scale(range, range->max),
                                                               (double)i / (double)(points - 1));
        if (value != last)
            json_array_append_new(values, number_of(range, value));
        last = value;
    }
    return values;
}

/* Reading */

struct key_path parameter_place(const struct sweep_parameter *parameter) {
    return key_path("sweep.parameters.%s", parameter->path);
}

static bool check_path(const struct sweep_parameter *parameter, const char *place,
                       struct error *error) {
    const char *path = parameter->path;
    if (strlen(path) > PATH_MAX_BYTES || !json_path_is_valid(path)) {
        error_set_key(error, place, "", "is not a path of at most %d bytes", PATH_MAX_BYTES);
        return fail_hint(error, "for example, optimizer.learning_rate or model.layers[0].units");
    }
    if (text_after(path, "trainer") && json_paths_overlap(path, "trainer.best"))
        return fail_key(error, place, "", "cannot vary, since trainer.best judges all the trials");
    for (size_t i = 0; i < COUNT_OF(swept_sections); i++)
        if (json_paths_overlap(path, swept_sections[i]))
            return true;
    error_set_key(error, place, "", "is not in a part of the spec that can vary");
    return fail_hint(error, "a path begins with seed, data, model, loss, metrics, optimizer, "
                            "trainer or stages");
}

static bool are_same_value(const json_t *a, const json_t *b) {
    return json_equal(a, b) ||
           (json_is_number(a) && json_is_number(b) && json_typeof(a) != json_typeof(b) &&
            json_number_value(a) == json_number_value(b));
}

static size_t find_value(const json_t *values, const json_t *value) {
    size_t index = 0;
    while (index + 1 < json_array_size(values) &&
           !are_same_value(json_array_get(values, index), value))
        index++;
    return index;
}

static bool read_choice(struct sweep_parameter *parameter, const char *place, struct error *error) {
    const bool ok =
        keys_read(parameter->json, place, &(struct key_set){choice_keys, parameter}, 1, error);
    json_incref(parameter->values);
    for (size_t i = 0; ok && i < json_array_size(parameter->values); i++)
        if (find_value(parameter->values, json_array_get(parameter->values, i)) < i)
            return fail_key(error, place, key_path("values[%zu]", i).text, "is given twice");
    return ok;
}

static bool read_range(struct sweep_parameter *range, const char *place, bool is_grid,
                       struct error *error) {
    size_t points = 0;
    const struct key_set sets[] = {{range_keys, range}, {grid_keys, &points}};
    if (!is_grid && json_is_number(json_object_get(range->json, "points")))
        return fail_key(error, place, "points", "needs the search \"grid\"");
    if (!is_grid)
        json_object_del(range->json, "points");
    if (!keys_read(range->json, place, sets, is_grid ? 2 : 1, error))
        return false;
    if (range->scale == SCALE_LOG && range->min <= 0) {
        error_set_key(error, place, "min", "must be above 0 on a log scale");
        return fail_hint(error, "give the value itself, such as 0.0001, and not its exponent");
    }
    if (range->integer && (range->min != floor(range->min) || range->max != floor(range->max)))
        return fail_key(error, place, "integer", "needs a min and a max that are whole numbers");
    if (!(on_scale(range, range->min) < on_scale(range, range->max)))
        return fail_key(error, place, "max", "must be above min");
    if (is_grid)
        range->values = grid_values(range, points);
    return true;
}

static bool read_parameter(struct sweep_parameter *parameter, bool is_grid, struct error *error) {
    const struct key_path place = parameter_place(parameter);
    if (!check_path(parameter, place.text, error))
        return false;
    if (json_object_get(parameter->json, "values"))
        return read_choice(parameter, place.text, error);
    if (json_object_get(parameter->json, "min") || json_object_get(parameter->json, "max"))
        return read_range(parameter, place.text, is_grid, error);
    error_set_key(error, place.text, "", "expected an object with min and max, or with values");
    return fail_hint(
        error,
        "for example, {\"min\": 0.001, \"max\": 0.1, \"scale\": \"log\"} or "
        "{\"values\": [32, 64]}. A path is one key, so give --set all of sweep.parameters at once");
}

static int compare_parameters(const void *a, const void *b) {
    const struct sweep_parameter *x = a, *y = b;
    return json_path_compare(x->path, y->path);
}

static bool read_parameters(struct sweep_spec *sweep, json_t *parameters, struct error *error) {
    const size_t count = json_object_size(parameters);
    if (count == 0 || count > SWEEP_PARAMETERS_MAX)
        return fail_key(error, "sweep", "parameters", "has %zu entries; expected 1 to %d", count,
                        SWEEP_PARAMETERS_MAX);
    const char *path;
    json_t *json;
    json_object_foreach(parameters, path, json) {
        struct sweep_parameter *parameter = &sweep->parameters[sweep->parameter_count++];
        *parameter = (struct sweep_parameter){path, json};
        if (!read_parameter(parameter, sweep->search == SEARCH_GRID, error))
            return false;
    }
    struct sweep_parameter *sorted = sweep->parameters;
    qsort(sorted, count, sizeof *sorted, compare_parameters);
    for (size_t i = 1; i < count; i++)
        if (compare_parameters(&sorted[i - 1], &sorted[i]) == 0)
            return fail_key(error, parameter_place(&sorted[i]).text, "", "is the same key as %s",
                            sorted[i - 1].path);
    return true;
}

static bool count_trials(struct sweep_spec *sweep, struct error *error) {
    const size_t usual = sweep->search == SEARCH_GRID ? SIZE_MAX : USUAL_TRIALS;
    sweep->trials =
        size_min(sweep->given_trials ? sweep->given_trials : usual, sweep_count_points(sweep));
    if (sweep->trials <= SWEEP_TRIALS_MAX)
        return true;
    error_set_key(error, "sweep", "parameters", "make a grid of more than %d trials, the limit",
                  SWEEP_TRIALS_MAX);
    return fail_hint(error, "give fewer values, or give sweep.trials to try a part of the grid");
}

/* Each trial's own plan checks it. */
static void read_aim(struct sweep_spec *sweep) {
    const char *metric = json_string_value(json_path_get(sweep->spec, "trainer.best.metric"));
    const char *goal = json_string_value(json_path_get(sweep->spec, "trainer.best.goal"));
    sweep->metric = metric ? metric : "";
    sweep->maximizes = goal && strcmp(goal, "max") == 0;
}

bool sweep_spec_read(struct sweep_spec *sweep, json_t *spec, struct error *error) {
    *sweep = (struct sweep_spec){.spec = spec};
    read_aim(sweep);
    json_t *parameters;
    const struct key_set sets[] = {{parameters_keys, &parameters}, {sweep_keys, sweep}};
    if (!keys_read_one(spec, "", &seed_key, &sweep->seed, error) ||
        !keys_read(json_object_get(spec, "sweep"), "sweep", sets, COUNT_OF(sets), error))
        return false;
    if (sweep->concurrency && sweep->search != SEARCH_TPE) {
        error_set_key(error, "sweep", "concurrency", "needs the search \"tpe\"");
        return fail_hint(error, "the others run as many trials at once as `threads` allows");
    }
    return read_parameters(sweep, parameters, error) && count_trials(sweep, error);
}

void sweep_spec_done(struct sweep_spec *sweep) {
    for (size_t i = 0; i < sweep->parameter_count; i++)
        json_decref(sweep->parameters[i].values);
    sweep->parameter_count = 0;
}

/* Points */

size_t parameter_count_values(const struct sweep_parameter *parameter) {
    if (parameter->values)
        return json_array_size(parameter->values);
    return parameter->integer ? (size_t)(parameter->max - parameter->min) + 1 : SIZE_MAX;
}

size_t sweep_count_points(const struct sweep_spec *sweep) {
    size_t count = 1;
    for (size_t i = 0; i < sweep->parameter_count; i++)
        count = size_mul(count, parameter_count_values(&sweep->parameters[i]));
    return count;
}

static json_t *value_at(const struct sweep_parameter *parameter, double coordinate) {
    return parameter->values ? json_deep_copy(json_array_get(parameter->values, (size_t)coordinate))
                             : number_of(parameter, coordinate);
}

json_t *sweep_describe_point(const struct sweep_spec *sweep, const double *point) {
    json_t *values = json_object();
    for (size_t i = 0; i < sweep->parameter_count; i++)
        json_object_set_new(values, sweep->parameters[i].path,
                            value_at(&sweep->parameters[i], point[i]));
    return values;
}

void sweep_read_point(const struct sweep_spec *sweep, const json_t *values, double *point) {
    for (size_t i = 0; i < sweep->parameter_count; i++) {
        const struct sweep_parameter *parameter = &sweep->parameters[i];
        const json_t *value = json_object_get(values, parameter->path);
        point[i] = parameter->values ? (double)find_value(parameter->values, value)
                                     : json_number_value(value);
    }
}

bool sweep_make_trial(const struct sweep_spec *sweep, const double *point, json_t **spec,
                      struct error *error) {
    *spec = json_deep_copy(sweep->spec);
    for (size_t i = 0; i < COUNT_OF(keys_of_whole); i++)
        json_object_del(*spec, keys_of_whole[i]);
    for (size_t i = 0; i < sweep->parameter_count; i++) {
        const struct sweep_parameter *parameter = &sweep->parameters[i];
        if (json_path_set(*spec, parameter->path, value_at(parameter, point[i]), error))
            continue;
        error_locate(error, parameter_place(parameter).text, "");
        return fail_hint(error, "the spec must have what the path leads through; to vary an option "
                                "of \"cosine\", write it as {\"type\": \"cosine\"}");
    }
    return true;
}

json_t *sweep_spec_schema(void) {
    json_t *sweep = SCHEMA_OBJECT(parameters_keys, sweep_keys);
    json_t *choice = SCHEMA_OBJECT(choice_keys);
    schema_refine_items(choice, "values", json_object());
    json_t *parameter = schema_either(SCHEMA_OBJECT(range_keys, grid_keys), choice);
    schema_refine(sweep, "parameters", schema_map(parameter, SWEEP_PARAMETERS_MAX));
    return sweep;
}

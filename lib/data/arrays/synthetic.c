/* Seeded random data, for smoke tests.
 *
 * Inputs are uniform in [0, 1). They are cut into one band per class, and the brightest band
 * decides the label, so the classes are balanced and a linear model can learn them. Which band
 * means which class depends on the seed, the shape and the number of classes alone; the examples
 * depend on the source's place in the spec too. So a train and an eval source pose one problem
 * and share no example. */
#include <string.h>
#include <xxhash.h>

#include "base/random.h"
#include "data/format.h"

struct synthetic_settings {
    size_t examples, classes;
    struct shape shape;
};

static const struct key keys[] = {
    {"examples", KEY_SIZE, offsetof(struct synthetic_settings, examples), "the number of examples",
     .required = true, .min = 1, .max = 1e12},
    {"shape", KEY_SHAPE, offsetof(struct synthetic_settings, shape), "the shape of one example",
     .required = true, .min = 1, .max = 1e9},
    {"classes", KEY_SIZE, offsetof(struct synthetic_settings, classes), "the number of classes",
     .required = true, .min = 1, .max = 1 << 24}, /* float32 counts exactly that far */
    {0},
};

static bool synthetic_claims(const json_t *object) {
    if (json_object_get(object, "inputs"))
        return false;
    for (const struct key *key = keys; key->name; key++)
        if (json_object_get(object, key->name))
            return true;
    return false;
}

static bool synthetic_open(struct dataset *dataset, struct error *error) {
    const struct synthetic_settings *settings = dataset->source->settings;
    dataset->examples = settings->examples;
    dataset->stored_dtype = DTYPE_F32;
    dataset_declare(dataset, FIELD_INPUTS, &settings->shape);
    dataset_declare(dataset, FIELD_LABELS, &(struct shape){0});
    dataset->fields[FIELD_LABELS].ids = settings->classes;
    return dataset_memory_bytes(dataset) != SIZE_MAX ||
           fail_key(error, dataset->source->path.text, "shape",
                    "%zu examples of shape %s are more than any memory holds", settings->examples,
                    shape_text(&settings->shape).text);
}

static bool synthetic_check_classes(const struct dataset *dataset, size_t classes,
                                    struct error *error) {
    const struct synthetic_settings *settings = dataset->source->settings;
    if (settings->classes <= classes)
        return true;
    error_set(error, ERROR_BAD_DATA, "the data has %zu classes and the model only %zu",
              settings->classes, classes);
    return fail_at(error, dataset->source->path.text, "classes");
}

static size_t brightest_band(const float *inputs, size_t width, size_t bands) {
    size_t band_width = width / bands;
    /* With too few inputs to go round, the bands are ranges of the first one's value. */
    if (band_width == 0)
        return (size_t)((double)inputs[0] * (double)bands);
    size_t brightest = 0;
    double most = -1;
    for (size_t band = 0; band < bands; band++) {
        double sum = 0;
        for (size_t i = 0; i < band_width; i++)
            sum += inputs[band * band_width + i];
        if (sum > most) {
            most = sum;
            brightest = band;
        }
    }
    return brightest;
}

static bool synthetic_load(struct dataset *dataset, const atomic_bool *stop, struct error *error) {
    const struct synthetic_settings *settings = dataset->source->settings;
    const char *path = dataset->source->path.text;
    for (size_t i = 0; i < ARRAY_FIELDS; i++)
        if (!column_allocate(&dataset->columns[i], "the synthetic data", error))
            return fail_at(error, path, "examples");

    uint64_t rule = random_stream(dataset->seed, RANDOM_SYNTHETIC, 0);
    /* A stage's "stages[1].data.train" is the same place as "data.train". */
    const char *place = strstr(path, "data.") ? strstr(path, "data.") : path;
    uint64_t values =
        random_stream(dataset->seed, RANDOM_SYNTHETIC, XXH3_64bits(place, strlen(place)));
    size_t width = dataset->columns[FIELD_INPUTS].width, classes = settings->classes;
    float *inputs = (float *)dataset->columns[FIELD_INPUTS].memory.base;
    float *labels = (float *)dataset->columns[FIELD_LABELS].memory.base;
    for (size_t row = 0; row < dataset->examples; row++, inputs += width) {
        for (size_t first = 0; first < width; first += STOP_CHECK_PERIOD) {
            if (!check_stop(stop, error))
                return false;
            for (size_t i = first; i < size_min(first + STOP_CHECK_PERIOD, width); i++)
                inputs[i] = random_uniform(values, row * width + i);
        }
        labels[row] = (float)random_permute(rule, brightest_band(inputs, width, classes), classes);
    }
    return true;
}

const struct format synthetic_format = {
    .name = "synthetic",
    .keys = keys,
    .settings_size = sizeof(struct synthetic_settings),
    .claims = synthetic_claims,
    .open = synthetic_open,
    .check_classes = synthetic_check_classes,
    .load = synthetic_load,
};

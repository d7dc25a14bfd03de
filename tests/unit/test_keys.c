/* Key tables: the values that they read, the defaults that they write, and their errors. */
#include <string.h>

#include "base/keys.h"
#include "base/memory.h"
#include "base/shape.h"
#include "support.h"

struct settings {
    bool shuffle;
    int64_t seed;
    size_t units, kernel[2];
    double learning_rate;
    const char *path, *name;
    int padding;
    struct shape shape;
    struct duration warmup;
    json_t *schedule, *layers;
};

#define AT(member) offsetof(struct settings, member)

static const struct key keys[] = {
    {"shuffle", KEY_BOOL, AT(shuffle), "", .fallback = "true"},
    {"seed", KEY_INT, AT(seed), "", .min = 0, .max = 0x1p63},
    {"kernel", KEY_PAIR, AT(kernel), "", .fallback = "3", .min = 1, .max = 9},
    {"learning_rate", KEY_NUMBER, AT(learning_rate), "", .max = 10, .positive = true},
    {"path", KEY_TEXT, AT(path), "", .max = 8},
    {"name", KEY_NAME, AT(name), ""},
    {"padding", KEY_CHOICE, AT(padding), "", .choices = (const char *[]){"same", "valid", NULL}},
    {"shape", KEY_SHAPE, AT(shape), "", .min = 1, .max = 100},
    {"warmup", KEY_DURATION, AT(warmup), ""},
    {"schedule", KEY_OBJECT, AT(schedule), ""},
    {"layers", KEY_LIST, AT(layers), "", .min = 1, .max = 2},
    {"units", KEY_SIZE, AT(units), "the width", .required = true, .min = 1, .max = 100},
    {0},
};

static bool read_settings(json_t *object, struct settings *settings, struct error *error) {
    return keys_read(object, "layer", &(struct key_set){keys, settings}, 1, error);
}

TestSuite(keys, .timeout = 60);

Test(keys, reads_every_type) {
    json_t *object =
        parse_json("{'shuffle': false, 'seed': 9007199254740993, 'units': 1e1, 'kernel': [2, 5], "
                   "'path': 'a/b',"
                   " 'learning_rate': 1, 'name': 'conv-1', 'padding': 'valid', 'shape': [28, 3],"
                   " 'warmup_epochs': 0.5, 'schedule': {}, 'layers': [1]}");
    struct settings got = {.shuffle = true};
    struct error error;
    cr_assert(read_settings(object, &got, &error), "%s", error.message);
    cr_expect(!got.shuffle && got.seed == 9007199254740993 && got.units == 10);
    cr_expect(got.kernel[0] == 2 && got.kernel[1] == 5 && got.learning_rate == 1);
    cr_expect(strcmp(got.path, "a/b") == 0 && strcmp(got.name, "conv-1") == 0 && got.padding == 1);
    cr_expect(shape_equal(&got.shape, &(struct shape){2, {28, 3}}));
    cr_expect(got.warmup.unit == DURATION_EPOCHS && got.warmup.amount == 0.5);
    cr_expect(json_is_object(got.schedule) && json_array_size(got.layers) == 1);
    json_decref(object);
}

Test(keys, writes_defaults_and_drops_nulls) {
    json_t *object = parse_json("{'units': 4, 'shuffle': null, 'seed': null}");
    json_t *resolved = parse_json("{'units': 4, 'shuffle': true, 'kernel': 3}");
    struct settings got = {.seed = 5};
    struct error error;
    cr_assert(read_settings(object, &got, &error), "%s", error.message);
    cr_expect(json_equal(object, resolved));
    cr_expect(got.shuffle && got.seed == 5 && got.kernel[0] == 3 && got.kernel[1] == 3);
    json_decref(object);
    json_decref(resolved);
}

Test(keys, errors_name_the_field) {
    static const struct {
        const char *object, *param, *words;
    } cases[] = {
        {"[]", "layer", "expected an object"},
        {"{}", "layer.units", "is required"},
        {"{'unit': 3}", "layer.unit", "\"units\""},
        {"{'learning': 3}", "layer.learning", "\"learning_rate\""},
        {"{'warmup_step': 3}", "layer.warmup_step", "\"warmup_steps\""},
        {"{'units': '3'}", "layer.units", "a whole number from 1 to 100, got \"3\""},
        {"{'units': 2.5}", "layer.units", "whole number"},
        {"{'units': 101}", "layer.units", "got 101"},
        {"{'seed': -1}", "layer.seed", "got -1"},
        {"{'seed': 9223372036854775808.0}", "layer.seed", "whole number"},
        {"{'shuffle': 1}", "layer.shuffle", "true or false"},
        {"{'learning_rate': 0}", "layer.learning_rate", "above 0"},
        {"{'kernel': [1, 2, 3]}", "layer.kernel", "[height, width]"},
        {"{'kernel': [1, 0]}", "layer.kernel", "got 0"},
        {"{'path': ''}", "layer.path", "not empty"},
        {"{'path': '123456789'}", "layer.path", "the limit is 8"},
        {"{'name': '../x'}", "layer.name", "letters, digits"},
        {"{'padding': 'SAME'}", "layer.padding", "one of \"same\", \"valid\""},
        {"{'shape': [1, 1, 1, 1, 1, 1, 1, 1]}", "layer.shape", "1 to 7 dimensions"},
        {"{'warmup_steps': 1, 'warmup_epochs': 1}", "layer.warmup_epochs", "warmup_steps"},
        {"{'warmup_steps': 0.5}", "layer.warmup_steps", "whole number"},
        {"{'warmup_percent': 10}", "layer.warmup_percent", "from 0 to 1"},
        {"{'schedule': []}", "layer.schedule", "an object"},
        {"{'layers': []}", "layer.layers", "has 0 items"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        json_t *object = parse_json("%s", cases[i].object);
        struct settings got = {0};
        struct error error = {0};
        cr_expect_not(read_settings(object, &got, &error), "%s", cases[i].object);
        expect_error(&error, ERROR_BAD_SPEC, cases[i].param, cases[i].words);
        json_decref(object);
    }
}

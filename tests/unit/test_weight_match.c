/* Matching a whole file to a whole model. The end-to-end tests of layouts check the arithmetic. */
#include <math.h>

#include "base/memory.h"
#include "spec/spec.h"
#include "support.h"
#include "train/weight_match.h"

static struct {
    struct spec *spec;
    struct engine *engine;
    struct safetensors *file;
    struct weight_match *match;
    json_t *warnings;
    struct error error;
} the;

/* One square dense layer. */
static void start_engine(void) {
    scratch_enter();
    json_t *json =
        parse_json("{'mode': 'eval', 'model': {'layers': [{'name': 'fc', 'type': 'dense',"
                   " 'units': 2}]}, 'loss': 'softmax_cross_entropy'}");
    cr_assert(the.spec = spec_new(json, NULL, &the.error), "%s", the.error.message);
    json_decref(json);
    struct field fields[FIELD_COUNT] = {field_of_numbers(FIELD_INPUTS, (struct shape){1, {2}}),
                                        {"labels", DTYPE_I32}};
    fields_clear_optional(fields);
    struct engine *engine = the.engine = engine_new(&the.spec->stages->engine, &the.error);
    const struct engine_plan plan = {ENGINE_EVALUATES, .rows = 1, .threads = 1};
    cr_assert(
        engine->type->build(engine, &(struct engine_problem){fields, &the.spec->loss}, &the.error));
    cr_assert(engine->type->plan(engine, &plan, &the.error));
    the.warnings = json_array();
}

static void stop_engine(void) {
    weight_match_free(the.match);
    safetensors_close(the.file);
    engine_free(the.engine);
    spec_free(the.spec);
    json_decref(the.warnings);
    scratch_leave();
}

TestSuite(weight_match, .timeout = 60, .init = start_engine, .fini = stop_engine);

static float kernel[] = {1, 2, 3, 4}, bias[] = {5, 6};

static bool match(const char *kernel_name, const char *bias_name, const char *third_name) {
    const struct tensor tensors[] = {{kernel_name, DTYPE_F32, {2, {2, 2}}, kernel},
                                     {bias_name, DTYPE_F32, {1, {2}}, bias},
                                     {third_name, DTYPE_F32, {0}, bias}};
    static const struct weight_naming unstated;
    uint64_t size_bytes;
    int fd;
    cr_assert(safetensors_write("theirs", tensors, 1 + !!bias_name + !!third_name, NULL,
                                &size_bytes, &the.error));
    cr_assert(file_open("theirs", &fd, &the.error));
    cr_assert(the.file = safetensors_open(fd, "theirs", &the.error));
    the.match =
        weight_match_new(the.file, &unstated, "checkpoints", the.engine, the.warnings, &the.error);
    return the.match;
}

/* The engine starts after the match is made, as it does in a job. */
static bool load(void) {
    cr_assert(the.engine->type->start(the.engine, &the.error));
    return weight_match_load(the.match, &the.error);
}

static void expect_kernel(const float *expected) {
    struct tree *weights = engine_weights(the.engine);
    float values[COUNT_OF(kernel)];
    cr_assert(the.engine->type->get_tensor(the.engine, &tree_get(weights, "fc/kernel")->tensor, 0,
                                           sizeof values, values, &the.error));
    cr_expect_arr_eq(values, expected, sizeof values);
    tree_free(weights);
}

Test(weight_match, pytorchs_names_bring_its_layout) {
    cr_assert(match("module.fc.weight", "module.fc.bias", "module.fc.num_batches_tracked"));
    json_t *described = weight_match_describe(the.match);
    json_t *expected = parse_json(
        "{'layout': 'pytorch', 'ignored': ['module.fc.num_batches_tracked'], 'weights': ["
        "{'name': 'fc/kernel', 'shape': [2, 2], 'from': 'module.fc.weight', 'from_shape': [2, 2]},"
        "{'name': 'fc/bias', 'shape': [2], 'from': 'module.fc.bias', 'from_shape': [2]}]}");
    cr_expect(json_equal(described, expected));
    cr_expect_eq(json_array_size(the.warnings), 1);
    cr_expect_eq(weight_match_memory_bytes(the.match), sizeof kernel);
    cr_assert(load());
    expect_kernel((float[]){1, 3, 2, 4});
    json_decref(described);
    json_decref(expected);
}

Test(weight_match, our_own_checkpoint_is_taken_as_it_is) {
    cr_assert(match("params/fc/kernel", "params/fc/bias", "optimizer/count"));
    cr_expect_eq(json_array_size(the.warnings), 0);
    cr_assert(load());
    expect_kernel(kernel);
}

Test(weight_match, every_weight_needs_a_tensor) {
    cr_assert_not(match("fc.weight", NULL, NULL));
    expect_error(&the.error, ERROR_CONFLICT, "checkpoints", "-            fc/bias [2]");
}

Test(weight_match, a_nan_is_a_divergence) {
    kernel[3] = NAN;
    cr_assert(match("fc.weight", "fc.bias", NULL));
    cr_assert_not(load());
    expect_error(&the.error, ERROR_DIVERGED, "", "fc.weight holds a NaN");
}

/* Rows' weights, and targets that are learnt in standard units, on a model y = kernel x + bias. */
#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "rig.h"

TestSuite(losses, .timeout = 60);

enum {
    ROWS = 5003, /* several shards */
    KERNEL = 0,
    BIAS
};

static const struct loss_case {
    const char *loss;
    double delta; /* where it turns from squared to absolute */
} cases[] = {{"'mse'", INFINITY}, {"'mae'", 0}, {"{'type': 'huber', 'delta': 7}", 7}};

static double value_of(const struct loss_case *test, double error) {
    if (isinf(test->delta) || test->delta == 0)
        return test->delta ? error * error : fabs(error);
    return fabs(error) <= test->delta ? error * error / 2
                                      : test->delta * (fabs(error) - test->delta / 2);
}

static double slope_of(const struct loss_case *test, double error) {
    if (isinf(test->delta) || test->delta == 0)
        return test->delta ? 2 * error : copysign(1, error);
    return fmax(fmin(error, test->delta), -test->delta);
}

/* A spread of 0 leaves the target as it is. */
static void check(const struct loss_case *test, float center, float spread, bool weighted) {
    struct rig rig;
    struct rig_options options = {.inputs = {1, {1}},
                                  .rows = ROWS,
                                  .threads = 2,
                                  .kernels = kernels_best(),
                                  .center = center,
                                  .spread = spread};
    rig_init(&rig,
             parse_json("{'loss': %s, 'model': {'layers': [{'type': 'dense', 'units': 1}]}}",
                        test->loss),
             &options);
    rig_start(&rig, &options);
    double unit = spread ? spread : 1;
    float *x = random_floats(ROWS, 0, 1), *labels = random_floats(ROWS, 0, 2);
    float *weights = random_floats(ROWS, 4, 3);
    for (size_t i = 0; i < ROWS; i++)
        labels[i] = center + (float)unit * labels[i];
    rig.fields[FIELD_INPUTS] = x;
    rig.fields[FIELD_LABELS] = labels;
    struct batch batch = rig_batch(&rig);
    batch.row_weights = weighted ? weights : NULL;
    struct batch_result result = model_train(rig.model, &batch, rig.team);

    struct param *const *params = rig.graph->params.items;
    double gain = spread && test->delta ? 1 / (unit * fmin(unit, test->delta)) : 1 / unit;
    double expected[2] = {0};
    for (size_t i = 0; i < ROWS; i++) {
        double y = center + unit * (params[KERNEL]->value[0] * x[i] + params[BIAS]->value[0]);
        double error = result.outputs[i] - labels[i], weight = weighted ? weights[i] : 1;
        double loss = weight * value_of(test, error);
        if (fabs(result.outputs[i] - y) > 1e-5 * unit ||
            fabs(result.losses[i] - loss) > 1e-5 * loss)
            cr_assert_fail("%s: row %zu", test->loss, i);
        double slope = weight * slope_of(test, error) * unit * gain / ROWS;
        expected[KERNEL] += slope * x[i];
        expected[BIAS] += slope;
    }
    for (size_t i = 0; i < 2; i++)
        cr_expect_float_eq(rig.gradients[i][0], expected[i], 1e-5, "%s, spread %g: %g, not %g",
                           test->loss, spread, rig.gradients[i][0], expected[i]);
    free(x);
    free(labels);
    free(weights);
    rig_done(&rig);
}

Test(losses, a_row_counts_by_its_weight) {
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check(&cases[i], 0, 0, true);
}

Test(losses, outputs_are_in_the_target_s_units_and_gradients_in_standard_ones) {
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        check(&cases[i], 2e5F, 5e4F, false);
        check(&cases[i], -0.003F, 0.001F, true);
    }
}

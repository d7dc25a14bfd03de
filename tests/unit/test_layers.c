/* Every layer in a small model of odd shapes: its gradients against finite differences, and the
 * same bits from any number of threads. A new layer is one more case. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"
#include "rig.h"

TestSuite(layers, .timeout = 120);

enum {
    CLASSES = 3
};

#define CONV "{'type': 'conv2d', 'filters': 3, 'kernel': 2}"
#define DENSE "{'type': 'dense', 'units': 7}"

/* Each starts with a layer that has weights, so that the next one's dx is checked through them. */
static const struct layer_case {
    const char *layers;
    struct shape inputs;
    size_t rows;
} cases[] = {
    {DENSE ", {'type': 'dense', 'units': 19, 'use_bias': false}", {1, {5}}, 3},
    {DENSE ", {'type': 'dense', 'units': 5, 'activation': 'relu'}", {2, {3, 5}}, 5},
    {"{'type': 'dense', 'units': 131}, {'type': 'dense', 'units': 257, 'activation': 'relu'}",
     {1, {261}},
     3},
    {DENSE ", {'type': 'flatten'}, {'type': 'relu'}", {2, {2, 3}}, 4},
    {CONV ", {'type': 'conv2d', 'filters': 5, 'kernel': 3}", {2, {5, 7}}, 3},
    {CONV ", {'type': 'conv2d', 'filters': 17, 'kernel': [3, 2], 'stride': [2, 3]}",
     {3, {7, 8, 2}},
     2},
    {CONV ", {'type': 'conv2d', 'filters': 2, 'kernel': [1, 4], 'stride': 2, 'padding': 'valid',"
          " 'use_bias': false, 'activation': 'relu'}",
     {3, {5, 9, 3}},
     3},
    {CONV ", {'type': 'conv2d', 'filters': 4, 'kernel': 7}", {3, {3, 2, 1}}, 2},
    {CONV ", {'type': 'conv2d', 'filters': 5, 'kernel': 3, 'activation': 'relu'},"
          " {'type': 'max_pool'}",
     {3, {5, 7, 2}},
     3},
    {CONV ", {'type': 'max_pool', 'size': [3, 2]}, {'type': 'relu'}", {3, {7, 5, 2}}, 3},
    {CONV ", {'type': 'max_pool', 'size': 3, 'stride': 2, 'padding': 'same'}", {3, {6, 5, 2}}, 2},
};

struct bench {
    struct rig rig;
    float *inputs, *labels;
};

static void bench_init(struct bench *bench, const struct layer_case *test, size_t rows,
                       size_t threads, const struct kernels *kernels) {
    struct rig_options options = {test->inputs, {0}, rows, threads, kernels};
    rig_init(&bench->rig,
             parse_json("{'loss': 'softmax_cross_entropy', 'model': {'layers': [%s, "
                        "{'type': 'flatten'}, {'type': 'dense', 'units': %d}]}}",
                        test->layers, CLASSES),
             &options);
    rig_start(&bench->rig, &options);
    bench->rig.fields[0] = bench->inputs = random_floats(rows * shape_size(&test->inputs), 0, 1);
    bench->rig.fields[1] = bench->labels = random_floats(rows, CLASSES, 2);
}

static void bench_done(struct bench *bench) {
    rig_done(&bench->rig);
    free(bench->inputs);
    free(bench->labels);
}

static double loss_with(struct rig *rig, float *weight, float value) {
    float kept = *weight;
    *weight = value;
    double loss = rig_differentiate(rig);
    *weight = kept;
    return loss;
}

/* Measures the loss's slope, with the longest step that meets no corner of a ReLU or a pool, and
 * says how far rounding lets it be trusted. False if the weight sits on a corner. */
static bool measure_slope(struct rig *rig, float *weight, double *slope, double *tolerance) {
    double here = rig_differentiate(rig);
    for (int exponent = -8; exponent >= -11; exponent--) {
        float h = ldexpf(1, exponent);
        double right = (loss_with(rig, weight, *weight + h) - here) / h;
        double left = (here - loss_with(rig, weight, *weight - h)) / h;
        double far =
            (loss_with(rig, weight, *weight + 2 * h) - loss_with(rig, weight, *weight - 2 * h)) /
            (4 * h);
        *slope = (left + right) / 2;
        *tolerance = 4e-7 / h + 2e-3 * fabs(*slope);
        if (fabs(far - *slope) <= *tolerance / 2 && fabs(right - left) <= 2 * *tolerance + h / 4)
            return true;
    }
    return false;
}

static void check_param(struct rig *rig, const struct param *param, const char *what) {
    enum {
        SAMPLES = 10
    };
    size_t measured = 0, samples = size_min(SAMPLES, param->size);
    for (size_t i = 0; i < samples; i++) {
        size_t at = random_permute(param->index, i, param->size);
        rig_differentiate(rig);
        double gradient = rig->gradients[param->index][at], slope, tolerance;
        if (!measure_slope(rig, &param->value[at], &slope, &tolerance))
            continue;
        measured++;
        cr_expect(fabs(gradient - slope) <= tolerance, "%s: %s[%zu] has gradient %g and slope %g",
                  what, param->name, at, gradient, slope);
    }
    cr_expect(2 * measured >= samples, "%s: %s has too many corners", what, param->name);
}

Test(layers, gradients_match_finite_differences) {
    for (const struct layer_case *test = cases; test < cases + COUNT_OF(cases); test++) {
        for (size_t set = 0; kernels_at(set); set++) {
            struct bench bench;
            bench_init(&bench, test, test->rows, 1, kernels_at(set));
            const struct param_list *params = &bench.rig.graph->params;
            for (size_t i = 0; i < params->count; i++)
                if (params->items[i]->role == PARAM_TRAINED)
                    check_param(&bench.rig, params->items[i], test->layers);
            bench_done(&bench);
        }
    }
}

Test(layers, every_layer_has_a_case) {
    const struct layer_type *type;
    for (size_t i = 0; (type = layer_type_at(i)); i++) {
        bool found = false;
        for (size_t j = 0; j < COUNT_OF(cases); j++)
            found |= strstr(cases[j].layers, key_path("'%s'", type->name).text) != NULL;
        cr_expect(found, "%s", type->name);
    }
}

/* Enough rows for many lanes, with a short one at the end. */
enum {
    MANY_ROWS = 1003
};

Test(layers, gradients_have_the_same_bits_at_any_thread_count) {
    for (const struct layer_case *test = cases; test < cases + COUNT_OF(cases); test++) {
        struct bench one, three;
        bench_init(&one, test, MANY_ROWS, 1, kernels_best());
        bench_init(&three, test, MANY_ROWS, 3, kernels_best());
        cr_expect(rig_differentiate(&one.rig) == rig_differentiate(&three.rig), "%s", test->layers);
        const struct param_list *params = &one.rig.graph->params;
        for (size_t i = 0; i < params->count; i++)
            cr_expect_arr_eq(one.rig.gradients[i], three.rig.gradients[i],
                             params->items[i]->size * sizeof(float), "%s", test->layers);
        bench_done(&one);
        bench_done(&three);
    }
}

/* One row is one lane and one group, so this compares the planner's cuts with none at all. */
Test(layers, a_batch_evaluates_like_its_rows_one_by_one) {
    for (const struct layer_case *test = cases; test < cases + COUNT_OF(cases); test++) {
        struct bench whole, single;
        bench_init(&whole, test, MANY_ROWS, 2, kernels_best());
        bench_init(&single, test, 1, 1, &kernels_plain);
        struct batch batch = rig_batch(&whole.rig), row = rig_batch(&single.rig);
        struct outcome all = model_evaluate(whole.rig.model, &batch, whole.rig.team);
        for (size_t i = 0; i < MANY_ROWS; i += 17) {
            single.rig.fields[0] = whole.inputs + i * shape_size(&test->inputs);
            single.rig.fields[1] = whole.labels + i;
            struct outcome alone = model_evaluate(single.rig.model, &row, single.rig.team);
            cr_assert(fabsf(all.losses[i] - alone.losses[0]) <= 1e-5F, "%s: row %zu", test->layers,
                      i);
        }
        bench_done(&whole);
        bench_done(&single);
    }
}

/* Every layer in a small model of odd shapes: its gradients against finite differences, with each
 * parameter frozen and in mixed precision, and the same bits from any number of threads. A new
 * layer is one more row in `cases`. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"
#include "rig.h"

TestSuite(layers, .timeout = 300);

enum {
    CLASSES = 3
};

#define CONV "{'type': 'conv2d', 'filters': 3, 'kernel': 2}"
#define DENSE "{'type': 'dense', 'units': 7}"
#define NAMED_DENSE(name, units) "{'type': 'dense', 'name': '" name "', 'units': " #units "}"
#define TOKENS "{'type': 'embedding', 'vocabulary': 5, 'width': 6, 'deviation': 1}"
#define BLOCK_OF_ONE_HEAD "{'type': 'transformer_block', 'heads': 1, 'mlp_width': 5}"
#define GLU(gate) "{'type': 'dense', 'units': 38}, {'type': 'glu', 'gate': '" gate "'}"
#define LLAMA_BLOCK                                                                                \
    "{'type': 'transformer_block', 'heads': 4, 'kv_heads': 2, 'head_width': 4, 'causal': true,"    \
    " 'rotary': {}, 'use_bias': false, 'norm': 'rms_norm', 'gated': true, 'mlp_width': 5,"         \
    " 'mlp_activation': 'silu'}"
#define BATCH_NORM "{'type': 'batch_norm', 'name': 'norm', 'momentum': 0.5}"

/* Each starts with a layer that has weights, so that the next one's dx is checked through them. */
static const struct layer_case {
    const char *layers;
    struct shape inputs;
    size_t rows;
    size_t vocabulary; /* if the inputs are ids */
    bool padded;       /* some of them are NO_ID */
    const char *lora;  /* the settings of its adapters, if it has any */
} cases[] = {
    {DENSE ", {'type': 'dense', 'units': 19, 'use_bias': false}", {1, {5}}, 3},
    {DENSE ", {'type': 'dense', 'units': 5, 'activation': 'relu'}", {2, {3, 5}}, 5},
    {"{'type': 'dense', 'units': 131}, {'type': 'dense', 'units': 257, 'activation': 'relu'}",
     {1, {261}},
     3},
    {"{'type': 'piecewise_linear', 'bins': 2}, " DENSE, {1, {5}}, 9},
    /* Tiled by weights, with a forward pass in two parts and in four. */
    {DENSE
     ", {'type': 'dense', 'units': 515}, {'type': 'dense', 'units': 67, 'activation': 'relu'}",
     {1, {5}},
     3},
    {"{'type': 'dense', 'units': 33, 'use_bias': false}", {1, {1031}}, 5},
    /* With so many rows, a band's dx is in two tiles. */
    {DENSE ", {'type': 'dense', 'units': 221}, {'type': 'dense', 'units': 149}", {1, {5}}, 259},
    /* Large enough for the wide schedule to tile their products. */
    {"{'type': 'dense', 'units': 131}, {'type': 'dense', 'units': 127}", {2, {2, 129}}, 19},
    {"{'type': 'dense', 'units': 17, 'activation': 'relu'}", {2, {2, 971}}, 2},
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
    /* Winograd's shapes, and weights so large that either schedule tiles them. */
    {"{'type': 'conv2d', 'filters': 17, 'kernel': 1}, {'type': 'conv2d', 'filters': 19, 'kernel': "
     "3}",
     {3, {6, 7, 2}},
     2},
    {"{'type': 'conv2d', 'filters': 65, 'kernel': 1}, {'type': 'conv2d', 'filters': 67, 'kernel': "
     "4,"
     " 'stride': 2, 'activation': 'relu'}, {'type': 'max_pool'}",
     {3, {3, 4, 2}},
     2},
    {CONV ", {'type': 'max_pool', 'size': [3, 2]}, {'type': 'relu'}", {3, {7, 5, 2}}, 3},
    {CONV ", {'type': 'max_pool', 'size': 3, 'stride': 2, 'padding': 'same'}", {3, {6, 5, 2}}, 2},
    {CONV ", {'type': 'avg_pool'}", {3, {5, 7, 2}}, 2},
    {CONV ", {'type': 'avg_pool', 'size': 3, 'stride': [1, 2], 'padding': 'same'}", {2, {4, 5}}, 2},
    {CONV ", {'type': 'global_avg_pool'}", {3, {5, 3, 2}}, 3},
    {DENSE ", {'type': 'global_max_pool'}", {2, {5, 3}}, 3},
    {DENSE ", {'type': 'gelu'}", {1, {5}}, 3},
    {DENSE ", {'type': 'gelu_erf'}", {1, {5}}, 3},
    {DENSE ", {'type': 'scale'}", {2, {3, 5}}, 3},
    {DENSE ", {'type': 'l2_norm'}", {2, {3, 5}}, 3},
    {CONV ", {'type': 'standardize', 'mean': [1, -2, 0.5], 'deviation': [2, 0.5, 3]}",
     {2, {3, 2}},
     3},
    {CONV ", {'type': 'conv2d', 'filters': 4, 'kernel': [3, 4], 'stride': 2, 'padding': 'half'},"
          " {'type': 'max_pool', 'size': 3, 'stride': 2, 'padding': 'half'}",
     {2, {8, 6}},
     2},
    {"{'type': 'patch_embedding', 'patch': 2, 'width': 5}, {'type': 'class_token'},"
     " {'type': 'grid_embedding', 'grid': [5, 2]}, {'type': 'sequence_mean', 'skip': 1}",
     {2, {4, 6}},
     3},
    {DENSE ", {'type': 'class_token'}, {'type': 'position_embedding', 'offset': 2}",
     {2, {3, 5}},
     3},
    {TOKENS ", {'type': 'sequence_first', 'mask_padding': true}", {1, {3}}, 7, 5, true},
    {TOKENS ", {'type': 'position_embedding'}, {'type': 'sequence_max', 'mask_padding': true}",
     {1, {3}},
     7,
     5,
     true},
    {DENSE ", {'type': 'transformer_block', 'heads': 1, 'mlp_width': 5, 'post_norm': true,"
           " 'layer_scale': true, 'mlp_activation': 'gelu_erf', 'epsilon': 0.01}",
     {2, {3, 5}},
     3},
    /* The upper block passes gradients down to the adapters of the lower one. */
    {DENSE ", " BLOCK_OF_ONE_HEAD ", " BLOCK_OF_ONE_HEAD, {2, {3, 5}}, 3, .lora = "{'rank': 3}"},
    {TOKENS ", {'type': 'attention', 'heads': 2, 'mask_padding': true}, {'type': 'attention',"
            " 'heads': 3, 'mask_padding': true}, {'type': 'sequence_mean', 'mask_padding': true}",
     {1, {4}},
     7,
     5,
     true,
     "{'rank': 2, 'alpha': 3, 'dropout': 0.2, 'match': 'query|value'}"},
    {DENSE ", " LLAMA_BLOCK ", " LLAMA_BLOCK, {2, {3, 5}}, 3, .lora = "{'rank': 2, 'alpha': 1}"},
    {DENSE ", " LLAMA_BLOCK, {2, {3, 5}}, 3, .lora = "{'rank': 2, 'match': 'value|mlp_up'}"},
    {DENSE
     ", {'type': 'attention', 'heads': 2, 'kv_heads': 1, 'head_width': 3, 'qkv_adapter': true}",
     {2, {3, 5}},
     3,
     .lora = "{'rank': 2}"},
    {GLU("silu"), {2, {3, 5}}, 3},
    {GLU("gelu"), {1, {5}}, 3},
    {GLU("gelu_erf"), {1, {5}}, 3},
    {GLU("sigmoid"), {1, {5}}, 3},
    {DENSE ", {'type': 'silu'}", {2, {3, 5}}, 3},
    {DENSE ", {'type': 'tanh'}", {1, {5}}, 3},
    {"{'type': 'dense', 'units': 19, 'activation': 'sigmoid'}", {1, {5}}, 3},
    {DENSE ", {'type': 'dropout', 'rate': 0.3}, {'type': 'dropout', 'rate': 0}", {2, {3, 5}}, 4},
    {DENSE ", {'type': 'layer_norm'}", {2, {3, 5}}, 3},
    {"{'type': 'layer_norm', 'epsilon': 0.1}", {1, {37}}, 3},
    {DENSE ", {'type': 'rms_norm'}", {2, {3, 5}}, 3},
    {"{'type': 'rms_norm', 'epsilon': 0.1}", {1, {37}}, 3},
    {BATCH_NORM, {1, {19}}, 5},
    {CONV ", {'type': 'batch_norm', 'activation': 'relu'}", {3, {3, 4, 2}}, 3},
    {DENSE ", " BATCH_NORM ", {'type': 'batch_norm', 'activation': 'tanh'}", {2, {3, 5}}, 203},
    {"{'type': 'dense', 'units': 131}, " BATCH_NORM ", {'type': 'dense', 'units': 257}",
     {1, {261}},
     6},
    {NAMED_DENSE("a", 5) ", " NAMED_DENSE(
         "b", 5) ", {'type': 'add', 'inputs': ['a', 'inputs', 'b', 'a']}",
     {1, {5}},
     3},
    {NAMED_DENSE("a", 5) ", " BATCH_NORM
                         ", {'type': 'add', 'inputs': ['norm', 'a'], 'activation': 'relu'}",
     {2, {2, 3}},
     5},
    {NAMED_DENSE("a", 190) ", " NAMED_DENSE(
         "b", 190) ", {'type': 'add', 'inputs': ['inputs', 'a', 'b']}",
     {1, {190}},
     3},
    {NAMED_DENSE("a", 3) ", " NAMED_DENSE(
         "b", 18) ", {'type': 'concat', 'inputs': ['b', 'inputs', 'a']}",
     {2, {2, 5}},
     3},
    {NAMED_DENSE("a", 19) ", " NAMED_DENSE("b", 19) ", {'type': 'multiply', 'inputs': ['a', 'b']}",
     {2, {2, 5}},
     3},
    {NAMED_DENSE("a", 5) ", {'type': 'multiply', 'name': 'b', 'inputs': ['a', 'a']}, {'type': "
                         "'multiply', 'inputs': ['inputs', 'b']}",
     {1, {5}},
     3},
    {NAMED_DENSE("a", 19) ", " NAMED_DENSE("b", 19) ", {'type': 'dot', 'inputs': ['a', 'b']}",
     {2, {3, 5}},
     3},
    {NAMED_DENSE("a", 5) ", {'type': 'dot', 'inputs': ['a', 'inputs']}", {1, {5}}, 3},
    {CONV ", {'type': 'patch_embedding', 'patch': 2, 'width': 19}", {3, {4, 6, 2}}, 3},
    {"{'type': 'patch_embedding', 'patch': 3, 'width': 5}", {2, {9, 3}}, 3},
    {DENSE ", {'type': 'position_embedding', 'length': 4}, {'type': 'sequence_mean'}",
     {2, {3, 5}},
     3},
    {"{'type': 'dense', 'units': 6}, {'type': 'attention', 'heads': 2}", {2, {5, 3}}, 3},
    {DENSE
     ", {'type': 'transformer_block', 'heads': 1, 'causal': true, 'mlp_width': 5, 'dropout': 0.2}",
     {2, {3, 5}},
     3},
    {"{'type': 'dense', 'units': 12}, {'type': 'attention', 'heads': 6, 'kv_heads': 2}",
     {2, {5, 3}},
     3},
    {DENSE ", {'type': 'attention', 'heads': 2, 'head_width': 5, 'use_bias': false}",
     {2, {5, 3}},
     3},
    {DENSE ", {'type': 'attention', 'heads': 1, 'head_width': 38, 'rotary': {'theta': 9}}",
     {2, {5, 3}},
     3},
    {DENSE ", {'type': 'attention', 'heads': 2, 'head_width': 5, 'qk_norm': true, 'epsilon': 0.1}",
     {2, {5, 3}},
     3},
    {TOKENS ", {'type': 'attention', 'heads': 2, 'kv_heads': 1, 'head_width': 6, 'qk_norm': true,"
            " 'use_bias': false, 'qkv_bias': true, 'mask_padding': true, 'rotary': {'theta': 30,"
            " 'original_length': 32, 'factor': 8, 'low_turns': 1, 'high_turns': 4}},"
            " {'type': 'sequence_mean', 'mask_padding': true}",
     {1, {5}},
     7,
     5,
     true},
    {DENSE ", " LLAMA_BLOCK, {2, {3, 5}}, 3},
    {DENSE ", {'type': 'transformer_block', 'heads': 1, 'gated': true, 'qkv_bias': false}",
     {2, {3, 5}},
     3},
    {"{'type': 'repeat', 'name': 'r', 'count': 2, 'layers': [" NAMED_DENSE(
         "a", 5) ", {'type': 'add', 'inputs': ['r', 'a', 'inputs']}]}",
     {1, {5}},
     3},
    {TOKENS ", {'type': 'transformer_block', 'heads': 3, 'mask_padding': true}, {'type': "
            "'sequence_mean', 'mask_padding': true}",
     {1, {3}},
     7,
     5,
     true},
    {"{'type': 'embedding', 'vocabulary': 5, 'width': 2, 'deviation': 1}, {'type': 'attention', "
     "'heads': 1, 'causal': true, 'mask_padding': true}",
     {1, {ATTENTION_TILE + 3}},
     1,
     5,
     true},
    {"{'type': 'embedding', 'vocabulary': 5, 'width': 32, 'deviation': 1}, {'type': 'attention', "
     "'heads': 2, 'mask_padding': true}, {'type': 'sequence_mean', 'mask_padding': true}",
     {1, {6}},
     3,
     5,
     true},
    {"{'type': 'embedding', 'vocabulary': 7, 'width': 19}", {2, {3, 5}}, 3, 7},
    {"{'type': 'embedding', 'vocabulary': 300, 'width': 33, 'sparse': true}", {1, {7}}, 90, 300},
    {DENSE ", {'type': 'unembedding', 'vocabulary': 259, 'use_bias': true}", {1, {5}}, 3},
    {"{'type': 'embedding', 'name': 'e', 'vocabulary': 7, 'width': 5}, {'type': 'unembedding', "
     "'tied': 'e'}",
     {1, {3}},
     3,
     7},
    {"{'type': 'embedding', 'vocabulary': 3, 'width': 1, 'unknown_rate': 0.3}", {0}, 9, 3},
    {"{'type': 'embedding', 'width': 5, 'inputs': 'categories'}", {1, {2}}, 9},
    {"{'type': 'embedding', 'name': 'a', 'width': 17, 'inputs': 'categories', 'sparse': true, "
     "'unknown_rate': 0.2,"
     " 'columns': ['tags']}, {'type': 'dense', 'name': 'b', 'units': 3, 'inputs': 'inputs'},"
     " {'type': 'concat', 'inputs': ['b', 'a']}",
     {1, {2}},
     9},
};

static const struct id_column columns[] = {{"kind", 3, 1}, {"tags", 6, 4}, {"user", 11, 1}, {0}};

struct bench {
    struct rig rig;
    struct rig_options options;
    size_t vocabulary;
    bool padded;
    float *inputs, *labels, *categories;
};

/* Roles can be changed between this and bench_start. */
static void bench_build(struct bench *bench, const struct layer_case *test,
                        struct rig_options options) {
    options.inputs = test->inputs;
    options.columns = columns;
    bench->options = options;
    bench->vocabulary = test->vocabulary;
    bench->padded = test->padded;
    rig_init(&bench->rig,
             parse_json("{'loss': 'softmax_cross_entropy', 'model': {'lora': %s, 'layers': [%s, "
                        "{'type': 'flatten'}, {'type': 'dense', 'name': 'head', 'units': %d}]}}",
                        test->lora ? test->lora : "null", test->layers, CLASSES),
             &options);
}

static void bench_start(struct bench *bench) {
    size_t rows = bench->options.rows, width = shape_size(&bench->options.inputs);
    rig_start(&bench->rig, &bench->options);
    bench->rig.fields[0] = bench->inputs = random_floats(rows * width, bench->vocabulary, 1);
    for (size_t i = 0; bench->padded && i < rows * width; i++)
        if (i < 3 || random_uniform(4, i) < 0.3F)
            bench->inputs[i] = NO_ID;
    bench->rig.fields[1] = bench->labels = random_floats(rows, CLASSES, 2);
    bench->rig.fields[2] = bench->categories = random_ids(columns, rows, 3);
}

static void bench_init(struct bench *bench, const struct layer_case *test, size_t rows,
                       size_t threads, const struct kernels *kernels, enum way way) {
    bench_build(
        bench, test,
        (struct rig_options){.rows = rows, .threads = threads, .kernels = kernels, .way = way});
    bench_start(bench);
}

static void bench_done(struct bench *bench) {
    rig_done(&bench->rig);
    free(bench->inputs);
    free(bench->labels);
    free(bench->categories);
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
static bool measure_slope(struct rig *rig, float *weight, double here, double *slope,
                          double *tolerance) {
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
    size_t measured = 0, samples = size_min(is_emulated() ? 4 : SAMPLES, param->size);
    const double loss = rig_differentiate(rig);
    double gradients[SAMPLES];
    for (size_t i = 0; i < samples; i++)
        gradients[i] = rig->gradients[param->index][random_permute(param->index, i, param->size)];
    for (size_t i = 0; i < samples; i++) {
        size_t at = random_permute(param->index, i, param->size);
        double gradient = gradients[i], slope, tolerance;
        if (!measure_slope(rig, &param->value[at], loss, &slope, &tolerance))
            continue;
        measured++;
        cr_expect(fabs(gradient - slope) <= tolerance, "%s: %s[%zu] has gradient %g and slope %g",
                  what, param->name, at, gradient, slope);
    }
    cr_expect(2 * measured >= samples, "%s: %s has too many corners", what, param->name);
}

static void check_gradients(struct rig *rig, const char *what) {
    const struct param_list *params = &rig->graph->params;
    for (size_t i = 0; i < params->count; i++)
        if (params->items[i]->role == PARAM_TRAINED)
            check_param(rig, params->items[i], what);
}

/* The naive loops would take most of the time on the few largest cases. */
static void check_gradients_of_all(const struct kernels *kernels, enum way way) {
    for (const struct layer_case *test = cases; test < cases + COUNT_OF(cases); test++) {
        struct bench bench;
        bench_init(&bench, test, test->rows, 1, kernels, way);
        const size_t cost = test->rows * param_list_size(&bench.rig.graph->params);
        if (kernels != &kernels_plain || cost < 500000)
            check_gradients(&bench.rig, test->layers);
        bench_done(&bench);
    }
}

Test(layers, gradients_match_finite_differences) {
    for (size_t set = 0; kernels_at(set); set++)
        check_gradients_of_all(kernels_at(set), WAY_SHARDED);
}

Test(layers, wide_gradients_match_finite_differences) {
    for (size_t set = 0; kernels_at(set); set++)
        check_gradients_of_all(kernels_at(set), WAY_WIDE);
}

Test(layers, gradients_in_waves_match_finite_differences) {
    check_gradients_of_all(kernels_best(), WAY_WAVES);
}

/* A frozen parameter has no copies, so a batch may then have more shards, whose sums round in
 * another way. A single row is one shard, and no bit may change. */
static void check_with_frozen(const struct layer_case *test, const struct bench *whole,
                              size_t frozen) {
    const struct rig *all = &whole->rig;
    struct bench bench;
    bench_build(&bench, test, whole->options);
    const struct param_list *params = &bench.rig.graph->params;
    params->items[frozen]->role = PARAM_FROZEN;
    bench_start(&bench);
    rig_differentiate(&bench.rig);
    for (size_t i = 0; i < params->count; i++) {
        const struct param *param = params->items[i];
        const float rounding = i == frozen || whole->options.rows == 1 ? 0 : 2e-7F;
        size_t wrong = 0;
        for (size_t j = 0; j < param->size; j++)
            wrong += !(fabsf(bench.rig.gradients[i][j] -
                             (i == frozen ? 0 : all->gradients[i][j])) <= rounding);
        cr_expect_eq(wrong, 0, "%s: %s, with %s frozen", test->layers, param->name,
                     params->items[frozen]->name);
    }
    bench_done(&bench);
}

static void check_with_each_frozen(const struct layer_case *test, size_t rows, enum way way) {
    struct bench all;
    bench_init(&all, test, rows, 1, kernels_best(), way);
    rig_differentiate(&all.rig);
    const struct param_list *params = &all.rig.graph->params;
    for (size_t i = 0; i < params->count; i++)
        if (params->items[i]->role == PARAM_TRAINED)
            check_with_frozen(test, &all, i);
    bench_done(&all);
}

Test(layers, a_frozen_parameter_gets_no_gradient_and_changes_no_other) {
    for (const struct layer_case *test = cases; test < cases + COUNT_OF(cases); test++) {
        for (enum way way = WAY_SHARDED; way <= WAY_WIDE; way++) {
            check_with_each_frozen(test, 1, way);
            check_with_each_frozen(test, test->rows, way);
        }
    }
}

Test(layers, every_layer_has_a_case) {
    const struct layer_type *type;
    for (size_t i = 0; (type = layer_type_at(i)); i++) {
        bool found = false;
        for (size_t j = 0; j < COUNT_OF(cases); j++)
            found |= strstr(cases[j].layers, key_path("'%s'", type->name).text) != NULL;
        cr_expect(found, "%s needs a row in `cases`", type->name);
    }
}

/* Enough rows for many shards, with a short one at the end. */
static size_t many_rows(void) {
    return is_emulated() ? 131 : 1003;
}

static void bench_init_many(struct bench *bench, const struct layer_case *test, size_t threads,
                            enum precision precision, enum way way) {
    bench_build(bench, test,
                (struct rig_options){.rows = many_rows(),
                                     .threads = threads,
                                     .kernels = kernels_best(),
                                     .precision = precision,
                                     .way = way});
    bench_start(bench);
}

static void check_same_bits(const struct layer_case *test, enum precision precision, enum way way) {
    struct bench one, three;
    bench_init_many(&one, test, 1, precision, way);
    bench_init_many(&three, test, 3, precision, way);
    cr_expect(rig_differentiate(&one.rig) == rig_differentiate(&three.rig), "%s", test->layers);
    const struct param_list *params = &one.rig.graph->params;
    for (size_t i = 0; i < params->count; i++) {
        size_t bytes = params->items[i]->size * sizeof(float);
        cr_expect_arr_eq(one.rig.gradients[i], three.rig.gradients[i], bytes, "%s", test->layers);
        cr_expect_arr_eq(params->items[i]->value, three.rig.graph->params.items[i]->value, bytes,
                         "%s", test->layers);
    }
    bench_done(&one);
    bench_done(&three);
}

static void check_same_bits_of_all(enum precision precision) {
    for (const struct layer_case *test = cases; test < cases + COUNT_OF(cases); test++)
        for (enum way way = 0; way < WAY_COUNT; way++)
            check_same_bits(test, precision, way);
}

Test(layers, gradients_have_the_same_bits_at_any_thread_count) {
    check_same_bits_of_all(PRECISION_FLOAT32);
}

Test(layers, float16_gradients_have_the_same_bits_at_any_thread_count) {
    check_same_bits_of_all(PRECISION_MIXED_FLOAT16);
}

Test(layers, bfloat16_gradients_have_the_same_bits_at_any_thread_count) {
    check_same_bits_of_all(PRECISION_MIXED_BFLOAT16);
}

/* One row is one shard and one group, so this compares the planner's cuts with none at all. */
static void check_rows_one_by_one(enum way way) {
    for (const struct layer_case *test = cases; test < cases + COUNT_OF(cases); test++) {
        struct bench whole, single;
        bench_init(&whole, test, many_rows(), 2, kernels_best(), way);
        bench_init(&single, test, 1, 1, &kernels_plain, WAY_SHARDED);
        struct batch batch = rig_batch(&whole.rig), row = rig_batch(&single.rig);
        struct batch_result all = model_evaluate(whole.rig.model, &batch, whole.rig.team);
        for (size_t i = 0; i < many_rows(); i += 17) {
            single.rig.fields[0] = whole.inputs + i * shape_size(&test->inputs);
            single.rig.fields[1] = whole.labels + i;
            single.rig.fields[2] =
                whole.categories + i * node_size(whole.rig.graph->nodes[FIELD_CATEGORIES]);
            struct batch_result alone = model_evaluate(single.rig.model, &row, single.rig.team);
            cr_assert(fabsf(all.losses[i] - alone.losses[0]) <= 1e-5F, "%s: row %zu", test->layers,
                      i);
        }
        bench_done(&whole);
        bench_done(&single);
    }
}

Test(layers, a_batch_evaluates_like_its_rows_one_by_one) {
    for (enum way way = 0; way < WAY_COUNT; way++)
        check_rows_one_by_one(way);
}

/* The length of the difference between two rigs' gradients, as a share of the second's. */
static double gradient_distance(const struct rig *rig, const struct rig *exact) {
    double difference = 0, length = 0;
    for (size_t i = 0; i < rig->graph->params.count; i++) {
        for (size_t j = 0; j < rig->graph->params.items[i]->size; j++) {
            difference += pow(rig->gradients[i][j] - exact->gradients[i][j], 2);
            length += pow(exact->gradients[i][j], 2);
        }
    }
    return sqrt(difference / length);
}

Test(layers, every_way_of_running_a_large_batch_gives_its_gradients) {
    for (const struct layer_case *test = cases; test < cases + COUNT_OF(cases); test++) {
        struct bench sharded, other;
        bench_init_many(&sharded, test, 2, PRECISION_FLOAT32, WAY_SHARDED);
        const double loss = rig_differentiate(&sharded.rig);
        for (enum way way = WAY_WIDE; way < WAY_COUNT; way++) {
            bench_init_many(&other, test, 2, PRECISION_FLOAT32, way);
            cr_expect_float_eq(rig_differentiate(&other.rig), loss, 1e-6, "%s", test->layers);
            double distance = gradient_distance(&other.rig, &sharded.rig);
            cr_expect_lt(distance, 1e-5, "%s: %g", test->layers, distance);
            bench_done(&other);
        }
        bench_done(&sharded);
    }
}

static void check_mixed_precision(enum way way) {
    static const double limits[] = {
        [PRECISION_MIXED_FLOAT16] = 0.02, [PRECISION_MIXED_BFLOAT16] = 0.08};
    for (const struct layer_case *test = cases; test < cases + COUNT_OF(cases); test++) {
        struct bench exact, mixed;
        bench_init_many(&exact, test, 2, PRECISION_FLOAT32, way);
        rig_differentiate(&exact.rig);
        for (size_t precision = PRECISION_MIXED_FLOAT16; precision < COUNT_OF(limits);
             precision++) {
            bench_init_many(&mixed, test, 2, (enum precision)precision, way);
            rig_differentiate(&mixed.rig);
            double distance = gradient_distance(&mixed.rig, &exact.rig);
            cr_expect(distance > 1e-5 && distance < limits[precision], "%s: %g", test->layers,
                      distance);
            bench_done(&mixed);
        }
        bench_done(&exact);
    }
}

Test(layers, mixed_precision_rounds_gradients_but_keeps_them_close) {
    check_mixed_precision(WAY_SHARDED);
    check_mixed_precision(WAY_WAVES);
}

static bool survives(enum precision precision, float loss_scale) {
    struct bench bench;
    bench_init_many(&bench, &cases[0], 1, precision, WAY_SHARDED);
    bench.rig.loss_scale = loss_scale;
    cr_expect(isfinite(rig_differentiate(&bench.rig)));
    bool finite =
        kernels_plain.all_finite(bench.rig.gradients[0], bench.rig.graph->params.items[0]->size);
    bench_done(&bench);
    return finite;
}

Test(layers, too_large_a_loss_scale_overflows_only_float16) {
    cr_expect(survives(PRECISION_MIXED_FLOAT16, 32768));
    cr_expect(!survives(PRECISION_MIXED_FLOAT16, 1e9F));
    cr_expect(survives(PRECISION_MIXED_BFLOAT16, 1e9F));
}

Test(layers, mixed_precision_halves_what_crosses_barriers) {
#define BLOCK CONV ", {'type': 'batch_norm', 'activation': 'relu'}"
    static const struct layer_case deep = {BLOCK "," BLOCK "," BLOCK "," BLOCK, {2, {12, 12}}};
    struct bench exact, mixed;
    bench_init_many(&exact, &deep, 1, PRECISION_FLOAT32, WAY_SHARDED);
    bench_init_many(&mixed, &deep, 1, PRECISION_MIXED_BFLOAT16, WAY_SHARDED);
    cr_expect(model_memory_bytes(mixed.rig.model) < model_memory_bytes(exact.rig.model) / 10 * 6);
    bench_done(&exact);
    bench_done(&mixed);
}

Test(layers, batch_norm_measures_the_whole_batch_however_large_its_mean) {
    enum {
        CHANNELS = 19
    };
    const size_t values = many_rows() * 4;
    static const struct layer_case test = {BATCH_NORM, {2, {4, CHANNELS}}};
    struct bench bench;
    bench_init_many(&bench, &test, 2, PRECISION_FLOAT32, WAY_SHARDED);
    for (size_t i = 0; i < values * CHANNELS; i++)
        bench.inputs[i] += 10000;
    float *means = bench.rig.graph->params.items[2]->value;
    float *variances = bench.rig.graph->params.items[3]->value;
    for (size_t c = 0; c < CHANNELS; c++)
        means[c] = variances[c] = 1;
    rig_differentiate(&bench.rig);
    for (size_t c = 0; c < CHANNELS; c++) {
        double mean = 0, variance = 0;
        for (size_t i = 0; i < values; i++)
            mean += bench.inputs[i * CHANNELS + c] / (double)values;
        for (size_t i = 0; i < values; i++)
            variance += pow(bench.inputs[i * CHANNELS + c] - mean, 2) / (double)values;
        cr_expect_float_eq(means[c], (1 + mean) / 2, 1e-3);
        cr_expect_float_eq(variances[c], (1 + variance) / 2, 1e-6);
    }
    bench_done(&bench);
}

static double evaluate(struct rig *rig) {
    struct batch batch = rig_batch(rig);
    return result_mean_loss(model_evaluate(rig->model, &batch, rig->team));
}

/* Its scale and bias, or its mean and variance. */
Test(layers, a_frozen_batch_norm_trains_as_it_evaluates) {
    static const struct layer_case test = {DENSE ", " BATCH_NORM ", {'type': 'relu'}", {1, {5}}};
    for (size_t first = 2; first <= 4; first += 2) {
        struct bench bench;
        bench_build(&bench, &test,
                    (struct rig_options){.rows = 5, .threads = 1, .kernels = kernels_best()});
        struct param **params = bench.rig.graph->params.items;
        params[first]->role = params[first + 1]->role = PARAM_FROZEN;
        bench_start(&bench);
        double loss = evaluate(&bench.rig);
        cr_expect(rig_differentiate(&bench.rig) == loss);
        check_gradients(&bench.rig, test.layers);
        cr_expect(evaluate(&bench.rig) == loss);
        bench_done(&bench);
    }
}

/* Two layers drop from a batch of ones, so their sum shows how many of them kept each value. */
Test(layers, dropout_masks_are_independent_and_absent_in_evaluation) {
    enum {
        ROWS = 400,
        WIDTH = 250,
        COUNT = ROWS * WIDTH
    };
    struct rig rig;
    struct rig_options options = {{1, {WIDTH}}, {0}, ROWS, 2, kernels_best()};
    rig_init(&rig,
             parse_json("{'loss': 'softmax_cross_entropy', 'model': {'layers': ["
                        "{'type': 'dropout', 'name': 'a', 'rate': 0.2},"
                        "{'type': 'dropout', 'name': 'b', 'rate': 0.2, 'inputs': 'inputs'},"
                        "{'type': 'add', 'inputs': ['a', 'b']}]}}"),
             &options);
    rig_start(&rig, &options);
    static float ones[COUNT], before[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        ones[i] = 1;
    rig.fields[0] = rig.fields[1] = ones;

    struct batch batch = rig_batch(&rig);
    memcpy(before, model_train(rig.model, &batch, rig.team).outputs, sizeof before);
    batch.random++;
    const float *y = model_train(rig.model, &batch, rig.team).outputs;
    double both = 0, neither = 0, like_step = 0, like_row = 0, like_column = 0;
    for (size_t i = 0; i < COUNT; i++) {
        both += y[i] == 2.5F;
        neither += y[i] == 0;
        like_step += y[i] == before[i];
        like_row += y[i] == y[(i + WIDTH) % COUNT];
        like_column += y[i] == y[(i + 1) % COUNT];
    }
    const double by_chance = 0.64 * 0.64 + 0.32 * 0.32 + 0.04 * 0.04;
    cr_expect_float_eq(both / COUNT, 0.64, 0.006);
    cr_expect_float_eq(neither / COUNT, 0.04, 0.003);
    cr_expect_float_eq(like_step / COUNT, by_chance, 0.007);
    cr_expect_float_eq(like_row / COUNT, by_chance, 0.007);
    cr_expect_float_eq(like_column / COUNT, by_chance, 0.007);

    y = model_evaluate(rig.model, &batch, rig.team).outputs;
    size_t untouched = 0;
    for (size_t i = 0; i < COUNT; i++)
        untouched += y[i] == 2;
    cr_expect_eq(untouched, COUNT);
    rig_done(&rig);
}

Test(layers, what_cannot_work_is_refused_by_name) {
    static const struct {
        const char *layer, *param, *words;
    } faults[] = {
        {"'add', 'inputs': ['a', 'inputs']", ".inputs",
         "\"a\" gives [12] and \"inputs\" gives [3, 4]"},
        {"'add'", ".inputs", "2 to 16"},
        {"'multiply'", ".inputs", "the names of 2 earlier"},
        {"'multiply', 'inputs': ['a', 'inputs']", ".inputs", "multiply needs inputs of one shape"},
        {"'dot', 'inputs': ['inputs', 'a']", ".inputs", "dot needs inputs of one shape"},
        {"'concat', 'inputs': ['a', 'inputs']", ".inputs", "differ only in their last"},
        {"'attention', 'heads': 4, 'kv_heads': 3", ".kv_heads", "must divide heads"},
        {"'attention', 'heads': 4, 'rotary': {}, 'inputs': 'inputs'", ".rotary", "a head has 1"},
        {"'attention', 'heads': 1, 'rotary': {'factor': 2}", ".rotary.original_length",
         "is required"},
        {"'attention', 'heads': 1, 'rotary': {'original_length': 8}", ".rotary.original_length",
         "needs a factor"},
        {"'transformer_block', 'heads': 1, 'gated': true, 'mlp_activation': 'relu'",
         ".mlp_activation", "cannot be gated"},
        {"'dropout', 'rate': 1", ".rate", "below 1"},
        {"'global_avg_pool'", "", "an axis before the channels"},
        {"'avg_pool', 'size': 4, 'inputs': 'inputs'", ".size", "does not fit"},
    };
    struct field fields[FIELD_COUNT];
    rig_describe(fields, &(struct rig_options){.inputs = {2, {3, 4}}});
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        json_t *spec = parse_json(
            "{'loss': 'softmax_cross_entropy', 'model': {'layers': ["
            "{'type': 'flatten', 'name': 'a'}, {'type': 'relu', 'name': 'b'}, {'type': %s}, "
            "{'type': 'relu', 'inputs': 'b'}]}}",
            faults[i].layer);
        rig_expect_refusal(spec, fields, key_path("model.layers[2]%s", faults[i].param).text,
                           faults[i].words);
    }
}

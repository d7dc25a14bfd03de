/* Splitting a graph at its frozen part, and caching that part's outputs. The references are the
 * same model without a cache, for the bits, and the model that is not split, for the values. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <traind/traind.h>

#include "base/abandon.h"
#include "engine/network/frozen_cache.h"
#include "rig.h"

TestSuite(frozen_cache, .timeout = 120, .init = scratch_enter, .fini = scratch_leave);

enum {
    EXAMPLES = 13,
    CLASSES = 5,
};

/* A parameter is frozen if its name starts with "f". */
#define DENSE(name, units) "{'type': 'dense', 'name': '" name "', 'units': " #units "}"
#define CONV(name, filters)                                                                        \
    "{'type': 'conv2d', 'name': '" name "', 'kernel': 3, 'filters': " #filters "}"
#define TOKENS "{'type': 'embedding', 'name': 'f', 'vocabulary': 5, 'width': 24, 'deviation': 1"
#define BLOCK(name, key)                                                                           \
    "{'type': 'transformer_block', 'name': '" name "', 'heads': 2, '" key "': true}"
#define MEAN "{'type': 'sequence_mean', 'mask_padding': true}"
#define RELU "{'type': 'relu'}"
#define HEAD DENSE("head", 5)

static const struct frozen_case {
    const char *layers;
    struct shape inputs;
    size_t width; /* that is kept for an example */
    enum {
        NUMBERS,
        IDS,
        LABELLED_IDS
    } data;
} cases[] = {
    {DENSE("f1", 600) "," RELU "," DENSE("f2", 70) "," RELU "," HEAD, {1, {61}}, 70},
    {DENSE("f1", 150) "," DENSE("f2", 3) "," HEAD, {1, {33}}, 3},
    {CONV("f1", 17) "," CONV("f2", 19) "," RELU ", {'type': 'max_pool'}, {'type': 'flatten'}," HEAD,
     {3, {6, 8, 3}},
     3 * 4 * 19},
    {CONV("f1", 130) ", {'type': 'batch_norm', 'name': 'f2'}," CONV("f3", 70) "," CONV(
         "top", 3) ", {'type': 'global_avg_pool'}," HEAD,
     {3, {2, 2, 67}},
     2 * 2 * 70},
    /* Two outputs, beside inputs that both programs read. */
    {"{'type': 'tanh', 'name': 'x'}," DENSE("f1", 20) "," DENSE("f2", 300) "," DENSE(
         "f3", 9) ", {'type': 'dropout', 'rate': 0.5, 'name': 'drop'},"
                  " {'type': 'dense', 'name': 'side', 'units': 4, 'inputs': ['f1']},"
                  " {'type': 'concat', 'inputs': ['drop', 'side', 'x']}," HEAD,
     {1, {40}},
     20 + 9},
    {TOKENS "}," BLOCK("f1", "mask_padding") "," MEAN "," HEAD, {1, {7}}, 24, IDS},
    {TOKENS "}," BLOCK("f1", "mask_padding") "," BLOCK("top", "mask_padding") "," MEAN "," HEAD,
     {1, {7}},
     7 * 24,
     IDS},
    {TOKENS
     "}," BLOCK("f1", "causal") ", {'type': 'layer_norm'}, {'type': 'unembedding', 'tied': 'f'}",
     {1, {7}},
     7 * 24,
     LABELLED_IDS},
};

static const struct frozen_case unsplit_cases[] = {
    {DENSE("one", 300) "," DENSE("two", 9) "," HEAD, {1, {61}}},
    {DENSE("trained", 61) "," DENSE("f1", 300) "," DENSE("f2", 9) "," HEAD, {1, {61}}},
    {"{'type': 'dropout', 'rate': 0.1}," DENSE("f1", 300) "," DENSE("f2", 9) "," HEAD, {1, {61}}},
    {TOKENS ", 'unknown_rate': 0.1}," BLOCK("f1", "mask_padding") "," MEAN "," HEAD,
     {1, {7}},
     0,
     IDS},
    /* The part is too small beside the rest. */
    {DENSE("f1", 2) "," DENSE("wide", 900) "," HEAD, {1, {200}}},
};

/* A model on a set of examples, of which a batch takes any in any order. */
struct trial {
    struct rig rig;
    struct frozen_cache cache;
    float *inputs, *labels;
    const size_t *examples;
    atomic_size_t input_reads;
};

static void trial_init(struct trial *trial, const struct frozen_case *c,
                       struct rig_options options) {
    const bool tokens = c->data == LABELLED_IDS;
    options.inputs = c->inputs;
    options.labels = tokens ? c->inputs : (struct shape){0};
    options.ids = c->data == NUMBERS ? 0 : CLASSES;
    options.rows = EXAMPLES;
    *trial = (struct trial){0};
    rig_init(&trial->rig,
             parse_json("{'model': {'layers': [%s]}, 'loss': 'softmax_cross_entropy'}", c->layers),
             &options);
    const struct param_list *params = &trial->rig.graph->params;
    for (size_t i = 0; i < params->count; i++)
        if (params->items[i]->name[0] == 'f')
            params->items[i]->role = PARAM_FROZEN;
    rig_start(&trial->rig, &options);

    const size_t size = shape_size(&c->inputs);
    trial->inputs = random_floats(EXAMPLES * size, options.ids, 1);
    trial->labels = random_floats(EXAMPLES * size, CLASSES, 2);
    for (size_t i = 0; options.ids && i < EXAMPLES * size; i++) {
        const bool padding = i % size >= 3 * (i / size) % (size + 1);
        trial->inputs[i] = padding ? NO_ID : trial->inputs[i];
        trial->labels[i] = tokens && (padding || i % 3 == 0) ? NO_ID : trial->labels[i];
    }
    struct error error;
    frozen_cache_plan(&trial->cache, trial->rig.model, EXAMPLES);
    cr_assert(frozen_cache_start(&trial->cache, &error));
}

static void trial_done(struct trial *trial) {
    frozen_cache_done(&trial->cache);
    rig_done(&trial->rig);
    free(trial->inputs);
    free(trial->labels);
}

static void read_examples(void *context, size_t field, size_t first_row, size_t rows,
                          struct field_values out) {
    struct trial *trial = context;
    const size_t size = node_size(trial->rig.graph->nodes[field]);
    const float *values = field == FIELD_INPUTS ? trial->inputs : trial->labels;
    for (size_t i = 0; i < rows; i++)
        memcpy(out.numbers + i * size, values + trial->examples[first_row + i] * size,
               size * sizeof *values);
    trial->input_reads += field == FIELD_INPUTS ? rows : 0;
}

static void identify(void *context, size_t first_row, size_t rows, size_t *examples) {
    memcpy(examples, ((const struct trial *)context)->examples + first_row,
           rows * sizeof *examples);
}

static struct batch supplied_batch(struct trial *trial, const size_t *examples, size_t rows) {
    struct batch batch = rig_batch(&trial->rig);
    trial->examples = examples;
    batch.rows = rows;
    batch.feed = (struct feed){batch.feed.fields, read_examples, trial, .identify = identify};
    frozen_cache_supply(&trial->cache, trial->rig.model, &batch, trial->rig.team);
    return batch;
}

static const size_t shuffled[EXAMPLES] = {7, 2, 12, 0, 9, 4, 11, 1, 6, 10, 3, 8, 5};

/* The loss of all the examples, whose gradients are then in the rig. */
static double train(struct trial *trial) {
    const struct batch batch = supplied_batch(trial, shuffled, EXAMPLES);
    return result_mean_loss(model_train(trial->rig.model, &batch, trial->rig.team));
}

/* The largest difference between their gradients. */
static float distance(const struct trial *a, const struct trial *b) {
    const struct param_list *params = &a->rig.graph->params;
    float largest = 0;
    for (size_t i = 0; i < params->count; i++) {
        for (size_t j = 0; j < params->items[i]->size; j++) {
            const float difference = fabsf(a->rig.gradients[i][j] - b->rig.gradients[i][j]);
            largest = isnan(difference) ? INFINITY : fmaxf(largest, difference);
        }
    }
    return largest;
}

Test(frozen_cache, a_split_model_computes_what_a_whole_one_does) {
    for (const struct frozen_case *c = cases; c < cases + COUNT_OF(cases); c++) {
        for (enum way way = 0; way < WAY_COUNT; way++) {
            struct rig_options options = {.threads = 2, .kernels = kernels_best(), .way = way};
            struct trial whole, split;
            trial_init(&whole, c, options);
            options.may_split = true;
            trial_init(&split, c, options);
            cr_assert_eq(model_frozen_width(split.rig.model), c->width, "%s", c->layers);
            cr_expect_float_eq(train(&split), train(&whole), 1e-5, "%s", c->layers);
            cr_expect_leq(distance(&split, &whole), 1e-5, "%s", c->layers);
            trial_done(&whole);
            trial_done(&split);
        }
    }
}

Test(frozen_cache, what_changes_or_does_not_pay_is_not_split) {
    for (size_t i = 0; i < COUNT_OF(unsplit_cases); i++) {
        struct trial trial;
        trial_init(
            &trial, &unsplit_cases[i],
            (struct rig_options){.threads = 1, .kernels = kernels_best(), .may_split = true});
        cr_expect_eq(model_frozen_width(trial.rig.model), 0, "%s", unsplit_cases[i].layers);
        trial_done(&trial);
    }
}

/* The cache is filled from batches of other sizes, and has no room for the last examples. */
static void expect_same_bits(const struct frozen_case *c, struct rig_options options) {
    static const size_t one[] = {9}, two[] = {3, 1}, five[] = {12, 2, 2, 9, 6};
    struct trial bare, cached;
    options.threads = 1;
    trial_init(&bare, c, options);
    options.threads = 3;
    trial_init(&cached, c, options);
    frozen_cache_reserve(&cached.cache, EXAMPLES - 2);
    supplied_batch(&cached, one, COUNT_OF(one));
    supplied_batch(&cached, two, COUNT_OF(two));
    supplied_batch(&cached, five, COUNT_OF(five));
    cr_expect_eq(cached.cache.computed_rows, 1 + 2 + 3);

    const double loss = train(&bare);
    for (size_t epoch = 0; epoch < 2; epoch++)
        cr_expect(train(&cached) == loss && distance(&cached, &bare) == 0, "%s, way %d: %s",
                  options.kernels->name, options.way, c->layers);
    cr_expect_eq(cached.cache.computed_rows, 6 + (EXAMPLES - 5) + 2);
    trial_done(&bare);
    trial_done(&cached);
}

Test(frozen_cache, no_bit_depends_on_the_batch_that_an_example_came_in) {
    for (const struct frozen_case *c = cases; c < cases + COUNT_OF(cases); c++) {
        struct rig_options options = {.may_split = true};
        for (options.way = 0; options.way < WAY_COUNT; options.way++) {
            options.precision = PRECISION_FLOAT32;
            for (size_t i = 0; (options.kernels = kernels_at(i)) != &kernels_plain; i++)
                expect_same_bits(c, options);
            options.kernels = kernels_best();
            options.precision = PRECISION_MIXED_BFLOAT16;
            expect_same_bits(c, options);
        }
    }
}

static void start_cached_images(struct trial *trial) {
    trial_init(trial, &cases[2],
               (struct rig_options){.threads = 2, .kernels = kernels_best(), .may_split = true});
    frozen_cache_reserve(&trial->cache, EXAMPLES);
}

Test(frozen_cache, an_image_is_read_once_until_the_cache_is_cleared) {
    struct trial trial;
    start_cached_images(&trial);
    train(&trial);
    train(&trial);
    const struct batch batch = supplied_batch(&trial, shuffled, EXAMPLES);
    model_evaluate(trial.rig.model, &batch, trial.rig.team);
    cr_expect_eq(trial.input_reads, EXAMPLES);

    frozen_cache_clear(&trial.cache);
    train(&trial);
    cr_expect_eq(trial.input_reads, 2 * EXAMPLES);
    trial_done(&trial);
}

Test(frozen_cache, an_abandoned_batch_leaves_nothing_behind) {
    struct trial unbroken, broken;
    start_cached_images(&unbroken);
    start_cached_images(&broken);
    supplied_batch(&broken, shuffled, 4);

    static const atomic_bool stop = true;
    struct abandon_scope scope;
    abandon_scope_begin(&scope, &stop);
    scope.abandoned = true;
    supplied_batch(&broken, shuffled, EXAMPLES);
    cr_assert_not(abandon_scope_end(&scope));

    cr_expect_eq(train(&broken), train(&unbroken));
    cr_expect_eq(broken.input_reads, EXAMPLES);
    trial_done(&unbroken);
    trial_done(&broken);
}

static const char *build_probe(void *context, traind_layer *layer) {
    (void)context, (void)layer;
    return NULL;
}

static void probe_forward(void *calls, const traind_layer *layer, float *y, const float *x,
                          size_t rows) {
    (void)layer;
    memcpy(y, x, rows * CLASSES * sizeof *y);
    ++*(size_t *)calls;
}

static void probe_backward(void *calls, const traind_layer *layer, float *dx, const float *dy,
                           const float *x, size_t rows) {
    (void)x;
    probe_forward(calls, layer, dx, dy, rows);
}

Test(frozen_cache, a_layer_of_the_program_runs_in_every_step) {
    json_t *spec = parse_json(
        "{'model_dir': 'run', 'mode': 'train', 'trainer': {'train_steps': 9},"
        " 'data': {'batch_size': 8,"
        "          'train': {'format': 'synthetic', 'examples': 16, 'shape': [60], 'classes': 5}},"
        " 'model': {'layers': [%s, %s, {'type': 'probe'}, %s]},"
        " 'optimizer': {'type': 'adam', 'groups': [{'match': 'f.*', 'frozen': true}]}}",
        DENSE("f1", 100), DENSE("f2", 5), HEAD);
    char *text = json_dumps(spec, 0);
    size_t calls = 0;
    traind_task *task = traind_task_new();
    cr_assert_eq(
        traind_task_add_layer(task, "probe", build_probe, probe_forward, probe_backward, &calls),
        TRAIND_OK);
    cr_assert_eq(traind_task_load(task, text), TRAIND_OK);
    cr_assert_eq(traind_task_run(task, NULL), TRAIND_OK, "%s", traind_task_error(task));
    cr_expect_eq(calls, 9);
    traind_task_free(task);
    free(text);
    json_decref(spec);
}

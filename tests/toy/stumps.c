/* Gradient-boosted decision stumps: a short example of an engine, with no graph and no optimizer.
 * A spec chooses it with "model": {"stumps": {}}. engine/engine.h has the contract of each
 * operation. One thread at a time calls them.
 *
 * A stump compares one feature with a threshold, and gives one of its two leaves. The model's one
 * output is the sum of its stumps. Each step fits one more stump, by least squares, to the loss's
 * gradients over the whole training set, so the weights grow as it trains. The features are the
 * field `inputs`; a table's categories are not read. */
#include "stumps.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/abandon.h"
#include "base/json.h"
#include "base/schema.h"
#include "base/stop.h"
#include "base/text.h"

enum {
    INTERVALS = 16,    /* the candidate thresholds cut a feature's range into so many */
    WEIGHT_TENSORS = 3 /* features, thresholds and leaves */
};

struct example_arrays {
    size_t rows;
    float *inputs; /* [rows, width]; the others are [rows] */
    float *labels, *weights, *outputs, *losses, *gradients;
};

struct stump_candidate {
    double gain;
    float threshold, leaves[2];
};

struct stumps {
    struct engine engine;
    double shrinkage;
    size_t max_count;

    /* Set by `build`. */
    struct field fields[FIELD_COUNT];
    struct loss loss;
    size_t width; /* the features of an example */

    /* Set by `plan`. */
    size_t batch_rows, training_rows;

    /* The weights. Each array has room for `max_count` stumps, and `count` of them are in use. */
    size_t count;
    int32_t *features;
    float *thresholds;
    float (*leaves)[2]; /* for a value below the threshold, and for any other */

    /* The first step reads the training set, and later ones only add new stumps to its outputs.
     * This is a cache that follows from the data and the weights, so no checkpoint holds it. */
    struct example_arrays training;
    size_t stumps_in_outputs;

    struct example_arrays batch;        /* for `forward` */
    struct stump_candidate *candidates; /* the best of each feature */
    struct arena memory;                /* holds all the arrays */
};

static struct stumps *stumps_of(const struct engine *engine) {
    return OWNER_OF(engine, struct stumps, engine);
}

/* The spec */

static const struct key model_keys[] = {
    {"stumps", KEY_OBJECT, 0, "boosted decision stumps", .required = true},
    {0},
};

static const struct key stumps_keys[] = {
    {"shrinkage", KEY_NUMBER, offsetof(struct stumps, shrinkage), "the factor of each new stump",
     .fallback = "0.1", .max = 1e30, .positive = true},
    {"max_count", KEY_SIZE, offsetof(struct stumps, max_count), "the most stumps in the model",
     .fallback = "1000", .min = 1, .max = 1e8},
    {0},
};

static json_t *schema(const char *name) {
    if (strcmp(name, "Model") != 0)
        return NULL;
    json_t *model = SCHEMA_OBJECT(model_keys);
    schema_refine(model, "stumps", SCHEMA_OBJECT(stumps_keys));
    return model;
}

static bool read_model(struct stumps *stumps, json_t *model, const char *path,
                       struct error *error) {
    json_t *settings = NULL;
    return keys_read(model, path, &(struct key_set){model_keys, &settings}, 1, error) &&
           keys_read(settings, key_path("%s.stumps", path).text,
                     &(struct key_set){stumps_keys, stumps}, 1, error);
}

static void destroy(struct engine *engine) {
    struct stumps *stumps = stumps_of(engine);
    arena_done(&stumps->memory);
    free(stumps);
}

static struct engine *create(const struct engine_spec *spec, struct error *error) {
    struct stumps *stumps = memory_new(1, sizeof *stumps);
    stumps->engine.type = spec->type;
    if (!spec->model || read_model(stumps, spec->model, spec->model_path.text, error))
        return &stumps->engine;
    destroy(&stumps->engine);
    return NULL;
}

/* Planning and memory */

static bool build(struct engine *engine, const struct engine_problem *problem,
                  struct error *error) {
    struct stumps *stumps = stumps_of(engine);
    memcpy(stumps->fields, problem->fields, sizeof stumps->fields);
    stumps->loss = *problem->loss;
    stumps->width = shape_size(&stumps->fields[FIELD_INPUTS].shape);
    engine->fields = stumps->fields;
    engine->loss = &stumps->loss;
    engine->output_shape = (struct shape){1, {1}};

    const struct shape *labels = &stumps->fields[FIELD_LABELS].shape;
    if (stumps->width == 0)
        return fail_key(error, "", "data", "has no numeric inputs, and stumps need one");
    if (stumps->loss.type->kind == OUTPUT_CLASSES || shape_size(labels) != 1)
        return fail_key(error, "", "loss", "must compare the one output of stumps with one label");
    return loss_build(&stumps->loss, &engine->output_shape, "model", labels, error);
}

/* Reserves an array in the arena, and returns its address, or NULL before `start`. */
static void *place(const struct stumps *stumps, size_t *used, size_t count, size_t size) {
    const size_t offset = arena_reserve(used, size_mul(count, size));
    return stumps->memory.base ? stumps->memory.base + offset : NULL;
}

static struct example_arrays place_examples(const struct stumps *stumps, size_t *used,
                                            size_t rows) {
    struct example_arrays examples = {0};
    examples.inputs = place(stumps, used, size_mul(rows, stumps->width), sizeof(float));
    examples.labels = place(stumps, used, rows, sizeof(float));
    examples.weights = place(stumps, used, rows, sizeof(float));
    examples.outputs = place(stumps, used, rows, sizeof(float));
    examples.losses = place(stumps, used, rows, sizeof(float));
    examples.gradients = place(stumps, used, rows, sizeof(float));
    return examples;
}

/* Returns the arena's size. `plan` and `start` both call it, so they cannot disagree. */
static size_t place_arrays(struct stumps *stumps) {
    size_t used = 0;
    stumps->features = place(stumps, &used, stumps->max_count, sizeof *stumps->features);
    stumps->thresholds = place(stumps, &used, stumps->max_count, sizeof *stumps->thresholds);
    stumps->leaves = place(stumps, &used, stumps->max_count, sizeof *stumps->leaves);
    stumps->training = place_examples(stumps, &used, stumps->training_rows);
    stumps->batch = place_examples(stumps, &used, stumps->batch_rows);
    stumps->candidates = place(stumps, &used, stumps->width, sizeof *stumps->candidates);
    return used;
}

static bool check_room(const struct stumps *stumps, uint64_t more, struct error *error) {
    return more <= stumps->max_count - stumps->count ||
           fail_key(error, "model.stumps", "max_count", "is %zu, but the run needs more stumps",
                    stumps->max_count);
}

static bool check_training(const struct stumps *stumps, const struct engine_plan *plan,
                           struct error *error) {
    if (plan->partition.workers > 1)
        return fail_key(error, "", "workers", "must be 1 for stumps");
    if (plan->partition.passes > 1)
        return fail_key(error, "trainer", "micro_batches", "must be 1 for stumps");
    return check_room(stumps, plan->timebase.total_steps, error);
}

static bool plan(struct engine *engine, const struct engine_plan *plan, struct error *error) {
    struct stumps *stumps = stumps_of(engine);
    const bool trains = plan->purpose == ENGINE_TRAINS;
    if (plan->precision != PRECISION_FLOAT32)
        return fail_key(error, "trainer", "precision", "must be \"float32\" for stumps");
    if (trains && !check_training(stumps, plan, error))
        return false;
    stumps->batch_rows = plan->rows;
    stumps->training_rows = trains ? plan->step_rows : 0;
    const size_t stump_bytes =
        sizeof *stumps->features + sizeof *stumps->thresholds + sizeof *stumps->leaves;
    engine->needs = (struct engine_needs){
        .memory_bytes = place_arrays(stumps),
        .growth_bytes = stumps->max_count * stump_bytes + WEIGHT_TENSORS * CACHE_LINE,
        .useful_threads = trains ? size_min(stumps->width, plan->threads) : 1,
    };
    return true;
}

static bool start(struct engine *engine, struct error *error) {
    struct stumps *stumps = stumps_of(engine);
    if (!arena_init(&stumps->memory, engine->needs.memory_bytes, "the stumps", error))
        return false;
    place_arrays(stumps);
    return true;
}

static bool initialise(struct engine *engine, uint64_t seed, struct team *team,
                       struct error *error) {
    (void)seed, (void)team, (void)error;
    struct stumps *stumps = stumps_of(engine);
    stumps->count = stumps->stumps_in_outputs = 0;
    return true;
}

/* The forward pass */

/* Reads the feed's first rows into the rows `to` of `examples`. */
static void read_examples(const struct stumps *stumps, struct example_arrays *examples,
                          const struct feed *feed, struct slice to) {
    feed_read_numbers(feed, FIELD_INPUTS, 0, to.count, examples->inputs + to.first * stumps->width);
    feed_read_numbers(feed, FIELD_LABELS, 0, to.count, examples->labels + to.first);
    examples->rows = to.first + to.count;
}

/* Computes the outputs, losses and gradients. The outputs hold the stumps before `first` already.
 */
static struct batch_result score(const struct stumps *stumps, struct example_arrays *examples,
                                 size_t first) {
    if (first == 0)
        memset(examples->outputs, 0, examples->rows * sizeof(float));
    for (size_t i = first; i < stumps->count && !abandon_is_due(); i++) {
        const float *column = examples->inputs + stumps->features[i];
        for (size_t row = 0; row < examples->rows; row++)
            examples->outputs[row] +=
                stumps->leaves[i][column[row * stumps->width] >= stumps->thresholds[i]];
    }
    for (size_t row = 0; row < examples->rows; row++)
        examples->losses[row] =
            stumps->loss.type->compute(&examples->gradients[row], &examples->outputs[row],
                                       &examples->labels[row], &stumps->loss, kernels_best());
    return (struct batch_result){
        .rows = examples->rows,
        .inputs = examples->inputs,
        .labels = examples->labels,
        .outputs = examples->outputs,
        .losses = examples->losses,
        .abandoned = abandon_has_begun(),
    };
}

static bool forward(struct engine *engine, struct batch_result *result, struct feed feed,
                    size_t rows, struct team *team, struct error *error) {
    (void)team, (void)error;
    struct stumps *stumps = stumps_of(engine);
    read_examples(stumps, &stumps->batch, &feed, (struct slice){0, rows});
    *result = score(stumps, &stumps->batch, 0);
    return true;
}

/* The training step */

static void read_training_set(struct stumps *stumps, const struct engine_step *step) {
    (void)step->draw(step->context);
    for (size_t first = 0; first < step->rows; first += stumps->batch_rows) {
        const struct slice slice = {first, size_min(step->rows - first, stumps->batch_rows)};
        const struct step_rows rows = step->select(step->context, slice);
        read_examples(stumps, &stumps->training, &rows.feed, slice);
        for (size_t i = 0; i < slice.count; i++)
            stumps->training.weights[first + i] = rows.weights ? rows.weights[i] : 1;
    }
}

/* Each leaf steps against the mean gradient of its rows. The gain is the fall in the squared error
 * of that fit. */
static struct stump_candidate fit_leaves(const struct stumps *stumps, const float *column,
                                         float threshold) {
    const struct example_arrays *training = &stumps->training;
    double gradients[2] = {0}, weights[2] = {0};
    for (size_t row = 0; row < training->rows; row++) {
        const bool side = column[row * stumps->width] >= threshold;
        gradients[side] += (double)training->weights[row] * training->gradients[row];
        weights[side] += training->weights[row];
    }
    struct stump_candidate candidate = {.threshold = threshold};
    for (size_t side = 0; side < 2; side++) {
        const double mean = weights[side] > 0 ? gradients[side] / weights[side] : 0;
        candidate.gain += mean * gradients[side];
        candidate.leaves[side] = (float)(-stumps->shrinkage * mean);
    }
    return candidate;
}

/* A tile is one feature. It sums in the order of the rows and writes only its own candidate, so the
 * bits do not depend on the number of threads. */
static void search_feature(void *context, size_t feature, size_t thread) {
    (void)thread;
    const struct stumps *stumps = context;
    const float *column = stumps->training.inputs + feature;
    double low = INFINITY, high = -INFINITY;
    for (size_t row = 0; row < stumps->training.rows; row++) {
        low = fmin(low, column[row * stumps->width]);
        high = fmax(high, column[row * stumps->width]);
    }
    for (int i = 1; i < INTERVALS && !abandon_is_due(); i++) {
        const float threshold = (float)(low + (high - low) * i / INTERVALS);
        const struct stump_candidate candidate = fit_leaves(stumps, column, threshold);
        if (i == 1 || candidate.gain > stumps->candidates[feature].gain)
            stumps->candidates[feature] = candidate;
    }
}

static void append_best_candidate(struct stumps *stumps) {
    size_t best = 0;
    for (size_t feature = 1; feature < stumps->width; feature++)
        if (stumps->candidates[feature].gain > stumps->candidates[best].gain)
            best = feature;
    stumps->features[stumps->count] = (int32_t)best;
    stumps->thresholds[stumps->count] = stumps->candidates[best].threshold;
    memcpy(stumps->leaves[stumps->count], stumps->candidates[best].leaves, sizeof *stumps->leaves);
    stumps->count++;
}

/* The weights and the tally change only once the step can no longer be abandoned. */
static bool train_step(struct engine *engine, const struct engine_step *step, bool *changed_early,
                       struct error *error) {
    struct stumps *stumps = stumps_of(engine);
    *changed_early = false;
    /* The plan could not count the stumps of a warm start or of an earlier stage. */
    if (!check_room(stumps, 1, error))
        return false;
    if (stumps->training.rows == 0)
        read_training_set(stumps, step);

    struct abandon_scope scope;
    abandon_scope_begin(&scope, step->stop);
    struct batch_result result = score(stumps, &stumps->training, stumps->stumps_in_outputs);
    team_run(step->team, stumps->width, search_feature, stumps);
    result.abandoned = !abandon_scope_end(&scope);
    stumps->stumps_in_outputs = result.abandoned ? 0 : stumps->count;
    if (!tally_add(step->tally, &result))
        return fail_stopped(error);
    append_best_candidate(stumps);
    return true;
}

/* The state. It is in host memory, so the handle of a tensor is the address of its values. */

static void list_state(const struct engine *engine, enum state_part part,
                       struct tensor_list *list) {
    if (part != STATE_WEIGHTS)
        return;
    const struct stumps *stumps = stumps_of(engine);
    const struct shape each = {1, {stumps->count}}, pairs = {2, {stumps->count, 2}};
    tensor_list_add(list, text_new("features"), DTYPE_I32, each, stumps->features);
    tensor_list_add(list, text_new("thresholds"), DTYPE_F32, each, stumps->thresholds);
    tensor_list_add(list, text_new("leaves"), DTYPE_F32, pairs, stumps->leaves);
}

/* The tensors share one length. If a file's differ, the caller finds that they do not fit. */
static void resize_tensor(struct engine *engine, const struct tensor *tensor,
                          const struct shape *shape) {
    struct stumps *stumps = stumps_of(engine);
    if (shape->rank == tensor->shape.rank && shape->dims[0] <= stumps->max_count)
        stumps->count = shape->dims[0];
}

static bool get_tensor(const struct engine *engine, const struct tensor *tensor,
                       size_t offset_bytes, size_t size_bytes, void *out, struct error *error) {
    (void)engine, (void)error;
    memcpy(out, (const char *)tensor->data + offset_bytes, size_bytes);
    return true;
}

/* The features index an example, so a file's are checked. */
static bool set_tensor(struct engine *engine, const struct tensor *tensor,
                       const struct tensor_writer *writer, struct error *error) {
    struct stumps *stumps = stumps_of(engine);
    stumps->stumps_in_outputs = 0;
    if (!writer->write(writer->context, tensor->data, error))
        return false;
    for (size_t i = 0; tensor->data == stumps->features && i < stumps->count; i++)
        if (stumps->features[i] < 0 || (size_t)stumps->features[i] >= stumps->width)
            return fail(error, ERROR_BAD_DATA, "stump %zu reads feature %d, but the data has %zu",
                        i, stumps->features[i], stumps->width);
    return true;
}

/* The row of the table of engines */

static json_t *describe(const struct engine *engine) {
    const size_t parameters = 3 * stumps_of(engine)->max_count; /* a threshold and two leaves */
    return json_pack("{s:o, s:[]}", "parameters", json_size(parameters), "layers");
}

static struct engine_numerics numerics(const struct engine *engine) {
    (void)engine;
    return (struct engine_numerics){.kernels = "scalar", .library = ""};
}

const struct engine_type stumps_engine = {
    .model_key = "stumps",
    .divergence_hint = "try a lower model.stumps.shrinkage",
    .steps_over_whole_set = true,
    .schema = schema,
    .create = create,
    .destroy = destroy,
    .build = build,
    .plan = plan,
    .start = start,
    .initialise = initialise,
    .train_step = train_step,
    .forward = forward,
    .list_state = list_state,
    .get_tensor = get_tensor,
    .set_tensor = set_tensor,
    .describe = describe,
    .numerics = numerics,
    .resize_tensor = resize_tensor,
};

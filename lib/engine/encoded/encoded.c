/* An engine that is an encoder and another engine in a row. The first step encodes the whole
 * training set. That follows from the data and the frozen weights, so no checkpoint holds it. */
#include "engine/encoded/encoded.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/schema.h"
#include "base/stop.h"
#include "base/text.h"
#include "engine/encoded/encoded_feed.h"
#include "engine/mounts.h"
#include "engine/network/network.h"
#include "onnx/builder.h"

#define ENCODER_PREFIX "encoder/"

struct encoded_model {
    struct engine engine;
    struct engine_type type;
    json_t *model_json; /* without the keys of the encoder */
    struct engine *encoder, *model;
    struct mounts mounts;

    /* Set by `build`. */
    struct loss no_loss;
    struct field encoder_fields[FIELD_COUNT], model_fields[FIELD_COUNT];
    struct number_column *numbers;
    size_t width; /* of the encoder's output */

    /* Set by `plan` and `start`. */
    size_t batch_rows, training_rows;
    float *batch, *training; /* embeddings */
    struct arena memory;
    struct embedding_cache cache;

    bool has_encoded_training_set;
    const struct engine_step *step; /* in hand */
    struct encoded_feed feed;
};

static struct encoded_model *encoded_of(const struct engine *engine) {
    return OWNER_OF(engine, struct encoded_model, engine);
}

struct encoded_sections {
    const char *pretrained;
    json_t *encoder;
};

const struct key encoded_keys[] = {
    {"pretrained", KEY_TEXT, offsetof(struct encoded_sections, pretrained),
     "a text encoder in Hugging Face's layout, whose frozen output the model reads", .max = 4096},
    {"encoder", KEY_OBJECT, offsetof(struct encoded_sections, encoder),
     "the layers of that encoder, which follow from it"},
    {0},
};

void encoded_add_schema(json_t *model) {
    for (const struct key *key = encoded_keys; key->name; key++)
        schema_add(model, key->name, key->help,
                   key->type == KEY_OBJECT ? schema_ref("Model") : schema_value(key));
}

static void destroy(struct engine *engine) {
    struct encoded_model *encoded = encoded_of(engine);
    arena_done(&encoded->cache.memory);
    arena_done(&encoded->memory);
    mounts_done(&encoded->mounts);
    engine_free(encoded->model);
    engine_free(encoded->encoder);
    json_decref(encoded->model_json);
    free(encoded->numbers);
    free(encoded);
}

/* Building */

/* NOLINTNEXTLINE(readability-non-const-parameter) */
static float compute_nothing(float *gradient, const float *outputs, const float *labels,
                             const struct loss *loss, const struct kernels *kernels) {
    (void)gradient, (void)outputs, (void)labels, (void)loss, (void)kernels;
    return 0;
}

static const struct loss_type no_loss_type = {"none", OUTPUT_VALUES, NULL, compute_nothing,
                                              .any_labels = true};

static bool build_encoder(struct encoded_model *encoded, const struct field *fields,
                          struct error *error) {
    struct engine *encoder = encoded->encoder;
    memcpy(encoded->encoder_fields, fields, sizeof encoded->encoder_fields);
    encoded->encoder_fields[FIELD_LABELS].spread = 0; /* or its outputs would be rescaled */
    encoded->no_loss = (struct loss){&no_loss_type};
    const struct engine_problem problem = {encoded->encoder_fields, &encoded->no_loss};
    if (!encoder->type->build(encoder, &problem, error))
        return false;
    encoded->width = shape_size(&encoder->output_shape);
    return encoder->output_shape.rank == 1 ||
           fail_key(error, "model", "encoder", "must give one vector for each example");
}

static void describe_model_fields(struct encoded_model *encoded, const struct field *fields) {
    struct field *inputs = &encoded->model_fields[FIELD_INPUTS];
    const size_t given = fields[FIELD_NUMBERS].number_count;
    fields_clear_optional(encoded->model_fields);
    encoded->model_fields[FIELD_LABELS] = fields[FIELD_LABELS];
    encoded->model_fields[FIELD_CATEGORIES] = fields[FIELD_CATEGORIES];
    *inputs = encoded_inputs(fields, encoded->width);
    inputs->number_count = given + encoded->width;
    inputs->numbers = encoded->numbers = memory_new(inputs->number_count, sizeof *encoded->numbers);
    for (size_t i = 0; i < given; i++)
        encoded->numbers[i] = fields[FIELD_NUMBERS].numbers[i];
    for (size_t i = 0; i < encoded->width; i++)
        encoded->numbers[given + i].index = shape_size(&fields[FIELD_NUMBERS].shape) + i;
}

static bool build(struct engine *engine, const struct engine_problem *problem,
                  struct error *error) {
    struct encoded_model *encoded = encoded_of(engine);
    struct engine *model = encoded->model;
    if (!build_encoder(encoded, problem->fields, error))
        return false;
    describe_model_fields(encoded, problem->fields);
    if (!model->type->build(model, &(struct engine_problem){encoded->model_fields, problem->loss},
                            error))
        return false;
    mounts_add(&encoded->mounts,
               (struct mount){STATE_WEIGHTS, key_path(ENCODER_PREFIX), encoded->encoder});
    for (enum state_part part = STATE_WEIGHTS; part <= STATE_AUXILIARY; part++)
        mounts_add(&encoded->mounts, (struct mount){part, .engine = model, .inner_part = part});
    engine->fields = problem->fields;
    engine->loss = model->loss;
    engine->output_shape = model->output_shape;
    engine->input_ids = encoded->encoder->input_ids;
    engine->input_ids_path = encoded->encoder->input_ids_path;
    return true;
}

/* Planning and memory */

static size_t place_embeddings(struct encoded_model *encoded) {
    struct arena_layout layout = {encoded->memory.base};
    encoded->batch = arena_place(&layout, encoded->batch_rows, encoded->width * sizeof(float));
    encoded->training =
        arena_place(&layout, encoded->training_rows, encoded->width * sizeof(float));
    return layout.used_bytes;
}

static bool plan(struct engine *engine, const struct engine_plan *plan, struct error *error) {
    struct encoded_model *encoded = encoded_of(engine);
    struct engine *encoder = encoded->encoder, *model = encoded->model;
    const struct engine_plan frozen = {
        .purpose = plan->purpose == ENGINE_PREDICTS ? ENGINE_PREDICTS : ENGINE_EVALUATES,
        .rows = size_min(plan->purpose == ENGINE_TRAINS ? SIZE_MAX : plan->rows, ENCODED_ROWS),
        .threads = plan->threads,
        .precision = plan->precision,
    };
    if (plan->keep_inputs)
        return fail_key(error, "", "metrics", "one reads the inputs, which an encoder hides");
    if (!encoder->type->plan(encoder, &frozen, error) || !model->type->plan(model, plan, error))
        return false;
    encoded->batch_rows = plan->rows;
    encoded->training_rows = plan->purpose == ENGINE_TRAINS ? plan->step_rows : 0;
    struct engine_needs *needs = &engine->needs;
    *needs = model->needs;
    needs->memory_bytes = size_add(size_add(needs->memory_bytes, encoder->needs.memory_bytes),
                                   place_embeddings(encoded));
    needs->useful_threads = size_max(needs->useful_threads, encoder->needs.useful_threads);
    needs->cache_bytes_per_example += sizeof(bool) + encoded->width * sizeof(float);
    return true;
}

static bool start(struct engine *engine, struct error *error) {
    struct encoded_model *encoded = encoded_of(engine);
    if (!arena_init(&encoded->memory, place_embeddings(encoded), "the encoder's outputs", error))
        return false;
    place_embeddings(encoded);
    return encoded->encoder->type->start(encoded->encoder, error) &&
           encoded->model->type->start(encoded->model, error);
}

static void start_cache(struct engine *engine, size_t examples) {
    struct encoded_model *encoded = encoded_of(engine);
    struct embedding_cache *cache = &encoded->cache;
    struct error ignored;
    if (encoded->model->needs.cache_bytes_per_example)
        encoded->model->type->start_cache(encoded->model, examples);
    if (!arena_init(&cache->memory, examples * (sizeof(bool) + encoded->width * sizeof(float)),
                    "the encoder's outputs", &ignored))
        return;
    cache->examples = examples;
    cache->values = (float *)cache->memory.base;
    cache->has = (bool *)(cache->values + examples * encoded->width);
}

static bool initialise(struct engine *engine, uint64_t seed, struct team *team,
                       struct error *error) {
    const struct encoded_model *encoded = encoded_of(engine);
    return encoded->encoder->type->initialise(encoded->encoder, seed, team, error) &&
           encoded->model->type->initialise(encoded->model, seed, team, error);
}

/* The passes */

static size_t draw(void *context) {
    const struct engine_step *step = ((const struct encoded_model *)context)->step;
    return step->draw(step->context);
}

static struct step_rows select_rows(void *context, struct slice slice) {
    struct encoded_model *encoded = context;
    const struct step_rows rows = encoded->step->select(encoded->step->context, slice);
    encoded->feed =
        (struct encoded_feed){encoded->model_fields, rows.feed,
                              encoded->training + slice.first * encoded->width, encoded->width};
    return (struct step_rows){encoded_feed_of(&encoded->feed), rows.weights};
}

static size_t fold_of(void *context, size_t row) {
    const struct engine_step *step = ((const struct encoded_model *)context)->step;
    return step->fold_of(step->context, row);
}

static bool encode_training_set(struct encoded_model *encoded, const struct engine_step *step,
                                struct error *error) {
    (void)step->draw(step->context);
    const struct step_rows all = step->select(step->context, (struct slice){0, step->rows});
    struct abandon_scope scope;
    abandon_scope_begin(&scope, step->stop);
    const bool ok = encode_rows(encoded->training, encoded->encoder, NULL, &all.feed, step->rows,
                                step->team, error);
    return encoded->has_encoded_training_set = check_scope_end(&scope, error) && ok;
}

static bool train_step(struct engine *engine, const struct engine_step *step, bool *changed_early,
                       struct error *error) {
    struct encoded_model *encoded = encoded_of(engine);
    *changed_early = false;
    if (!encoded->has_encoded_training_set && !encode_training_set(encoded, step, error))
        return false;
    struct engine_step inner = *step;
    inner.draw = draw;
    inner.select = select_rows;
    inner.fold_of = fold_of;
    inner.context = encoded;
    encoded->step = step;
    return encoded->model->type->train_step(encoded->model, &inner, changed_early, error);
}

static bool forward(struct engine *engine, struct batch_result *result, struct feed feed,
                    size_t rows, struct team *team, struct error *error) {
    struct encoded_model *encoded = encoded_of(engine);
    if (!encode_rows(encoded->batch, encoded->encoder, &encoded->cache, &feed, rows, team, error))
        return false;
    if (abandon_has_begun()) {
        *result = (struct batch_result){.abandoned = true};
        return true;
    }
    struct encoded_feed own = {encoded->model_fields, feed, encoded->batch, encoded->width};
    return encoded->model->type->forward(encoded->model, result, encoded_feed_of(&own), rows, team,
                                         error);
}

static const char *write_onnx(const struct engine *engine, struct onnx_builder *builder,
                              const char *const *fields, const struct safetensors *weights,
                              struct error *error) {
    const struct encoded_model *encoded = encoded_of(engine);
    builder->weight_prefix = ENCODER_PREFIX;
    const char *inputs = engine_write_onnx(encoded->encoder, builder, fields, weights, error);
    builder->weight_prefix = "";
    if (!inputs)
        return NULL;
    if (fields[FIELD_NUMBERS])
        inputs = onnx_concat(builder, ONNX_LIST(const char *, fields[FIELD_NUMBERS], inputs));
    const char *const own[FIELD_COUNT] = {
        [FIELD_INPUTS] = inputs, [FIELD_CATEGORIES] = fields[FIELD_CATEGORIES]};
    return engine_write_onnx(encoded->model, builder, own, weights, error);
}

/* The state */

static bool set_tensor(struct engine *engine, const struct tensor *tensor,
                       const struct tensor_writer *writer, struct error *error) {
    struct encoded_model *encoded = encoded_of(engine);
    if (mounts_of(engine, tensor)->engine == encoded->encoder) {
        encoded->has_encoded_training_set = false;
        if (encoded->cache.examples)
            memset(encoded->cache.has, 0, encoded->cache.examples * sizeof(bool));
    }
    return mounts_set(engine, tensor, writer, error);
}

static struct weight_role weight_role(const struct engine *engine, const char *name) {
    (void)engine;
    return (struct weight_role){.is_frozen = text_after(name, ENCODER_PREFIX) != NULL};
}

/* Reporting */

static json_t *describe(const struct engine *engine) {
    const struct encoded_model *encoded = encoded_of(engine);
    json_t *description = encoded->encoder->type->describe(encoded->encoder);
    const size_t parameters = size_add(engine_count_parameters(encoded->encoder),
                                       engine_count_parameters(encoded->model));
    json_object_set_new(description, "parameters", json_size(parameters));
    return description;
}

static struct engine_numerics numerics(const struct engine *engine) {
    return encoded_of(engine)->encoder->type->numerics(encoded_of(engine)->encoder);
}

static bool is_finished(const struct engine *engine) {
    const struct engine *model = encoded_of(engine)->model;
    return model->type->is_finished && model->type->is_finished(model);
}

static struct ensemble_member member(const struct engine *engine, size_t index) {
    return encoded_of(engine)->model->type->member(encoded_of(engine)->model, index);
}

static const struct engine_type encoded_type = {
    .steps_over_whole_set = true,
    .destroy = destroy,
    .build = build,
    .plan = plan,
    .start = start,
    .initialise = initialise,
    .train_step = train_step,
    .forward = forward,
    .list_state = mounts_list,
    .get_tensor = mounts_get,
    .set_tensor = set_tensor,
    .describe = describe,
    .numerics = numerics,
    .resize_tensor = mounts_resize,
    .start_cache = start_cache,
    .is_finished = is_finished,
    .member = member,
    .weight_role = weight_role,
    .write_onnx = write_onnx,
};

static bool read_parts(struct encoded_model *encoded, const struct engine_spec *spec,
                       struct error *error) {
    const char *path = spec->model_path.text;
    struct encoded_sections given = {0};
    encoded->model_json = json_copy(spec->model);
    for (const struct key *key = encoded_keys; key->name; key++) {
        if (!keys_read_one(spec->model, path, key, &given, error))
            return false;
        json_object_del(encoded->model_json, key->name);
    }
    if (!given.pretrained || !given.encoder)
        return fail_key(error, path, "encoder", "is written by traind, for a model.pretrained");
    const struct engine_spec encoder = {&network_engine, given.encoder,
                                        .model_path = key_path("%s.encoder", path),
                                        .extensions = spec->extensions};
    struct engine_spec model = *spec;
    model.model = encoded->model_json;
    if (!(encoded->encoder = network_engine.create(&encoder, error)) ||
        !(encoded->model = engine_new(&model, error)))
        return false;
    json_object_update(spec->model, encoded->model_json);
    return true;
}

struct engine *encoded_model_new(const struct engine_spec *spec, struct error *error) {
    struct encoded_model *encoded = memory_new(1, sizeof *encoded);
    if (!read_parts(encoded, spec, error)) {
        destroy(&encoded->engine);
        return NULL;
    }
    encoded->type = encoded_type;
    encoded->type.model_key = spec->type->model_key;
    encoded->type.divergence_hint = spec->type->divergence_hint;
    encoded->engine = (struct engine){
        .type = &encoded->type,
        .layer_count = encoded->encoder->layer_count + encoded->model->layer_count,
        .folds = encoded->model->folds,
        .member_count = encoded->model->member_count,
        .first_model = encoded->encoder,
        .mounts = &encoded->mounts,
    };
    return &encoded->engine;
}

/* The life of a model of trees, from its spec to its memory, and its row in the table of engines.
 */
#include "engine/trees/trees.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/schema.h"

enum {
    /* A round is worth another thread for each so many bytes of bins. */
    BINS_PER_THREAD = 1 << 15,
    FEATURES_MAX = 1 << 20,
};

static const struct key model_keys[] = {
    {"trees", KEY_OBJECT, 0, "gradient-boosted trees", .required = true},
    {0},
};

static json_t *schema(const char *name) {
    if (strcmp(name, "Model") != 0)
        return NULL;
    json_t *model = SCHEMA_OBJECT(model_keys);
    schema_refine(model, "trees", SCHEMA_OBJECT(tree_keys));
    return model;
}

static void destroy(struct engine *engine) {
    struct trees *trees = trees_of(engine);
    arena_done(&trees->cache.memory);
    arena_done(&trees->memory);
    tree_features_done(&trees->model.features);
    free(trees);
}

static bool read_model(struct trees *trees, const struct engine_spec *spec, struct error *error) {
    json_t *settings = NULL;
    trees->path = key_path("%s.trees", spec->model_path.text);
    return keys_read(spec->model, spec->model_path.text, &(struct key_set){model_keys, &settings},
                     1, error) &&
           tree_settings_read(&trees->model.settings, settings, trees->path.text, error);
}

static struct engine *create(const struct engine_spec *spec, struct error *error) {
    struct trees *trees = memory_new(1, sizeof *trees);
    trees->engine.type = spec->type;
    if (!spec->model || read_model(trees, spec, error))
        return &trees->engine;
    destroy(&trees->engine);
    return NULL;
}

static bool check_fields(const struct trees *trees, struct error *error) {
    const struct field *inputs = &trees->fields[FIELD_INPUTS];
    if (inputs->length != LENGTH_FIXED || inputs->ids) {
        error_set_key(error, trees->path.text, "", "cannot read sequences");
        return fail_hint(error, "for the text in a table, set data.text to \"ngrams\"");
    }
    if (shape_size(&inputs->shape) > FEATURES_MAX)
        return fail_key(error, trees->path.text, "", "reads at most %d inputs", FEATURES_MAX);
    return shape_size(&trees->fields[FIELD_LABELS].shape) == 1 ||
           fail_key(error, trees->path.text, "", "needs one label for each example");
}

static bool build(struct engine *engine, const struct engine_problem *problem,
                  struct error *error) {
    struct trees *trees = trees_of(engine);
    struct tree_model *model = &trees->model;
    const struct field *labels = &problem->fields[FIELD_LABELS];
    memcpy(trees->fields, problem->fields, sizeof trees->fields);
    trees->loss = *problem->loss;
    const bool has_classes = trees->loss.type->kind == OUTPUT_CLASSES;
    if (has_classes && !labels->classes)
        return fail_key(error, "", "loss", "is for classes, and trees know those only of a table");
    engine->fields = trees->fields;
    engine->loss = &trees->loss;
    engine->output_shape = (struct shape){1, {has_classes ? labels->classes : 1}};
    const bool is_scaled = labels->spread > 0 && trees->loss.type->kind == OUTPUT_VALUES;
    model->center = is_scaled ? labels->center : 0;
    model->spread = is_scaled ? labels->spread : 1;
    if (!check_fields(trees, error) ||
        !loss_build(&trees->loss, &engine->output_shape, trees->path.text, &labels->shape, error) ||
        !objective_init(&model->objective, &trees->loss, model->spread, error))
        return false;
    tree_features_init(&model->features, trees->fields, trees->loss.outputs,
                       model->settings.one_hot);
    forest_init(&model->forest, &model->settings, trees->loss.outputs);
    return model->features.count > 0 || fail_key(error, "", "data", "has no inputs");
}

static void place_weights(struct tree_model *model, struct arena_layout *layout) {
    forest_place(&model->forest, layout);
    model->statistics = arena_place(layout, model->features.table_rows,
                                    model->features.statistic_width * sizeof(float));
}

static size_t place_all(struct trees *trees) {
    const struct engine_plan *plan = &trees->plan;
    struct arena_layout layout = {trees->memory.base};
    place_weights(&trees->model, &layout);
    trees->blocks = feature_blocks_place(&trees->model.features, plan->threads, &layout);
    trees->batch = result_arrays_place(&trees->loss, plan->rows, &layout);
    if (plan->purpose == ENGINE_TRAINS)
        booster_place(&trees->booster, &trees->model, plan->step_rows, plan->threads, &layout);
    return layout.used_bytes;
}

static bool check_training(const struct trees *trees, const struct engine_plan *plan,
                           struct error *error) {
    if (plan->step_rows > BOOSTER_ROWS_MAX)
        return fail_key(error, "data", "train", "has %zu rows, and trees train on at most %d",
                        plan->step_rows, BOOSTER_ROWS_MAX);
    if (plan->timebase.total_steps > trees->model.settings.rounds)
        return fail_key(error, trees->path.text, "rounds", "is %zu, but the run has %zu steps",
                        trees->model.settings.rounds, (size_t)plan->timebase.total_steps);
    return engine_check_undivided(plan, "trees", error);
}

static bool plan(struct engine *engine, const struct engine_plan *plan, struct error *error) {
    struct trees *trees = trees_of(engine);
    const bool trains = plan->purpose == ENGINE_TRAINS;
    if (plan->precision != PRECISION_FLOAT32)
        return fail_key(error, "trainer", "precision", "must be \"float32\" for trees");
    if (plan->keep_inputs)
        return fail_key(error, "", "metrics", "one reads the inputs, which trees do not keep");
    if (trains && !check_training(trees, plan, error))
        return false;
    trees->plan = *plan;
    trees->kernels = kernels_best();
    struct arena_layout weights = {0};
    place_weights(&trees->model, &weights);
    const size_t shares = trains ? plan->step_rows * trees->model.features.count / BINS_PER_THREAD
                                 : plan->rows / TREE_BLOCK;
    engine->needs = (struct engine_needs){
        .memory_bytes = place_all(trees),
        .growth_bytes = weights.used_bytes,
        .useful_threads = size_min(size_max(shares, 1), plan->threads),
        .cache_bytes_per_example = sizeof(uint32_t) + trees->loss.outputs * sizeof(float),
        .tallied_rows = size_min(plan->step_rows, TREES_TALLIED_ROWS),
    };
    return true;
}

static bool start(struct engine *engine, struct error *error) {
    struct trees *trees = trees_of(engine);
    if (!arena_init(&trees->memory, engine->needs.memory_bytes, "the trees", error))
        return false;
    place_all(trees);
    return true;
}

static bool initialise(struct engine *engine, uint64_t seed, struct team *team,
                       struct error *error) {
    (void)seed, (void)team, (void)error;
    trees_of(engine)->model.forest.count = 0;
    trees_forget_scores(trees_of(engine));
    return true;
}

static json_t *describe(const struct engine *engine) {
    const struct tree_model *model = &trees_of(engine)->model;
    const struct forest *forest = &model->forest;
    const size_t each = forest->split_count + forest->leaf_count * forest->outputs;
    return json_pack("{s:o, s:[]}", "parameters", json_size(size_mul(forest->capacity, each)),
                     "layers");
}

static struct engine_numerics numerics(const struct engine *engine) {
    (void)engine;
    return (struct engine_numerics){kernels_best()->name, ""};
}

const struct engine_type trees_engine = {
    .model_key = "trees",
    .divergence_hint = "try a lower learning_rate or a higher l2",
    .steps_over_whole_set = true,
    .length_key = "rounds",
    .starts_afresh = true,
    .takes_encoder = true,
    .schema = schema,
    .create = create,
    .destroy = destroy,
    .build = build,
    .plan = plan,
    .start = start,
    .initialise = initialise,
    .train_step = trees_train_step,
    .forward = trees_forward,
    .list_state = trees_list_state,
    .get_tensor = engine_get_host_tensor,
    .set_tensor = trees_set_tensor,
    .describe = describe,
    .numerics = numerics,
    .resize_tensor = trees_resize_tensor,
    .start_cache = trees_start_cache,
    .write_onnx = trees_write_onnx,
};

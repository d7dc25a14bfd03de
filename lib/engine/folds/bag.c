/* The models of all folds. Each has a seed of its own, and draws its batches as the trainer does.
 */
#include "engine/folds/bag.h"

#include <inttypes.h>
#include <math.h>

#include "base/random.h"
#include "onnx/builder.h"

static const struct metric_list no_metrics;

bool bag_init(struct bag *bag, const struct engine_spec *spec, struct error *error) {
    *bag = (struct bag){.spec = *spec, .count = spec->folds};
    bag->spec.folds = 0;
    /* The model may have the key `folds` again by the time that the others are made. */
    bag->spec.model = json_copy(spec->model);
    bag->models[0].engine = engine_new(&bag->spec, error);
    json_object_update(spec->model, bag->spec.model);
    return bag->models[0].engine != NULL;
}

void bag_done(struct bag *bag) {
    for (size_t fold = 0; fold < bag->count; fold++) {
        tally_done(&bag->models[fold].tally);
        engine_free(bag->models[fold].engine);
    }
    arena_done(&bag->memory);
    json_decref(bag->spec.model);
}

bool bag_build(struct bag *bag, const struct engine_problem *problem, struct error *error) {
    for (struct fold_model *model = bag->models; model < bag->models + bag->count; model++) {
        if (!model->engine && !(model->engine = engine_new(&bag->spec, error)))
            return false;
        if (!model->engine->type->build(model->engine, problem, error))
            return false;
    }
    return !bag_first(bag)->loss->vocabulary ||
           fail_key(error, bag->spec.model_path.text, "folds", "is not for a model of tokens");
}

static size_t place_batches(struct bag *bag) {
    struct arena_layout layout = {bag->memory.base};
    for (struct fold_model *model = bag->models; model < bag->models + bag->count; model++) {
        model->batch_rows = arena_place(&layout, bag->batch_size, sizeof(size_t));
        model->batch_weights = arena_place(&layout, bag->batch_size, sizeof(float));
    }
    return layout.used_bytes;
}

bool bag_plan(struct bag *bag, const struct engine_plan *given, struct error *error) {
    struct engine_plan plan = *given;
    if (plan.purpose == ENGINE_TRAINS && !bag->spec.type->steps_over_whole_set)
        plan.step_rows = bag->batch_size = plan.partition.rows;
    struct engine_needs *all = &bag->needs;
    *all = (struct engine_needs){.memory_bytes = place_batches(bag)};
    for (size_t fold = 0; fold < bag->count; fold++) {
        struct fold_model *model = &bag->models[fold];
        plan.seed = model->seed = random_stream(given->seed, RANDOM_FOLD, fold);
        if (!model->engine->type->plan(model->engine, &plan, error))
            return false;
        tally_init(&model->tally, &no_metrics, model->engine->loss, 0, 0);
        const struct engine_needs *own = &model->engine->needs;
        all->memory_bytes = size_add(all->memory_bytes, own->memory_bytes);
        all->device_bytes = size_add(all->device_bytes, own->device_bytes);
        all->growth_bytes = size_add(all->growth_bytes, own->growth_bytes);
        all->cache_bytes_per_example += own->cache_bytes_per_example;
        all->useful_threads = own->useful_threads;
        all->tallied_rows =
            own->tallied_rows ? own->tallied_rows : size_mul(plan.loop_steps, plan.step_rows);
    }
    return true;
}

bool bag_start(struct bag *bag, struct error *error) {
    if (!arena_init(&bag->memory, place_batches(bag), "a batch", error))
        return false;
    place_batches(bag);
    for (struct fold_model *model = bag->models; model < bag->models + bag->count; model++)
        if (!model->engine->type->start(model->engine, error) || !tally_start(&model->tally, error))
            return false;
    return true;
}

void bag_start_caches(const struct bag *bag, size_t examples) {
    for (size_t fold = 0; bag->needs.cache_bytes_per_example && fold < bag->count; fold++)
        bag->models[fold].engine->type->start_cache(bag->models[fold].engine, examples);
}

bool bag_initialise(struct bag *bag, struct team *team, struct error *error) {
    for (struct fold_model *model = bag->models; model < bag->models + bag->count; model++)
        if (!model->engine->type->initialise(model->engine, model->seed, team, error))
            return false;
    return true;
}

static struct key_path prefix_of(const char *prefix, size_t fold) {
    return key_path("%sfold_%zu/", prefix, fold);
}

void bag_mount(const struct bag *bag, struct mounts *mounts, struct mount mount) {
    const struct key_path prefix = mount.prefix;
    for (size_t fold = 0; fold < bag->count; fold++) {
        mount.engine = bag->models[fold].engine;
        mount.prefix = prefix_of(prefix.text, fold);
        mounts_add(mounts, mount);
    }
}

/* Training */

/* The batch of one step. Without a `batch_size`, it is all of the fold's training rows. */
struct fold_batch {
    const struct fold_sets *folds;
    const struct fold_set *set;
    const struct fold_model *model;
    uint64_t position;
    size_t batch_size;
    struct chosen_rows chosen;
};

static size_t draw(void *context) {
    const struct fold_batch *batch = context;
    const struct fold_set *set = batch->set;
    size_t *rows = batch->model->batch_rows;
    random_passes(rows, batch->batch_size, batch->position, set->trained, batch->model->seed);
    for (size_t i = 0; i < batch->batch_size; i++) {
        batch->model->batch_weights[i] = set->weights[rows[i]];
        rows[i] = set->rows[rows[i]];
    }
    return 1;
}

static struct step_rows select_rows(void *context, struct slice rows) {
    struct fold_batch *batch = context;
    const size_t *all = batch->batch_size ? batch->model->batch_rows : batch->set->rows;
    const float *weights = batch->batch_size ? batch->model->batch_weights : batch->set->weights;
    batch->chosen = (struct chosen_rows){&batch->folds->feed, all + rows.first};
    return (struct step_rows){feed_of_rows(&batch->chosen),
                              batch->folds->is_weighted ? weights + rows.first : NULL};
}

bool bag_train(struct bag *bag, const struct fold_sets *folds, const struct fold_step *step,
               bool *changed_early, struct error *error) {
    struct fold_model *model = &bag->models[step->fold];
    const struct fold_set *set = &folds->sets[step->fold];
    struct fold_batch batch = {folds, set, model, step->index * bag->batch_size, bag->batch_size};
    const struct engine_step inner = {
        .index = step->index,
        .random = random_stream(model->seed, RANDOM_STEP, step->index),
        .rows = bag->batch_size ? bag->batch_size : set->trained,
        .team = step->team,
        .stop = step->stop,
        .tally = step->tally ? step->tally : &model->tally,
        .ends_loop = step->tally && step->ends_loop,
        .draw = draw,
        .select = select_rows,
        .context = &batch,
    };
    tally_clear(&model->tally);
    if (!model->engine->type->train_step(model->engine, &inner, changed_early, error))
        return false;
    if (isfinite(tally_total_loss(&model->tally)))
        return true;
    error_set(error, ERROR_DIVERGED, "the loss of fold %zu is no longer finite in step %" PRIu64,
              step->fold, step->index + 1);
    return fail_hint(error, "%s", model->engine->type->divergence_hint);
}

/* Predicting */

bool bag_forward(const struct bag *bag, struct batch_result *result, float *outputs,
                 struct feed feed, size_t rows, struct team *team, struct error *error) {
    const struct slice used =
        feed.fold ? (struct slice){feed.fold - 1, 1} : (struct slice){0, bag->count};
    const size_t count = rows * bag_first(bag)->loss->outputs;
    const float share = 1 / (float)used.count;
    for (size_t i = 0; i < used.count; i++) {
        struct engine *engine = bag->models[used.first + i].engine;
        if (!engine->type->forward(engine, result, feed, rows, team, error))
            return false;
        for (size_t j = 0; !result->abandoned && j < count; j++)
            outputs[j] = (i ? outputs[j] : 0) + share * result->outputs[j];
    }
    result->outputs = outputs;
    result->losses = result->embeddings = NULL;
    return true;
}

const char *bag_write_onnx(const struct bag *bag, const char *prefix, struct onnx_builder *builder,
                           const char *const *fields, const struct safetensors *weights,
                           struct error *error) {
    const char *outer = builder->weight_prefix, *outputs[FOLDS_MAX];
    for (size_t fold = 0; fold < bag->count; fold++) {
        const struct engine *engine = bag->models[fold].engine;
        const struct key_path inner = key_path("%s%s", outer, prefix_of(prefix, fold).text);
        builder->weight_prefix = inner.text;
        outputs[fold] = engine_write_onnx(engine, builder, fields, weights, error);
        builder->weight_prefix = outer;
        if (!outputs[fold])
            return NULL;
    }
    builder->scope = "folds";
    return onnx_op_of(builder, "Mean", outputs, bag->count);
}

void solo_teams_init(struct solo_teams *solo, size_t threads) {
    for (size_t i = 0; i < threads; i++)
        solo->teams[i] = team_new(1);
}

void solo_teams_done(struct solo_teams *solo) {
    for (size_t i = 0; i < TEAM_MAX; i++)
        team_free(solo->teams[i]);
}

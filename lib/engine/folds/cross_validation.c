/* An engine that is a bag of another. Its table of operations is its own, since it has the other's
 * name, and only those optional operations that the other has. */
#include "engine/folds/cross_validation.h"

#include <stdlib.h>

#include "base/json.h"
#include "engine/folds/bag.h"
#include "engine/results.h"

struct fold_outcome {
    bool ok, changed_early;
    struct error error;
};

struct cross_validation {
    struct engine engine;
    struct engine_type type;
    struct bag bag;
    struct mounts mounts;

    struct engine_plan plan;
    struct fold_sets folds;
    struct solo_teams solo;
    struct result_arrays batch;
    struct arena memory;

    /* The step in hand. */
    const struct engine_step *step;
    struct fold_outcome outcomes[FOLDS_MAX];
};

static struct cross_validation *validation_of(const struct engine *engine) {
    return OWNER_OF(engine, struct cross_validation, engine);
}

static const struct engine *first_of(const struct engine *engine) {
    return bag_first(&validation_of(engine)->bag);
}

static void destroy(struct engine *engine) {
    struct cross_validation *validation = validation_of(engine);
    arena_done(&validation->memory);
    solo_teams_done(&validation->solo);
    mounts_done(&validation->mounts);
    bag_done(&validation->bag);
    free(validation);
}

static bool build(struct engine *engine, const struct engine_problem *problem,
                  struct error *error) {
    struct cross_validation *validation = validation_of(engine);
    if (!bag_build(&validation->bag, problem, error))
        return false;
    for (enum state_part part = STATE_WEIGHTS; part <= STATE_AUXILIARY; part++)
        bag_mount(&validation->bag, &validation->mounts,
                  (struct mount){.part = part, .inner_part = part});
    const struct engine *first = first_of(engine);
    engine->fields = first->fields;
    engine->loss = first->loss;
    engine->output_shape = first->output_shape;
    engine->input_ids = first->input_ids;
    engine->input_ids_path = first->input_ids_path;
    return true;
}

static size_t place_all(struct cross_validation *validation) {
    const struct engine_plan *plan = &validation->plan;
    struct arena_layout layout = {validation->memory.base};
    validation->batch = result_arrays_place(validation->engine.loss, plan->rows, &layout);
    if (plan->purpose == ENGINE_TRAINS)
        fold_sets_place(&validation->folds, validation->bag.count, plan->step_rows, &layout);
    return layout.used_bytes;
}

static bool plan(struct engine *engine, const struct engine_plan *plan, struct error *error) {
    struct cross_validation *validation = validation_of(engine);
    const bool trains = plan->purpose == ENGINE_TRAINS;
    if (trains && plan->partition.workers > 1)
        return fail_key(error, "", "workers", "must be 1 for a model with folds");
    validation->plan = *plan;
    if (!bag_plan(&validation->bag, plan, error))
        return false;
    struct engine_needs *needs = &engine->needs;
    *needs = validation->bag.needs;
    needs->memory_bytes = size_add(needs->memory_bytes, place_all(validation));
    if (trains)
        needs->useful_threads =
            size_max(needs->useful_threads, size_min(engine->folds, plan->threads));
    return true;
}

static bool start(struct engine *engine, struct error *error) {
    struct cross_validation *validation = validation_of(engine);
    if (!arena_init(&validation->memory, place_all(validation), "the folds", error))
        return false;
    place_all(validation);
    solo_teams_init(&validation->solo, validation->plan.threads);
    return bag_start(&validation->bag, error);
}

static void start_cache(struct engine *engine, size_t examples) {
    bag_start_caches(&validation_of(engine)->bag, examples);
}

static bool initialise(struct engine *engine, uint64_t seed, struct team *team,
                       struct error *error) {
    (void)seed; /* the plan had it too */
    return bag_initialise(&validation_of(engine)->bag, team, error);
}

static bool spread_weights(struct engine *engine, struct error *error) {
    const struct bag *bag = &validation_of(engine)->bag;
    for (size_t fold = 1; fold < bag->count; fold++)
        if (!engine_copy_all_weights(bag->models[fold].engine, bag_first(bag), error))
            return false;
    return true;
}

static void train_fold(struct cross_validation *validation, size_t fold, struct team *team) {
    const struct engine_step *step = validation->step;
    struct fold_outcome *outcome = &validation->outcomes[fold];
    const struct fold_step own = {
        fold, step->index, team, step->stop, fold == 0 ? step->tally : NULL, step->ends_loop};
    outcome->ok = bag_train(&validation->bag, &validation->folds, &own, &outcome->changed_early,
                            &outcome->error);
}

static void train_fold_alone(void *context, size_t fold, size_t thread) {
    struct cross_validation *validation = context;
    train_fold(validation, fold, validation->solo.teams[thread]);
}

/* Unless one model can use more threads than there are folds, each thread takes whole models. */
static bool train_step(struct engine *engine, const struct engine_step *step, bool *changed_early,
                       struct error *error) {
    struct cross_validation *validation = validation_of(engine);
    fold_sets_enter_step(&validation->folds, step);
    validation->step = step;
    const size_t usable = size_min(first_of(engine)->needs.useful_threads, team_size(step->team));
    if (usable <= engine->folds)
        team_run(step->team, engine->folds, train_fold_alone, validation);
    for (size_t fold = 0; usable > engine->folds && fold < engine->folds; fold++)
        train_fold(validation, fold, step->team);
    /* A stop may come after some folds have made their updates. */
    *changed_early = engine->folds > 1 || validation->outcomes->changed_early;
    for (size_t fold = 0; fold < engine->folds; fold++) {
        if (validation->outcomes[fold].ok)
            continue;
        *error = validation->outcomes[fold].error;
        return false;
    }
    return true;
}

static bool forward(struct engine *engine, struct batch_result *result, struct feed feed,
                    size_t rows, struct team *team, struct error *error) {
    const struct cross_validation *validation = validation_of(engine);
    const struct result_arrays *batch = &validation->batch;
    if (!bag_forward(&validation->bag, result, batch->outputs, feed, rows, team, error))
        return false;
    if (!result->abandoned)
        loss_evaluate(batch->losses, batch->outputs, result->labels, rows, engine->loss,
                      batch->scratch);
    result->losses = batch->losses;
    return true;
}

static json_t *describe(const struct engine *engine) {
    json_t *description = first_of(engine)->type->describe(first_of(engine));
    json_object_set_new(description, "parameters",
                        json_size(bag_count_parameters(&validation_of(engine)->bag)));
    return description;
}

static struct engine_numerics numerics(const struct engine *engine) {
    return first_of(engine)->type->numerics(first_of(engine));
}

static double learning_rate(const struct engine *engine, uint64_t index) {
    return first_of(engine)->type->learning_rate(first_of(engine), index);
}

static void add_metrics(const struct engine *engine, json_t *row) {
    first_of(engine)->type->add_metrics(first_of(engine), row);
}

static const char *write_onnx(const struct engine *engine, struct onnx_builder *builder,
                              const char *const *fields, const struct safetensors *weights,
                              struct error *error) {
    return bag_write_onnx(&validation_of(engine)->bag, "", builder, fields, weights, error);
}

static struct engine_type type_around(const struct engine_type *inner) {
    return (struct engine_type){
        .model_key = inner->model_key,
        .divergence_hint = inner->divergence_hint,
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
        .set_tensor = mounts_set,
        .describe = describe,
        .numerics = numerics,
        .resize_tensor = mounts_resize,
        .start_cache = start_cache,
        .learning_rate = inner->learning_rate ? learning_rate : NULL,
        .add_metrics = inner->add_metrics ? add_metrics : NULL,
        .spread_weights = spread_weights,
        .weight_role = mounts_weight_role,
        .write_onnx = write_onnx,
    };
}

struct engine *cross_validation_new(const struct engine_spec *spec, struct error *error) {
    struct cross_validation *validation = memory_new(1, sizeof *validation);
    struct engine *engine = &validation->engine;
    validation->type = type_around(spec->type);
    if (!bag_init(&validation->bag, spec, error)) {
        destroy(engine);
        return NULL;
    }
    struct engine *first = bag_first(&validation->bag);
    *engine = (struct engine){.type = &validation->type,
                              .layer_count = first->layer_count,
                              .folds = spec->folds,
                              .first_model = first,
                              .mounts = &validation->mounts};
    return engine;
}

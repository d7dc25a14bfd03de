/* The life of an ensemble, from its spec to its memory, and its row in the table of engines. */
#include "engine/ensemble/ensemble.h"

#include <math.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/random.h"

enum {
    /* More held-out rows than this would make the choice of a mix slower, and hardly better. */
    SCORED_ROWS_MAX = 1 << 15,
    /* Up to this many rows, a single model has too little work for several threads. */
    SIDE_BY_SIDE_ROWS = 1 << 15,
};

static struct member_model *members_end(const struct ensemble *ensemble) {
    return ensemble->members + ensemble->engine.member_count;
}

static bool trains(const struct ensemble *ensemble) {
    return ensemble->plan.purpose == ENGINE_TRAINS;
}

static void destroy(struct engine *engine) {
    struct ensemble *ensemble = ensemble_of(engine);
    for (size_t i = 0; i < engine->member_count; i++) {
        bag_done(&ensemble->members[i].live);
        bag_done(&ensemble->members[i].served);
    }
    arena_done(&ensemble->memory);
    solo_teams_done(&ensemble->solo);
    mounts_done(&ensemble->mounts);
    free(ensemble->members);
    free(ensemble);
}

static struct engine *create(const struct engine_spec *spec, struct error *error) {
    struct ensemble *ensemble = memory_new(1, sizeof *ensemble);
    ensemble->engine = (struct engine){.type = spec->type, .mounts = &ensemble->mounts};
    if (!spec->model || ensemble_read(ensemble, spec, error))
        return &ensemble->engine;
    destroy(&ensemble->engine);
    return NULL;
}

/* Building */

static void mount_floats(struct ensemble *ensemble, enum state_part part, struct key_path name,
                         void *const *values, size_t count) {
    mounts_add(&ensemble->mounts, (struct mount){part, name, .values = values, .dtype = DTYPE_F32,
                                                 .shape = {1, {count}}});
}

static bool build(struct engine *engine, const struct engine_problem *problem,
                  struct error *error) {
    struct ensemble *ensemble = ensemble_of(engine);
    for (struct member_model *member = ensemble->members; member < members_end(ensemble);
         member++) {
        if (!bag_build(&member->served, problem, error))
            return false;
        const struct engine *own = bag_first(&member->served);
        const struct engine *first = bag_first(&ensemble->members->served);
        if (!shape_equal(&own->output_shape, &first->output_shape))
            return fail_key(error, member->spec.model_path.text, "",
                            "gives outputs of shape %s, but the first member's have %s",
                            shape_text(&own->output_shape).text,
                            shape_text(&first->output_shape).text);
        bag_mount(&member->served, &ensemble->mounts,
                  (struct mount){STATE_WEIGHTS, member_prefix(member)});
        engine->fields = first->fields;
        engine->loss = first->loss;
        engine->output_shape = first->output_shape;
    }
    ensemble->weights_handle = ensemble->mix.weights;
    ensemble->calibration_handle = &ensemble->mix.calibration;
    mount_floats(ensemble, STATE_WEIGHTS, key_path(MIX_WEIGHTS_NAME), &ensemble->weights_handle,
                 engine->member_count);
    mount_floats(ensemble, STATE_WEIGHTS, key_path(CALIBRATION_NAME), &ensemble->calibration_handle,
                 2);
    ensemble->problem = *problem;
    return true;
}

/* Planning */

static void place_training(struct ensemble *ensemble, struct arena_layout *layout) {
    const struct engine *engine = &ensemble->engine;
    const size_t scored = ensemble->scored_capacity, outputs = engine->loss->outputs;
    const size_t task_count = engine->member_count * engine->folds;
    fold_sets_place(&ensemble->folds, engine->folds, ensemble->plan.step_rows, layout);
    ensemble->scored_rows = arena_place(layout, scored, sizeof(size_t));
    ensemble->scored = (struct scored_rows){engine->loss};
    ensemble->scored.labels = arena_place(layout, scored, engine->loss->labels * sizeof(float));
    ensemble->scored.weights = arena_place(layout, scored, sizeof(float));
    ensemble->mix_sum = arena_place(layout, scored, outputs * sizeof(float));
    ensemble->scratch = arena_place(layout, task_count, 2 * outputs * sizeof(float));
    ensemble->tasks = arena_place(layout, task_count, sizeof *ensemble->tasks);
    for (struct member_model *member = ensemble->members; member < members_end(ensemble);
         member++) {
        member->progress = arena_place(layout, 1, sizeof *member->progress);
        member->best_outputs = arena_place(layout, scored, outputs * sizeof(float));
        member->new_outputs = arena_place(layout, scored, outputs * sizeof(float));
        member->handles[0] = member->progress;
        member->handles[1] = member->best_outputs;
    }
}

static size_t place_all(struct ensemble *ensemble) {
    const struct loss *loss = ensemble->engine.loss;
    struct arena_layout layout = {ensemble->memory.base};
    ensemble->batch = result_arrays_place(loss, ensemble->plan.rows, &layout);
    for (struct member_model *member = ensemble->members; member < members_end(ensemble); member++)
        member->batch = result_arrays_place(loss, ensemble->plan.rows, &layout);
    if (trains(ensemble))
        place_training(ensemble, &layout);
    return layout.used_bytes;
}

static void mount_training(struct ensemble *ensemble, struct member_model *member) {
    static const char *const names[] = {"params", "optimizer", "auxiliary"};
    const struct key_path prefix = member_prefix(member);
    for (enum state_part part = STATE_WEIGHTS; part <= STATE_AUXILIARY; part++)
        bag_mount(&member->live, &ensemble->mounts,
                  (struct mount){STATE_AUXILIARY, key_path("%s%s/", prefix.text, names[part]),
                                 .inner_part = part, .is_dropped = &member->is_finished});
    mounts_add(&ensemble->mounts,
               (struct mount){STATE_AUXILIARY, key_path("%sprogress", prefix.text),
                              .values = &member->handles[0], .dtype = DTYPE_F64,
                              .shape = {1, {2}}});
    mount_floats(ensemble, STATE_AUXILIARY, key_path("%sout_of_fold", prefix.text),
                 &member->handles[1], ensemble->scored_capacity * ensemble->engine.loss->outputs);
}

static bool plan_live(struct ensemble *ensemble, struct member_model *member,
                      struct engine_plan plan, struct error *error) {
    const size_t batch = member->batch_size;
    plan.rows = batch;
    plan.partition = (struct partition){batch, 1, 1};
    plan.timebase = (struct timebase){batch, (double)plan.step_rows / (double)batch, member->steps};
    plan.steady_examples = plan.keep_inputs = false;
    if (!bag_init(&member->live, &member->spec, error) ||
        !bag_build(&member->live, &ensemble->problem, error) ||
        !bag_plan(&member->live, &plan, error))
        return false;
    mount_training(ensemble, member);
    return true;
}

static void add_needs(struct engine_needs *needs, const struct bag *bag, size_t cached) {
    const size_t cache_bytes = size_mul(cached, bag->needs.cache_bytes_per_example);
    needs->memory_bytes =
        size_add(needs->memory_bytes, size_add(bag->needs.memory_bytes, cache_bytes));
    needs->growth_bytes = size_add(needs->growth_bytes, bag->needs.growth_bytes);
    needs->useful_threads = size_max(needs->useful_threads, bag->needs.useful_threads);
}

static bool plan_member(struct ensemble *ensemble, struct member_model *member,
                        struct error *error) {
    struct engine_plan plan = ensemble->plan;
    plan.threads = ensemble->side_by_side ? 1 : plan.threads;
    plan.seed = random_stream(plan.seed, RANDOM_MEMBER, (size_t)(member - ensemble->members));
    if (trains(ensemble) && !plan_live(ensemble, member, plan, error))
        return false;
    plan.purpose = trains(ensemble) ? ENGINE_EVALUATES : plan.purpose;
    if (!bag_plan(&member->served, &plan, error))
        return false;
    add_needs(&ensemble->engine.needs, &member->live, ensemble->scored_capacity);
    add_needs(&ensemble->engine.needs, &member->served, 0);
    return true;
}

static bool check_training(const struct ensemble *ensemble, const struct engine_plan *plan,
                           struct error *error) {
    if (plan->timebase.total_steps <= ensemble->steps)
        return engine_check_undivided(plan, "an ensemble", error);
    error_set_key(error, ensemble->path.text, "steps", "is %zu, but the run has %zu",
                  ensemble->steps, (size_t)plan->timebase.total_steps);
    return fail_hint(error, "leave the length out of trainer; model.effort, or the steps of each "
                            "member, say how long an ensemble trains");
}

static bool plan(struct engine *engine, const struct engine_plan *plan, struct error *error) {
    struct ensemble *ensemble = ensemble_of(engine);
    ensemble->plan = *plan;
    if (trains(ensemble) && !check_training(ensemble, plan, error))
        return false;
    const size_t tasks = engine->member_count * (trains(ensemble) ? engine->folds : 1);
    ensemble->side_by_side =
        !trains(ensemble) || plan->step_rows <= SIDE_BY_SIDE_ROWS || tasks >= 2 * plan->threads;
    ensemble->scored_capacity = trains(ensemble) ? size_min(plan->step_rows, SCORED_ROWS_MAX) : 0;
    engine->needs = (struct engine_needs){
        .memory_bytes = place_all(ensemble),
        .useful_threads = ensemble->side_by_side ? size_min(tasks, plan->threads) : 1,
        .tallied_rows = ENSEMBLE_TALLIED_ROWS,
    };
    for (struct member_model *member = ensemble->members; member < members_end(ensemble); member++)
        if (!plan_member(ensemble, member, error))
            return false;
    return true;
}

static bool start(struct engine *engine, struct error *error) {
    struct ensemble *ensemble = ensemble_of(engine);
    if (!arena_init(&ensemble->memory, place_all(ensemble), "the ensemble", error))
        return false;
    place_all(ensemble);
    solo_teams_init(&ensemble->solo, ensemble->plan.threads);
    for (struct member_model *member = ensemble->members; member < members_end(ensemble);
         member++) {
        if (!bag_start(&member->served, error) || !bag_start(&member->live, error))
            return false;
        bag_start_caches(&member->live, ensemble->scored_capacity);
    }
    return true;
}

static bool initialise(struct engine *engine, uint64_t seed, struct team *team,
                       struct error *error) {
    (void)seed; /* the plan had it too */
    struct ensemble *ensemble = ensemble_of(engine);
    ensemble->mix = (struct mix){.weights = {1}, .calibration.scale = 1};
    ensemble->has_progress = true;
    for (struct member_model *member = ensemble->members; member < members_end(ensemble);
         member++) {
        if (trains(ensemble))
            *member->progress = (struct member_progress){INFINITY};
        if (!bag_initialise(&member->live, team, error))
            return false;
    }
    return true;
}

/* The state */

static bool set_tensor(struct engine *engine, const struct tensor *tensor,
                       const struct tensor_writer *writer, struct error *error) {
    ensemble_of(engine)->has_progress |= mounts_of(engine, tensor)->part == STATE_AUXILIARY;
    return mounts_set(engine, tensor, writer, error);
}

/* Reporting */

static json_t *describe(const struct engine *engine) {
    const struct ensemble *ensemble = ensemble_of(engine);
    size_t parameters = 0;
    for (const struct member_model *member = ensemble->members; member < members_end(ensemble);
         member++)
        parameters = size_add(parameters, bag_count_parameters(&member->served));
    return json_pack("{s:o, s:[]}", "parameters", json_size(parameters), "layers");
}

/* Those of a member that uses a library, if any does. */
static struct engine_numerics numerics(const struct engine *engine) {
    const struct ensemble *ensemble = ensemble_of(engine);
    struct engine_numerics found = {"", ""};
    for (size_t i = 0; i < engine->member_count && !*found.library; i++) {
        const struct engine *model = bag_first(&ensemble->members[i].served);
        found = model->type->numerics(model);
    }
    return found;
}

static bool is_finished(const struct engine *engine) {
    for (size_t i = 0; i < engine->member_count; i++)
        if (!ensemble_of(engine)->members[i].is_finished)
            return false;
    return true;
}

static struct ensemble_member member_at(const struct engine *engine, size_t index) {
    const struct ensemble *ensemble = ensemble_of(engine);
    const struct member_model *member = &ensemble->members[index];
    return (struct ensemble_member){member->name, ensemble->mix.weights[index], member->result};
}

const struct engine_type ensemble_engine = {
    .model_key = "ensemble",
    .divergence_hint = "try lower learning rates for the members",
    .steps_over_whole_set = true,
    .starts_afresh = true,
    .takes_encoder = true,
    .trains_folds = true,
    .schema = ensemble_schema,
    .create = create,
    .destroy = destroy,
    .build = build,
    .plan = plan,
    .start = start,
    .initialise = initialise,
    .train_step = ensemble_train_step,
    .forward = ensemble_forward,
    .list_state = mounts_list,
    .get_tensor = mounts_get,
    .set_tensor = set_tensor,
    .describe = describe,
    .numerics = numerics,
    .resize_tensor = mounts_resize,
    .is_finished = is_finished,
    .member = member_at,
    .write_onnx = ensemble_write_onnx,
};

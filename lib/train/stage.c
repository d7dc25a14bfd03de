/* Joining a stage's data to its engine. Owned by the job's thread. */
#include "train/stage.h"

#include <math.h>

#include "base/abandon.h"
#include "base/json.h"
#include "base/random.h"
#include "base/stop.h"
#include "data/shard.h"

static struct subset all_of(const struct dataset *dataset) {
    return dataset_kept(dataset) ? subset_of_rows(dataset, dataset_kept(dataset))
                                 : subset_whole(dataset);
}

static bool hold_out(struct stage *stage, size_t set, const struct dataset *dataset,
                     struct error *error) {
    const struct eval_spec *eval = &stage->spec->data.evals[set];
    if (dataset_held_out(dataset)) {
        stage->evals[set] = subset_of_rows(dataset, dataset_held_out(dataset));
        return true;
    }
    size_t examples = dataset_examples(dataset);
    size_t count = (size_t)fmax(nearbyint(eval->fraction * (double)examples), 1);
    if (count >= examples)
        return fail_key(error, eval->from.path.text, "fraction",
                        "leaves none of the %zu examples to train on", examples);
    stage->evals[set] = subset_split(dataset, count, (uint64_t)stage->run->seed, &stage->train);
    return true;
}

static bool open_data(struct stage *stage, struct dataset_registry *datasets, struct error *error) {
    const struct data_spec *data = &stage->spec->data;
    bool evaluates = stage->run->job.mode != MODE_TRAIN || stage->run->trainer.run_post_eval;
    const struct dataset *dataset;
    if (stage->trains) {
        if (!(dataset = dataset_registry_open(datasets, data, &data->train, "train", true, error)))
            return false;
        stage->train = all_of(dataset);
    }
    for (size_t i = 0; i < data->eval_count; i++) {
        const struct eval_spec *eval = &data->evals[i];
        if (eval->fraction && !data->train.source)
            return fail_key(error, eval->from.path.text, "fraction", "needs data.train");
        dataset = eval->fraction
                      ? dataset_registry_open(datasets, data, &data->train, "train", true, error)
                      : dataset_registry_open(datasets, data, &eval->from, eval->split.text,
                                              evaluates, error);
        if (!dataset)
            return false;
        stage->evals[i] = all_of(dataset);
        if (eval->fraction && !hold_out(stage, i, dataset, error))
            return false;
    }
    return true;
}

/* [28, 28] and [28, 28, 1] are the same images. */
static struct shape without_unit_tail(struct shape shape) {
    while (shape.rank > 0 && shape_last(&shape) == 1)
        shape.rank--;
    return shape;
}

static bool check_alike(const struct dataset *dataset, const struct dataset *model_data,
                        const char *path, struct error *error) {
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        const struct field *got = &dataset_fields(dataset)[i];
        const struct field *wanted = &dataset_fields(model_data)[i];
        struct shape a = without_unit_tail(got->shape), b = without_unit_tail(wanted->shape);
        if (shape_equal(&a, &b))
            continue;
        error_set(error, ERROR_BAD_DATA, "its %s have shape %s, but the model is built for %s",
                  got->name, shape_text(&got->shape).text, shape_text(&wanted->shape).text);
        return fail_at(error, path, "");
    }
    return true;
}

static bool check_labels(const struct stage *stage, const struct dataset *dataset,
                         struct error *error) {
    const struct engine *engine = stage->engine;
    const struct loss *loss = engine->loss;
    if (engine->input_ids && !dataset_inputs_can_be_ids(dataset))
        return fail_key(error, engine->input_ids_path, "inputs",
                        "a table's ids are in \"categories\"");
    if (engine->input_ids && !dataset_check_ids(dataset, FIELD_INPUTS, engine->input_ids, error))
        return false;
    if (loss->vocabulary)
        return dataset_check_ids(dataset, FIELD_LABELS, loss->vocabulary, error);
    if (loss->type->kind == OUTPUT_BINARY)
        return dataset_check_probabilities(dataset, error);
    return !(loss_takes_class_ids(loss) || engine->takes_class_weights) ||
           dataset_check_classes(dataset, loss->outputs, error);
}

bool stage_check_labels(const struct stage *stage, struct error *error) {
    for (size_t i = 0; i < stage->spec->data.eval_count; i++)
        if (!check_labels(stage, stage->evals[i].dataset, error))
            return false;
    return !stage->trains || check_labels(stage, stage->train.dataset, error);
}

/* A run has one preprocessor. */
static bool check_same_columns(const struct stage_spec *spec, const struct stage_spec *first,
                               struct error *error) {
    const char *key = data_spec_changed_meaning(json_object_get(spec->json, "data"),
                                                json_object_get(first->json, "data"));
    return !key ||
           fail_key(error, spec->data.path.text, key, "cannot change from one stage to the next");
}

static bool build_engine(struct stage *stage, struct error *error) {
    const struct data_spec *data = &stage->spec->data;
    const struct engine_problem problem = {
        .fields = dataset_fields(stage_dataset(stage)),
        .loss = &stage->run->loss,
        .blends_labels = stage->trains && data->augment.mixup,
    };
    struct engine *engine = stage->engine = engine_new(&stage->spec->engine, error);
    if (!engine || !engine->type->build(engine, &problem, error))
        return false;
    return !stage->trains || feeder_augment(&stage->feeder, &data->augment, problem.fields, engine,
                                            key_path("%s.augment", data->path.text).text, error);
}

bool stage_open(struct stage *stage, const struct spec *run, size_t index,
                struct dataset_registry *datasets, struct error *error) {
    const struct stage_spec *spec = &run->stages[index];
    stage->run = run;
    stage->spec = spec;
    stage->trains = mode_trains(run->job.mode);
    if (!spec->engine.model)
        return fail_key(error, "", "model", "is required where there is no checkpoint to give it");
    if (!stage->trains && spec->data.eval_count == 0)
        return fail_key(error, "data", "eval", "is required: there is nothing to evaluate on");
    if (!check_same_columns(spec, run->stages, error) || !open_data(stage, datasets, error))
        return false;

    for (size_t i = 0; i < spec->data.eval_count; i++)
        if (!check_alike(stage->evals[i].dataset, stage_dataset(stage),
                         spec->data.evals[i].from.path.text, error))
            return false;
    if (!build_engine(stage, error))
        return false;
    return metric_list_check(&run->metrics, stage->engine->loss, error) &&
           stage_check_labels(stage, error);
}

size_t stage_examples_evaluated(const struct stage *stage, const struct subset *set) {
    size_t batches = stage->run->trainer.eval_batches;
    return size_min(set->count,
                    batches ? size_mul(batches, stage->spec->data.batch_size) : SIZE_MAX);
}

static bool check_partition(const struct stage *stage, struct error *error) {
    const struct stage_spec *spec = stage->spec;
    const struct trainer_spec *trainer = &stage->run->trainer;
    if (trainer->micro_batches > spec->data.batch_size)
        return fail_key(error, "trainer", "micro_batches", "is %zu, but %s.batch_size is only %zu",
                        trainer->micro_batches, spec->data.path.text, spec->data.batch_size);
    if (stage->partition.workers > spec->data.batch_size / trainer->micro_batches) {
        error_set_key(error, "", "workers", "is %zu, but a %s has only %zu examples to share",
                      stage->partition.workers,
                      trainer->micro_batches > 1 ? "micro-batch" : "batch",
                      spec->data.batch_size / trainer->micro_batches);
        return fail_hint(error, "%s.batch_size is the batch of all workers together",
                         spec->data.path.text);
    }
    return true;
}

/* Correcting the held-out examples may add to the training set after the plan is made. */
static size_t most_step_rows(const struct stage *stage) {
    bool whole_set = stage->trains && stage->engine->type->steps_over_whole_set;
    return whole_set ? dataset_examples(stage->train.dataset) : stage->spec->data.batch_size;
}

static void plan_tally(const struct stage *stage, struct tally *tally, size_t examples) {
    const struct engine *engine = stage->engine;
    tally_init(tally, &stage->run->metrics, engine->loss,
               shape_size(&engine->fields[FIELD_INPUTS].shape), examples);
    tally_partition(tally, &stage->partition);
}

static void plan_tallies(struct stage *stage) {
    const struct span *span = stage->span;
    size_t loop_steps =
        size_min(size_min(stage->run->trainer.steps_per_loop, span->end - span->begin),
                 (size_t)ceil(span->epochs.period) + 1);
    size_t largest_set = 0;
    for (size_t i = 0; i < stage->spec->data.eval_count; i++)
        largest_set = size_max(largest_set, stage_examples_evaluated(stage, &stage->evals[i]));
    plan_tally(stage, &stage->loop, size_mul(loop_steps, most_step_rows(stage)));
    plan_tally(stage, &stage->evaluation, largest_set);
}

bool stage_plan(struct stage *stage, const struct span *span, size_t threads,
                struct collective *collective, struct error *error) {
    const struct data_spec *data = &stage->spec->data;
    const struct spec *run = stage->run;
    stage->span = span;
    stage->partition = (struct partition){data->batch_size, run->trainer.micro_batches,
                                          job_workers(&run->job), collective};
    if (stage->trains && !check_partition(stage, error))
        return false;
    const struct engine_plan plan = {
        .purpose = stage->trains ? ENGINE_TRAINS : ENGINE_EVALUATES,
        .rows = partition_largest_shard(&stage->partition),
        .threads = threads,
        .precision = run->trainer.precision,
        .keep_inputs = metric_list_reads_inputs(&run->metrics),
        .step_rows = most_step_rows(stage),
        .partition = stage->partition,
        .timebase = span->timebase,
        .data_path = data->path.text,
        .steady_examples =
            stage->trains && !augment_is_on(&data->augment) && !dataset_draws(stage->train.dataset),
    };
    if (!stage->engine->type->plan(stage->engine, &plan, error))
        return false;
    feeder_plan(&stage->feeder, size_max(plan.step_rows, data->batch_size), plan.rows);
    plan_tallies(stage);
    return true;
}

size_t stage_memory_bytes(const struct stage *stage) {
    size_t bytes = size_add(stage->engine->needs.memory_bytes, feeder_memory_bytes(&stage->feeder));
    return size_add(
        bytes, size_add(tally_memory_bytes(&stage->loop), tally_memory_bytes(&stage->evaluation)));
}

bool stage_start(struct stage *stage, struct error *error) {
    struct engine *engine = stage->engine;
    if (!engine->type->start(engine, error) || !feeder_start(&stage->feeder, error))
        return false;
    if (!tally_start(&stage->loop, error) || !tally_start(&stage->evaluation, error))
        return false;
    if (stage->recurrence.cached)
        engine->type->start_cache(engine, stage->recurrence.cached);
    return true;
}

void stage_done(struct stage *stage) {
    feeder_done(&stage->feeder);
    tally_done(&stage->loop);
    tally_done(&stage->evaluation);
    engine_free(stage->engine);
    stage->engine = NULL;
    json_decref(stage->based);
    stage->based = NULL;
}

static bool deepen(const struct stage *stage, struct tree *inherited, struct error *error) {
    const struct engine_type *type = stage->engine->type;
    const char *stack = stage->spec->deepen, *path = stage->spec->path.text;
    if (!type->deepen)
        return fail_key(error, path, "deepen", "a model of %s has no blocks to copy",
                        type->model_key);
    return type->deepen(stage->engine, inherited, stack, path, error);
}

struct tree *stage_inheritance(const struct stage *stage, const struct stage *before,
                               struct error *error) {
    struct tree *weights = engine_weights(before->engine);
    struct tree *renamed = tree_rename(weights, &stage->spec->renames, error);
    if (!renamed && !*error->param)
        error_locate(error, stage->spec->path.text, "rename");
    tree_free(weights);
    if (!renamed || !stage->spec->deepen || deepen(stage, renamed, error))
        return renamed;
    tree_free(renamed);
    return NULL;
}

/* The engine draws and reads the batch of a training step through the two functions below. */
struct training_batch {
    struct stage *stage;
    struct team *team;
    struct batch_selection selection;
    struct feed feed;
    const float *weights;
};

static size_t draw_batch(void *context) {
    struct training_batch *batch = context;
    struct batch_selection *selection = &batch->selection;
    size_t tiles =
        feeder_draw(&batch->stage->feeder, &selection->order, selection->position, batch->team);
    batch->feed = selection_feed(selection);
    batch->weights = selection_weigh(selection);
    return tiles;
}

static struct step_rows select_rows(void *context, struct slice rows) {
    struct training_batch *batch = context;
    batch->selection.first_row = rows.first;
    return (struct step_rows){batch->feed, batch->weights ? batch->weights + rows.first : NULL};
}

bool stage_train(struct stage *stage, uint64_t step, uint64_t position,
                 const struct exec_context *exec, struct error *error) {
    struct engine *engine = stage->engine;
    const bool whole_set = engine->type->steps_over_whole_set;
    const uint64_t seed = (uint64_t)stage->run->seed;
    struct training_batch batch = {
        .stage = stage,
        .team = exec->team,
        .selection =
            {
                .feeder = &stage->feeder,
                .dataset = stage->train.dataset,
                .indices = feeder_indices(&stage->feeder),
                .order = {.subset = &stage->train,
                          .shuffled = stage->spec->data.shuffle && !whole_set,
                          .seed = seed,
                          .rows = stage_step_rows(stage)},
                .position = whole_set ? 0 : position,
                .numbers = stage->recurrence.train,
                .training = true,
                .random = random_stream(seed, RANDOM_STEP, whole_set ? 0 : step),
            },
    };
    const struct engine_step engine_step = {
        .index = step - stage->span->begin,
        .random = random_stream(seed, RANDOM_STEP, step),
        .rows = batch.selection.order.rows,
        .team = exec->team,
        .stop = &exec->control->stop,
        .tally = &stage->loop,
        .draw = draw_batch,
        .select = select_rows,
        .context = &batch,
    };
    return engine->type->train_step(engine, &engine_step, &stage->changed_early, error);
}

struct set_evaluation {
    struct stage *stage;
    size_t set;      /* among the stage's `evals` */
    size_t position; /* in it, of this worker's part of the batch */
    const struct exec_context *exec;
    bool ok; /* the last batch went into the tally, in every worker */
    struct error *error;
};

/* A row of padding repeats a real example, which goes through the model and is not counted. A
 * worker whose engine fails still adds to the tally, since the others wait for it there. */
static void evaluate_shard(void *unused, void *const *arguments, size_t rows, size_t real_rows) {
    (void)unused;
    struct set_evaluation *evaluation = arguments[0];
    struct stage *stage = evaluation->stage;
    const struct subset *set = &stage->evals[evaluation->set];
    struct batch_selection selection = {
        .feeder = &stage->feeder,
        .dataset = set->dataset,
        .indices = arguments[1],
        .order = {.subset = set, .rows = real_rows},
        .position = evaluation->position,
        .numbers = stage->recurrence.evals[evaluation->set],
    };
    for (size_t i = real_rows; i < rows; i++)
        selection.indices[i] = selection.indices[0];
    struct batch_result result = {0};
    struct abandon_scope scope;
    abandon_scope_begin(&scope, &evaluation->exec->control->stop);
    bool ran = stage->engine->type->forward(stage->engine, &result, selection_feed(&selection),
                                            rows, evaluation->exec->team, evaluation->error);
    (void)abandon_scope_end(&scope);
    result.rows = real_rows;
    result.abandoned |= !ran;
    evaluation->ok = tally_add(&stage->evaluation, &result);
    if (ran && !evaluation->ok)
        (void)fail_stopped(evaluation->error);
}

/* Ranking many examples for many classes takes long enough to be abandoned. */
static json_t *finish_set(const struct stage *stage, const struct exec_context *exec,
                          struct error *error) {
    struct abandon_scope scope;
    abandon_scope_begin(&scope, &exec->control->stop);
    json_t *values = tally_values(&stage->evaluation);
    bool whole = check_scope_end(&scope, error);
    if (!collective_agree(exec->collective, whole, error)) {
        json_decref(values);
        return NULL;
    }
    json_object_set_new(values, "examples", json_size(tally_examples(&stage->evaluation)));
    return values;
}

static json_t *evaluate_set(struct stage *stage, size_t index, const struct exec_context *exec,
                            struct error *error) {
    const struct subset *set = &stage->evals[index];
    size_t examples = stage_examples_evaluated(stage, set), workers = stage->partition.workers;
    size_t *indices = feeder_indices(&stage->feeder);
    struct set_evaluation evaluation = {stage, index, .exec = exec, .error = error};
    struct sharded_call call = {
        .shards = 1,
        .min_shard_rows = size_min(stage->feeder.pass_rows, size_div_up(examples, workers)),
        .arguments = {{&evaluation}, {indices, DTYPE_U64, 1}},
        .argument_count = 2,
        .function = evaluate_shard,
    };
    tally_clear(&stage->evaluation);
    for (struct slice batch = {0}; batch.first < examples; batch.first += batch.count) {
        if (!exec_poll_control(exec, error))
            return NULL;
        batch.count = size_min(examples - batch.first, call.min_shard_rows * workers);
        struct slice shard = slice_of(batch, collective_rank(exec->collective), workers);
        call.rows = shard.count;
        evaluation.position = shard.first;
        subset_sample(indices, set, shard.first, shard.count, false, 0);
        if (shard.count)
            pad_shard_unpad(&call, feeder_spare(&stage->feeder));
        else
            evaluation.ok =
                tally_add(&stage->evaluation, &(struct batch_result){0}) || fail_stopped(error);
        if (!evaluation.ok)
            return NULL;
    }
    return finish_set(stage, exec, error);
}

json_t *stage_evaluate(struct stage *stage, const struct exec_context *exec, struct error *error) {
    json_t *results = json_object();
    for (size_t i = 0; i < stage->spec->data.eval_count; i++) {
        json_t *values = evaluate_set(stage, i, exec, error);
        if (!values) {
            json_decref(results);
            return NULL;
        }
        json_object_set_new(results, stage->spec->data.evals[i].split.text, values);
    }
    return results;
}

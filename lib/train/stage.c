/* Joining a stage's data to its engine. Owned by the job's thread. */
#include "train/stage.h"

#include <math.h>
#include <stdlib.h>

#include "base/random.h"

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
        const bool is_of_train = eval->fraction || eval->has_folds;
        if (is_of_train && !data->train.source)
            return fail_key(error, eval->from.path.text, eval->has_folds ? "folds" : "fraction",
                            "needs data.train");
        dataset = is_of_train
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
    const bool on_gpu = stage->run->job.device == DEVICE_CUDA;
    struct engine *engine = stage->engine =
        (on_gpu ? engine_new_on_gpu : engine_new)(&stage->spec->engine, error);
    if (!engine || !engine->type->build(engine, &problem, error))
        return false;
    return !stage->trains || feeder_augment(&stage->feeder, &data->augment, problem.fields, engine,
                                            key_path("%s.augment", data->path.text).text, error);
}

static bool check_fresh_start(const struct stage *stage, struct error *error) {
    const struct engine_type *type = stage->spec->engine.type;
    if (!stage->trains)
        return true;
    if (stage->run->staged && (type->starts_afresh || stage->engine->folds))
        return fail_key(error, "", "stages", "are not for a model with \"%s\"",
                        stage->engine->folds ? "folds" : type->model_key);
    return !type->starts_afresh || !stage->run->trainer.init_from.path ||
           fail_key(error, "trainer", "init_from",
                    "is not for a model with \"%s\", which starts afresh", type->model_key);
}

static bool check_out_of_fold(const struct stage *stage, const struct eval_spec *eval,
                              struct error *error) {
    const size_t folds = stage->engine->folds;
    if (stage->run->trainer.eval_batches)
        return fail_key(error, "trainer", "eval_batches", "cannot limit an evaluation by folds");
    return (folds && eval->folds == folds) ||
           fail_key(error, eval->from.path.text, "folds", "is %zu, but the model has %zu",
                    eval->folds, folds);
}

/* An evaluation needs the folds only for a set that is scored out of fold. */
static bool draw_folds(struct stage *stage, struct error *error) {
    const struct data_spec *data = &stage->spec->data;
    if (!stage->engine->folds && !data_spec_check_split_is_used(data, error))
        return false;
    size_t set = 0;
    while (set < data->eval_count && !data->evals[set].has_folds)
        set++;
    if (set == data->eval_count)
        return !stage->trains || !stage->engine->folds ||
               stage_folds_draw(&stage->folds, stage->engine->folds, &stage->train, "model", error);
    struct subset *rows = &stage->evals[set];
    if (!check_out_of_fold(stage, &data->evals[set], error) ||
        !stage_folds_draw(&stage->folds, stage->engine->folds, rows,
                          data->evals[set].from.path.text, error))
        return false;
    *rows = subset_of_rows(rows->dataset, &stage->folds.all_held_out);
    return true;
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
    if (!build_engine(stage, error) || !check_fresh_start(stage, error) ||
        !draw_folds(stage, error))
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

static size_t most_loop_steps(const struct stage *stage) {
    const struct span *span = stage->span;
    return size_min(size_min(stage->run->trainer.steps_per_loop, span->end - span->begin),
                    (size_t)ceil(span->epochs.period) + 1);
}

static void plan_tallies(struct stage *stage) {
    const struct engine *engine = stage->engine;
    const size_t tallied = engine->needs.tallied_rows;
    size_t largest_set = 0;
    for (size_t i = 0; i < stage->spec->data.eval_count; i++)
        largest_set = size_max(largest_set, stage_examples_evaluated(stage, &stage->evals[i]));
    plan_tally(stage, &stage->loop,
               tallied ? tallied : size_mul(most_loop_steps(stage), most_step_rows(stage)));
    plan_tally(stage, &stage->evaluation, largest_set);
    plan_tally(stage, &stage->fold_tally, stage->folds.count ? largest_set : 0);
    stage->member_tallies = memory_new(engine->member_count, sizeof *stage->member_tallies);
    for (size_t i = 0; i < engine->member_count; i++)
        plan_tally(stage, &stage->member_tallies[i], largest_set);
    stage->breakdown = json_object();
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
        .seed = (uint64_t)run->seed,
        .keep_inputs = metric_list_reads_inputs(&run->metrics),
        .step_rows = most_step_rows(stage),
        .partition = stage->partition,
        .timebase = span->timebase,
        .loop_steps = most_loop_steps(stage),
        .data_path = data->path.text,
        .steady_examples =
            stage->trains && !augment_is_on(&data->augment) && !dataset_draws(stage->train.dataset),
    };
    if (!stage->engine->type->plan(stage->engine, &plan, error))
        return false;
    feeder_plan(&stage->feeder, size_max(plan.step_rows, data->batch_size), plan.rows);
    plan_tallies(stage);
    return samples_plan(&stage->samples, &run->trainer.samples, stage->engine,
                        dataset_preprocessor(stage_dataset(stage))->codec, threads, error);
}

size_t stage_memory_bytes(const struct stage *stage) {
    size_t bytes = size_add(stage->engine->needs.memory_bytes, feeder_memory_bytes(&stage->feeder));
    bytes = size_add(bytes, samples_memory_bytes(&stage->samples));
    if (stage->folds.count)
        bytes = size_add(bytes, tally_memory_bytes(&stage->fold_tally));
    const size_t alike = 1 + stage->engine->member_count;
    bytes = size_add(bytes, size_mul(alike, tally_memory_bytes(&stage->evaluation)));
    return size_add(bytes, tally_memory_bytes(&stage->loop));
}

bool stage_start(struct stage *stage, struct error *error) {
    struct engine *engine = stage->engine;
    if (!engine->type->start(engine, error) || !feeder_start(&stage->feeder, error) ||
        !samples_start(&stage->samples, error))
        return false;
    if (!tally_start(&stage->loop, error) || !tally_start(&stage->evaluation, error))
        return false;
    if (stage->folds.count && !tally_start(&stage->fold_tally, error))
        return false;
    for (size_t i = 0; i < engine->member_count; i++)
        if (!tally_start(&stage->member_tallies[i], error))
            return false;
    if (stage->recurrence.cached)
        engine->type->start_cache(engine, stage->recurrence.cached);
    return true;
}

void stage_done(struct stage *stage) {
    samples_done(&stage->samples);
    feeder_done(&stage->feeder);
    tally_done(&stage->loop);
    tally_done(&stage->evaluation);
    tally_done(&stage->fold_tally);
    for (size_t i = 0; stage->member_tallies && i < stage->engine->member_count; i++)
        tally_done(&stage->member_tallies[i]);
    free(stage->member_tallies);
    stage->member_tallies = NULL;
    json_decref(stage->breakdown);
    stage->breakdown = NULL;
    stage_folds_done(&stage->folds);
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

/* The engine draws and reads the batch of a training step through the functions below. */
struct training_batch {
    struct stage *stage;
    struct team *team;
    struct batch_selection selection;
    struct feed feed;
};

static size_t draw_batch(void *context) {
    struct training_batch *batch = context;
    struct stage *stage = batch->stage;
    struct batch_selection *selection = &batch->selection;
    batch->feed = selection_feed(selection);
    if (stage->whole_set_is_drawn)
        return 0;
    size_t tiles = feeder_draw(&stage->feeder, &selection->order, selection->position, batch->team);
    stage->drawn_weights = selection_weigh(selection);
    stage->whole_set_is_drawn = stage->engine->type->steps_over_whole_set;
    return tiles;
}

static struct step_rows select_rows(void *context, struct slice rows) {
    struct training_batch *batch = context;
    batch->selection.first_row = rows.first;
    const float *weights = batch->stage->drawn_weights;
    return (struct step_rows){batch->feed, weights ? weights + rows.first : NULL};
}

static size_t fold_of(void *context, size_t row) {
    const struct training_batch *batch = context;
    return batch->stage->folds.of_example[batch->selection.indices[row]];
}

bool stage_train(struct stage *stage, uint64_t step, uint64_t position, bool ends_loop,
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
        .ends_loop = ends_loop,
        .draw = draw_batch,
        .select = select_rows,
        .fold_of = fold_of,
        .folds_follow_time = stage->folds.follow_time,
        .context = &batch,
    };
    return engine->type->train_step(engine, &engine_step, &stage->changed_early, error);
}

/* Joining a stage's data, model and optimizer. Owned by the job's thread. */
#include "train/stage.h"

#include <math.h>

#include "base/abandon.h"
#include "base/json.h"
#include "base/random.h"
#include "base/text.h"
#include "data/features/table_dataset.h"
#include "data/shard.h"
#include "params/weights.h"
#include "train/deepen.h"

bool exec_poll_control(const struct exec_context *exec, struct error *error) {
    bool going = !atomic_load(&exec->control->stop) || fail(error, ERROR_STOPPED, "stopped");
    size_t allowed = atomic_load(&exec->control->threads);
    if (!collective_agree_on(exec->collective, going, &allowed, error))
        return false;
    atomic_fetch_add_explicit(&exec->control->pulse, 1, memory_order_relaxed);
    team_resize(exec->team, size_min(allowed ? allowed : TEAM_MAX, exec->useful_threads));
    return true;
}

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
    const struct graph *graph = stage->spec->graph;
    const struct loss *loss = graph_loss(graph);
    const struct node *reader = graph_id_reader(graph, FIELD_INPUTS);
    if (reader && dataset_table(dataset) && !dataset_fields(dataset)[FIELD_INPUTS].ids)
        return fail_key(error, reader->path.text, "inputs", "a table's ids are in \"categories\"");
    if (reader && !dataset_check_ids(dataset, FIELD_INPUTS, reader->vocabulary, error))
        return false;
    if (loss->vocabulary)
        return dataset_check_ids(dataset, FIELD_LABELS, loss->vocabulary, error);
    if (loss->type->kind == OUTPUT_BINARY)
        return dataset_check_probabilities(dataset, error);
    return !(loss_takes_class_ids(loss) || stage->feeder.classes) ||
           dataset_check_classes(dataset, loss->outputs, error);
}

bool stage_check_labels(const struct stage *stage, struct error *error) {
    for (size_t i = 0; i < stage->spec->data.eval_count; i++)
        if (!check_labels(stage, stage->evals[i].dataset, error))
            return false;
    return !stage->trains || check_labels(stage, stage->train.dataset, error);
}

/* A run has one encoder. */
static bool check_same_columns(const struct stage_spec *spec, const struct stage_spec *first,
                               struct error *error) {
    const char *key = data_spec_changed_meaning(json_object_get(spec->json, "data"),
                                                json_object_get(first->json, "data"));
    return !key ||
           fail_key(error, spec->data.path.text, key, "cannot change from one stage to the next");
}

bool stage_open(struct stage *stage, const struct spec *run, size_t index,
                struct dataset_registry *datasets, struct error *error) {
    const struct stage_spec *spec = &run->stages[index];
    stage->run = run;
    stage->spec = spec;
    stage->trains = mode_trains(run->job.mode);
    if (!spec->graph)
        return fail_key(error, "", "model", "is required where there is no checkpoint to give it");
    if (!stage->trains && spec->data.eval_count == 0)
        return fail_key(error, "data", "eval", "is required: there is nothing to evaluate on");
    if (!check_same_columns(spec, run->stages, error) || !open_data(stage, datasets, error))
        return false;

    const struct dataset *first = stage->trains ? stage->train.dataset : stage->evals[0].dataset;
    for (size_t i = 0; i < spec->data.eval_count; i++)
        if (!check_alike(stage->evals[i].dataset, first, spec->data.evals[i].from.path.text, error))
            return false;
    if (!graph_build(spec->graph, dataset_fields(first), &run->loss, error))
        return false;
    if (stage->trains && !feeder_augment(&stage->feeder, &spec->data.augment, spec->graph,
                                         key_path("%s.augment", spec->data.path.text).text, error))
        return false;
    graph_fuse(spec->graph);
    return metric_list_check(&run->metrics, graph_loss(spec->graph), error) &&
           stage_check_labels(stage, error);
}

static size_t examples_evaluated(const struct stage *stage, const struct subset *set) {
    size_t batches = stage->run->trainer.eval_batches;
    return size_min(set->count,
                    batches ? size_mul(batches, stage->spec->data.batch_size) : SIZE_MAX);
}

/* A lone value is its own mean: the layer would hide its input, and learn a variance of 0. */
static bool check_batch_statistics(const struct stage_spec *spec, size_t passes,
                                   struct error *error) {
    for (size_t i = 0; spec->data.batch_size / passes == 1 && i < spec->graph->node_count; i++) {
        const struct node *node = spec->graph->nodes[i];
        if (node_sum_count(node) == 0 || node_size(node) > shape_last(&node->shape))
            continue;
        error_set_key(error, passes > 1 ? "trainer" : spec->data.path.text,
                      passes > 1 ? "micro_batches" : "batch_size",
                      "is %zu, which leaves the %s \"%s\" a single value for each channel", passes,
                      node->type->name, node->name);
        return fail_hint(error, "use a larger batch or a layer_norm, or freeze that layer");
    }
    return true;
}

static bool plan_training(const struct stage *stage, struct error *error) {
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
    if (!optimizer_build(spec->optimizer, stage_params(stage), &stage->span->timebase,
                         trainer->precision == PRECISION_MIXED_FLOAT16, error))
        return false;
    optimizer_partition(spec->optimizer, &stage->partition);
    return check_batch_statistics(spec, trainer->micro_batches, error);
}

bool stage_plan(struct stage *stage, const struct span *span, size_t threads,
                struct collective *collective, struct error *error) {
    const struct stage_spec *spec = stage->spec;
    const struct spec *run = stage->run;
    stage->span = span;
    stage->partition = (struct partition){spec->data.batch_size, run->trainer.micro_batches,
                                          job_workers(&run->job), collective};
    if (stage->trains && !plan_training(stage, error))
        return false;
    feeder_plan(&stage->feeder, spec->data.batch_size, partition_largest_shard(&stage->partition));
    graph_fit(spec->graph, stage->feeder.pass_rows);
    struct model_options options = {
        .rows = stage->feeder.pass_rows,
        .threads = threads,
        .trains = stage->trains,
        .keep_inputs = metric_list_reads_inputs(&run->metrics),
        .precision = run->trainer.precision,
        .kernels = kernels_best(),
    };
    stage->model = model_new(spec->graph, &options);

    size_t loop_steps = size_min(size_min(run->trainer.steps_per_loop, span->end - span->begin),
                                 (size_t)ceil(span->epochs.period) + 1);
    size_t largest_set = 0;
    for (size_t i = 0; i < spec->data.eval_count; i++)
        largest_set = size_max(largest_set, examples_evaluated(stage, &stage->evals[i]));
    tally_init(&stage->loop, &run->metrics, graph_loss(spec->graph), node_size(spec->graph->inputs),
               size_mul(loop_steps, spec->data.batch_size));
    tally_init(&stage->evaluation, &run->metrics, graph_loss(spec->graph),
               node_size(spec->graph->inputs), largest_set);
    tally_partition(&stage->loop, &stage->partition);
    tally_partition(&stage->evaluation, &stage->partition);
    return true;
}

size_t stage_memory_bytes(const struct stage *stage) {
    size_t bytes = size_add(model_memory_bytes(stage->model), feeder_memory_bytes(&stage->feeder));
    bytes = size_add(
        bytes, size_add(tally_memory_bytes(&stage->loop), tally_memory_bytes(&stage->evaluation)));
    return size_add(bytes, stage->trains ? optimizer_memory_bytes(stage->spec->optimizer) : 0);
}

bool stage_start(struct stage *stage, struct error *error) {
    return model_start(stage->model, error) && feeder_start(&stage->feeder, error) &&
           tally_start(&stage->loop, error) && tally_start(&stage->evaluation, error) &&
           (!stage->trains || optimizer_start(stage->spec->optimizer, kernels_best(), error));
}

void stage_initialise(const struct stage *stage, struct team *team) {
    const struct param_list *params = stage_params(stage);
    for (size_t i = 0; i < params->count; i++)
        param_initialise(params->items[i], (uint64_t)stage->run->seed, team);
}

void stage_done(struct stage *stage) {
    model_free(stage->model);
    stage->model = NULL;
    feeder_done(&stage->feeder);
    tally_done(&stage->loop);
    tally_done(&stage->evaluation);
    if (stage->trains)
        optimizer_stop(stage->spec->optimizer);
}

struct tree *stage_inheritance(const struct stage *stage, const struct stage *before,
                               struct error *error) {
    struct tree *weights = weights_of_model(stage_params(before));
    struct tree *renamed = tree_rename(weights, &stage->spec->renames, error);
    if (!renamed && !*error->param)
        error_locate(error, stage->spec->path.text, "rename");
    tree_free(weights);
    const char *stack = stage->spec->deepen;
    if (!renamed || !stack ||
        deepen(renamed, stage_params(stage), stack, stage->spec->path.text, error))
        return renamed;
    tree_free(renamed);
    return NULL;
}

void stage_list_params(const struct stage *stage, struct tensor_list *list) {
    const struct param_list *params = stage_params(stage);
    for (size_t i = 0; i < params->count; i++) {
        const struct param *param = params->items[i];
        tensor_list_add(list, text_new(WEIGHTS_PREFIX "%s", param->name), DTYPE_F32, param->shape,
                        param->value);
    }
}

static void enter_pass(const struct partition *partition, size_t pass, struct batch *batch) {
    struct slice shard = partition_shard(partition, pass);
    batch->first_row = shard.first;
    batch->rows = shard.count;
    batch->shared_rows = partition_pass(partition, pass).count;
}

/* A loss over tokens is a mean over those of the whole batch, however it is split. */
static void count_tokens(const struct stage *stage, struct batch *batch) {
    const struct partition *partition = &stage->partition;
    if (partition_is_whole(partition) || !graph_loss(stage->spec->graph)->vocabulary)
        return;
    double tokens = 0;
    for (size_t pass = 0; pass < partition->passes && !abandon_is_due(); pass++) {
        enter_pass(partition, pass, batch);
        tokens += (double)model_count_tokens(stage->model, batch);
    }
    collective_sum(partition->collective, &tokens, 1);
    batch->labels_per_row = (float)tokens / (float)partition->rows;
}

static bool train_passes(struct stage *stage, struct batch *batch, const float *weights,
                         struct team *team) {
    struct optimizer *optimizer = stage->spec->optimizer;
    for (size_t pass = 0; pass < stage->partition.passes; pass++) {
        enter_pass(&stage->partition, pass, batch);
        batch->row_weights = weights ? weights + batch->first_row : NULL;
        struct batch_result outcome = model_train(stage->model, batch, team);
        stage->changed_early = pass > 0 || outcome.changed_statistics ||
                               (outcome.sent_gradients && !optimizer_collects(optimizer));
        if (!tally_add(&stage->loop, &outcome))
            return false;
        optimizer_end_pass(optimizer);
        profile_end_chore(batch->profile, CHORE_METRICS, 1);
    }
    return true;
}

bool stage_train(struct stage *stage, uint64_t step, uint64_t position,
                 const struct exec_context *exec) {
    struct team *team = exec->team;
    const struct data_spec *data = &stage->spec->data;
    struct optimizer *optimizer = stage->spec->optimizer;
    struct profile *profile = profile_begin_step(model_profile(stage->model), team_size(team));
    struct batch batch = {
        .loss_weight = optimizer_loss_scale(optimizer) / (float)data->batch_size,
        .random = random_stream((uint64_t)stage->run->seed, RANDOM_STEP, step),
        .sink = optimizer_begin(optimizer, step - stage->span->begin),
        .collective = stage->partition.collective,
        .profile = profile,
    };
    struct selection selection = {&stage->feeder, stage->train.dataset,
                                  feeder_indices(&stage->feeder), &batch};
    const struct order order = {&stage->train, data->shuffle, (uint64_t)stage->run->seed};
    size_t tiles = feeder_draw(&stage->feeder, &order, position, team);
    batch.feed = selection_feed(&selection);
    const float *weights = selection_weigh(&selection);

    struct abandon_scope scope;
    abandon_scope_begin(&scope, &exec->control->stop);
    count_tokens(stage, &batch);
    profile_end_chore(profile, CHORE_DRAW, tiles);
    bool whole = train_passes(stage, &batch, weights, team);
    if (!abandon_scope_end(&scope) || !whole)
        return false;
    optimizer_end(optimizer, team);
    profile_end_chore(profile, CHORE_UPDATE, optimizer_end_tiles(optimizer));
    return true;
}

struct evaluation {
    struct stage *stage;
    const struct dataset *dataset;
    const struct exec_context *exec;
    bool whole; /* no worker has abandoned the batch */
};

/* A row of padding repeats a real example, which goes through the model and is not counted. */
static void evaluate_shard(void *result, void *const *arguments, size_t rows, size_t real_rows) {
    (void)result;
    struct evaluation *evaluation = arguments[0];
    struct selection selection = {&evaluation->stage->feeder, evaluation->dataset, arguments[1]};
    for (size_t i = real_rows; i < rows; i++)
        selection.indices[i] = selection.indices[0];
    struct batch batch = {.rows = rows, .feed = selection_feed(&selection)};
    struct abandon_scope scope;
    abandon_scope_begin(&scope, &evaluation->exec->control->stop);
    struct batch_result outcome =
        model_evaluate(evaluation->stage->model, &batch, evaluation->exec->team);
    (void)abandon_scope_end(&scope);
    outcome.rows = real_rows;
    evaluation->whole = tally_add(&evaluation->stage->evaluation, &outcome);
}

/* Ranking many examples for many classes takes long enough to be abandoned. */
static json_t *finish_set(const struct stage *stage, const struct exec_context *exec,
                          struct error *error) {
    struct abandon_scope scope;
    abandon_scope_begin(&scope, &exec->control->stop);
    json_t *values = tally_values(&stage->evaluation);
    bool whole = abandon_scope_end(&scope) || fail(error, ERROR_STOPPED, "stopped");
    if (!collective_agree(exec->collective, whole, error)) {
        json_decref(values);
        return NULL;
    }
    json_object_set_new(values, "examples", json_size(tally_examples(&stage->evaluation)));
    return values;
}

static json_t *evaluate_set(struct stage *stage, const struct subset *set,
                            const struct exec_context *exec, struct error *error) {
    size_t examples = examples_evaluated(stage, set), workers = stage->partition.workers;
    size_t *indices = feeder_indices(&stage->feeder);
    struct evaluation evaluation = {stage, set->dataset, exec};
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
        subset_sample(indices, set, shard.first, shard.count, false, 0);
        if (shard.count)
            pad_shard_unpad(&call, feeder_spare(&stage->feeder));
        else
            evaluation.whole = tally_add(&stage->evaluation, &(struct batch_result){0});
        if (!evaluation.whole) {
            error_set(error, ERROR_STOPPED, "stopped");
            return NULL;
        }
    }
    return finish_set(stage, exec, error);
}

json_t *stage_evaluate(struct stage *stage, const struct exec_context *exec, struct error *error) {
    json_t *results = json_object();
    for (size_t i = 0; i < stage->spec->data.eval_count; i++) {
        json_t *values = evaluate_set(stage, &stage->evals[i], exec, error);
        if (!values) {
            json_decref(results);
            return NULL;
        }
        json_object_set_new(results, stage->spec->data.evals[i].split.text, values);
    }
    return results;
}

/* Joining a stage's data, model and optimizer. Owned by the job's thread. */
#include "train/stage.h"

#include <math.h>

#include "base/json.h"
#include "base/text.h"

bool crew_muster(const struct crew *crew, struct error *error) {
    if (atomic_load(&crew->control->stop))
        return fail(error, ERROR_STOPPED, "stopped");
    size_t allowed = atomic_load(&crew->control->threads);
    team_resize(crew->team, size_min(allowed ? allowed : TEAM_MAX, crew->useful_threads));
    return true;
}

static bool hold_out(struct stage *stage, size_t set, const struct dataset *dataset,
                     struct error *error) {
    const struct eval_spec *eval = &stage->spec->data.evals[set];
    size_t examples = dataset_examples(dataset);
    size_t count = (size_t)fmax(nearbyint(eval->fraction * (double)examples), 1);
    if (count >= examples)
        return fail_key(error, eval->from.path.text, "fraction",
                        "leaves none of the %zu examples to train on", examples);
    stage->evals[set] = subset_split(dataset, count, (uint64_t)stage->run->seed, &stage->train);
    return true;
}

static bool open_data(struct stage *stage, struct shelf *shelf, struct error *error) {
    const struct data_spec *data = &stage->spec->data;
    bool evaluates = stage->run->job.mode != MODE_TRAIN || stage->run->trainer.run_post_eval;
    const struct dataset *dataset;
    if (stage->trains) {
        if (!(dataset = shelf_open(shelf, &data->train, "train", true, error)))
            return false;
        stage->train = subset_whole(dataset);
    }
    for (size_t i = 0; i < data->eval_count; i++) {
        const struct eval_spec *eval = &data->evals[i];
        if (eval->fraction && !data->train.source)
            return fail_key(error, eval->from.path.text, "fraction", "needs data.train");
        dataset = eval->fraction
                      ? shelf_open(shelf, &data->train, "train", true, error)
                      : shelf_open(shelf, &eval->from, eval->split.text, evaluates, error);
        if (!dataset)
            return false;
        stage->evals[i] = subset_whole(dataset);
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
    for (size_t i = 0; i < dataset_field_count(dataset); i++) {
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

static bool check_labels(const struct dataset *dataset, const struct loss *loss,
                         struct error *error) {
    return !loss_takes_class_ids(loss) || dataset_check_classes(dataset, loss->outputs, error);
}

bool stage_open(struct stage *stage, const struct spec *run, size_t index, struct shelf *shelf,
                struct error *error) {
    const struct stage_spec *spec = &run->stages[index];
    stage->run = run;
    stage->spec = spec;
    stage->trains = mode_trains(run->job.mode);
    if (!spec->graph)
        return fail_key(error, "", "model", "is required where there is no checkpoint to give it");
    if (!stage->trains && spec->data.eval_count == 0)
        return fail_key(error, "data", "eval", "is required: there is nothing to evaluate on");
    if (!open_data(stage, shelf, error))
        return false;

    const struct dataset *first = stage->trains ? stage->train.dataset : stage->evals[0].dataset;
    if (!graph_build(spec->graph, dataset_fields(first), &run->loss, error))
        return false;
    const struct loss *loss = graph_loss(spec->graph);
    if (!metric_list_check(&run->metrics, loss, error) || !check_labels(first, loss, error))
        return false;
    for (size_t i = 0; i < spec->data.eval_count; i++)
        if (!check_alike(stage->evals[i].dataset, first, spec->data.evals[i].from.path.text,
                         error) ||
            !check_labels(stage->evals[i].dataset, loss, error))
            return false;
    return true;
}

bool stage_plan(struct stage *stage, const struct timebase *timebase, size_t threads,
                struct error *error) {
    (void)timebase;
    const struct stage_spec *spec = stage->spec;
    if (stage->trains && !optimizer_build(spec->optimizer, stage_params(stage), error))
        return false;
    struct model_options options = {
        .rows = spec->data.batch_size,
        .threads = threads,
        .trains = stage->trains,
        .kernels = kernels_best(),
    };
    stage->model = model_new(spec->graph, &options);
    tally_init(&stage->loop, &stage->run->metrics, graph_loss(spec->graph));
    tally_init(&stage->evaluation, &stage->run->metrics, graph_loss(spec->graph));
    return true;
}

static size_t indices_bytes(const struct stage *stage) {
    return stage->spec->data.batch_size * sizeof(size_t);
}

size_t stage_memory_bytes(const struct stage *stage) {
    size_t bytes = size_add(model_memory_bytes(stage->model), indices_bytes(stage));
    return size_add(bytes, stage->trains ? optimizer_memory_bytes(stage->spec->optimizer) : 0);
}

bool stage_start(struct stage *stage, struct error *error) {
    return model_start(stage->model, error) &&
           arena_init(&stage->indices, indices_bytes(stage), "a batch", error) &&
           (!stage->trains || optimizer_start(stage->spec->optimizer, kernels_best(), error));
}

void stage_done(struct stage *stage) {
    model_free(stage->model);
    stage->model = NULL;
    arena_done(&stage->indices);
    if (stage->trains)
        optimizer_stop(stage->spec->optimizer);
}

void stage_list_params(const struct stage *stage, struct tensor_list *list) {
    const struct param_list *params = stage_params(stage);
    for (size_t i = 0; i < params->count; i++) {
        const struct param *param = params->items[i];
        tensor_list_add(list, text_new("params/%s", param->name), DTYPE_F32, param->shape,
                        param->value);
    }
}

struct selection {
    const struct dataset *dataset;
    size_t *indices;
};

static void read_selection(void *context, size_t field, size_t first_row, size_t rows, void *out) {
    const struct selection *selection = context;
    dataset_read(selection->dataset, field, selection->indices + first_row, rows, out);
}

void stage_train(struct stage *stage, uint64_t update, uint64_t position, struct team *team) {
    const struct data_spec *data = &stage->spec->data;
    struct selection selection = {stage->train.dataset, (size_t *)stage->indices.base};
    subset_sample(selection.indices, &stage->train, position, data->batch_size, data->shuffle,
                  (uint64_t)stage->run->seed);
    struct batch batch = {
        .rows = data->batch_size,
        .feed = {read_selection, &selection},
        .loss_weight = 1 / (float)data->batch_size,
        .sink = optimizer_begin(stage->spec->optimizer, update),
    };
    struct outcome outcome = model_train(stage->model, &batch, team);
    tally_add(&stage->loop, &outcome);
}

static json_t *evaluate_set(struct stage *stage, const struct subset *set, const struct crew *crew,
                            struct error *error) {
    size_t batch_size = stage->spec->data.batch_size, batches = stage->run->trainer.eval_batches;
    size_t examples = batches ? size_min(set->count, size_mul(batches, batch_size)) : set->count;
    struct selection selection = {set->dataset, (size_t *)stage->indices.base};
    tally_clear(&stage->evaluation);
    for (size_t position = 0; position < examples; position += batch_size) {
        if (!crew_muster(crew, error))
            return NULL;
        struct batch batch = {
            .rows = size_min(examples - position, batch_size),
            .feed = {read_selection, &selection},
        };
        subset_sample(selection.indices, set, position, batch.rows, false, 0);
        struct outcome outcome = model_evaluate(stage->model, &batch, crew->team);
        tally_add(&stage->evaluation, &outcome);
    }
    json_t *values = tally_values(&stage->evaluation);
    json_object_set_new(values, "examples", json_size(tally_examples(&stage->evaluation)));
    return values;
}

json_t *stage_evaluate(struct stage *stage, const struct crew *crew, struct error *error) {
    json_t *results = json_object();
    for (size_t i = 0; i < stage->spec->data.eval_count; i++) {
        json_t *values = evaluate_set(stage, &stage->evals[i], crew, error);
        if (!values) {
            json_decref(results);
            return NULL;
        }
        json_object_set_new(results, stage->spec->data.evals[i].split.text, values);
    }
    return results;
}

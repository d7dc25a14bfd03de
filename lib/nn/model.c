/* A model's memory holds its weights, and then that of its two plans. */
#include "nn/model.h"

#include <assert.h>
#include <stdlib.h>

#include "base/memory.h"
#include "nn/execution.h"
#include "nn/layers/token_loss.h"

struct model {
    const struct graph *graph;
    struct model_options options;
    /* They never run together, so they share all memory but that which has to last. */
    struct executor training, evaluation;
    size_t weights_bytes;
    struct profile *profile;
    struct arena arena;
};

static bool is_wide(const struct graph *graph, const struct model_options *options) {
    if (options->schedule == SCHEDULE_SHARDED || !schedule_can_be_wide(graph))
        return false;
    return options->schedule == SCHEDULE_WIDE || schedule_suits_wide(graph, options->rows);
}

struct model *model_new(const struct graph *graph, const struct model_options *options) {
    struct model *model = memory_new(1, sizeof *model);
    model->graph = graph;
    model->options = *options;
    struct program_options program = {
        .schedule = {.wide = is_wide(graph, options),
                     .all_outputs = options->predicts,
                     .rows = options->rows,
                     .packed_rows = options->wave_rows},
        .keep_inputs = options->keep_inputs,
        .precision = options->precision,
    };
    model->training = model->evaluation = (struct executor){.graph = graph, options->kernels};
    plan_init(&model->evaluation.plan, graph, &program);
    program.schedule.training = true;
    if (options->trains)
        plan_init(&model->training.plan, graph, &program);
    if (!options->all_threads)
        model->options.threads = model_useful_threads(model);
    model->training.threads = model->evaluation.threads = model->options.threads;
    for (size_t i = 0; i < graph->params.count; i++)
        arena_reserve(&model->weights_bytes, graph->params.items[i]->size * sizeof(float));
    return model;
}

void model_free(struct model *model) {
    if (!model)
        return;
    profile_free(model->profile);
    plan_done(&model->training.plan);
    plan_done(&model->evaluation.plan);
    arena_done(&model->arena);
    free(model);
}

size_t model_memory_bytes(const struct model *model) {
    const struct plan *training = &model->training.plan, *evaluation = &model->evaluation.plan;
    const size_t threads = model->options.threads;
    return size_add(
        model->weights_bytes,
        size_max(plan_memory_bytes(training, threads),
                 size_add(training->lasting_bytes, plan_memory_bytes(evaluation, threads))));
}

size_t model_useful_threads(const struct model *model) {
    return size_min(model->evaluation.plan.useful_threads, model->options.threads);
}

bool model_is_wide(const struct model *model) {
    return model->evaluation.plan.wide;
}

bool model_start(struct model *model, struct error *error) {
    if (!arena_init(&model->arena, model_memory_bytes(model), "the model", error))
        return false;
    if (model->options.trains)
        model->profile = profile_new(model->graph, &model->training.plan, model->options.threads);
    model->training.memory = model->arena.base + model->weights_bytes;
    model->evaluation.memory = model->training.memory + model->training.plan.lasting_bytes;
    size_t used = 0;
    for (size_t i = 0; i < model->graph->params.count; i++) {
        struct param *param = model->graph->params.items[i];
        param->value =
            (float *)(model->arena.base + arena_reserve(&used, param->size * sizeof(float)));
    }
    return true;
}

struct profile *model_profile(const struct model *model) {
    return model->profile;
}

void model_note_new_weights(struct model *model) {
    model->training.frozen_prepared = false;
}

struct batch_result model_evaluate(struct model *model, const struct batch *batch,
                                   struct team *team) {
    return execution_run(&model->evaluation, batch, team);
}

size_t model_count_tokens(struct model *model, const struct batch *batch) {
    assert(batch->rows <= model->options.rows);
    int32_t *labels = execution_result(&model->evaluation, model->evaluation.plan.program.labels);
    feed_read_ids(&batch->feed, FIELD_LABELS, 0, batch->rows, labels);
    return token_loss_count(graph_loss(model->graph), labels, batch->rows);
}

struct batch_result model_train(struct model *model, const struct batch *batch, struct team *team) {
    struct batch counted = *batch;
    if (graph_loss(model->graph)->vocabulary && batch->labels_per_row == 0)
        counted.labels_per_row = (float)model_count_tokens(model, batch) / (float)batch->rows;
    return execution_run(&model->training, &counted, team);
}

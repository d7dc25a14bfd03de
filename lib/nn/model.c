/* A model's memory holds its weights, then what its plans keep from step to step, and then what
 * they share. */
#include "nn/model.h"

#include <assert.h>
#include <stdlib.h>

#include "base/memory.h"
#include "nn/execution.h"
#include "nn/frozen.h"
#include "nn/layers/token_loss.h"

struct model {
    const struct graph *graph;
    struct model_options options;
    /* They never run together, so they share all memory but that which has to last. */
    struct executor training, evaluation;
    struct executor frozen; /* serves both, if the graph is split */
    struct frozen_split split;
    size_t weights_bytes;
    struct profile *profile;
    struct arena arena;
};

static bool is_wide(const struct graph *graph, const struct duty *duties,
                    const struct model_options *options) {
    if (options->schedule == SCHEDULE_SHARDED || !schedule_can_be_wide(graph))
        return false;
    return options->schedule == SCHEDULE_WIDE || schedule_suits_wide(graph, duties, options->rows);
}

static void plan_executor(struct executor *executor, const struct model *model,
                          const struct duty *duties, bool training) {
    const struct model_options *options = &model->options;
    const struct program_options program = {
        .schedule = {.training = training,
                     .wide = is_wide(model->graph, duties, options),
                     .all_outputs = options->predicts,
                     .rows = options->rows,
                     .packed_rows = options->wave_rows,
                     .duties = duties},
        .keep_inputs = options->keep_inputs,
        .precision = options->precision,
    };
    *executor = (struct executor){.graph = model->graph, options->kernels};
    plan_init(&executor->plan, model->graph, &program);
    /* An example's results must not depend on the others in its request. With packing or waves,
     * even a batch of fixed size has products whose number of rows does. */
    const bool uneven = executor->plan.wide || executor->plan.program.coverage_rule.length;
    executor->independent_rows = options->predicts || (uneven && !training);
}

static size_t threads_for(const struct model *model, const struct plan *plan) {
    const struct model_options *options = &model->options;
    return options->all_threads ? options->threads
                                : size_min(plan->useful_threads, options->threads);
}

struct model *model_new(const struct graph *graph, const struct model_options *options) {
    struct model *model = memory_new(1, sizeof *model);
    model->graph = graph;
    model->options = *options;
    if (options->may_split)
        frozen_split_init(&model->split, graph, options->keep_inputs);
    plan_executor(&model->evaluation, model, model->split.rest, false);
    if (options->trains)
        plan_executor(&model->training, model, model->split.rest, true);
    if (model->split.width) /* as for training, which prepares frozen weights once */
        plan_executor(&model->frozen, model, model->split.part, true);
    model->training.threads = model->evaluation.threads =
        threads_for(model, &model->evaluation.plan);
    model->frozen.threads = threads_for(model, &model->frozen.plan);
    model->frozen.independent_rows = true;
    for (size_t i = 0; i < graph->params.count; i++)
        arena_reserve(&model->weights_bytes, param_size_bytes(graph->params.items[i]));
    return model;
}

bool model_recompute(struct model *model) {
    return model->options.trains && plan_recompute(&model->training.plan, model->graph);
}

void model_free(struct model *model) {
    if (!model)
        return;
    profile_free(model->profile);
    plan_done(&model->training.plan);
    plan_done(&model->evaluation.plan);
    plan_done(&model->frozen.plan);
    frozen_split_done(&model->split);
    arena_done(&model->arena);
    free(model);
}

static size_t working_bytes(const struct executor *executor) {
    const size_t bytes = plan_memory_bytes(&executor->plan, executor->threads);
    return bytes == SIZE_MAX ? bytes : bytes - executor->plan.lasting_bytes;
}

static size_t working_offset(const struct model *model) {
    return size_add(model->weights_bytes,
                    size_add(model->frozen.plan.lasting_bytes, model->training.plan.lasting_bytes));
}

size_t model_memory_bytes(const struct model *model) {
    const size_t rest =
        size_max(working_bytes(&model->training), working_bytes(&model->evaluation));
    return size_add(working_offset(model), size_max(working_bytes(&model->frozen), rest));
}

size_t model_useful_threads(const struct model *model) {
    const size_t threads =
        size_max(model->frozen.plan.useful_threads, model->evaluation.plan.useful_threads);
    return size_min(threads, model->options.threads);
}

bool model_is_wide(const struct model *model) {
    return model->evaluation.plan.wide;
}

struct model_costs model_costs(const struct model *model) {
    return (struct model_costs){cost_of(&model->training.plan.program, model->graph),
                                cost_of(&model->evaluation.plan.program, model->graph),
                                cost_of(&model->frozen.plan.program, model->graph)};
}

bool model_start(struct model *model, struct error *error) {
    if (!arena_init(&model->arena, model_memory_bytes(model), "the model", error))
        return false;
    if (model->options.trains)
        model->profile = profile_new(model->graph, &model->frozen.plan, &model->training.plan,
                                     size_max(model->frozen.threads, model->training.threads));
    struct executor *executors[] = {&model->frozen, &model->training, &model->evaluation};
    unsigned char *lasting = model->arena.base + model->weights_bytes;
    for (size_t i = 0; i < COUNT_OF(executors); i++) {
        const size_t lasting_bytes = executors[i]->plan.lasting_bytes;
        executors[i]->memory = model->arena.base + working_offset(model) - lasting_bytes;
        executors[i]->lasting = lasting;
        lasting += lasting_bytes;
    }
    size_t used = 0;
    for (size_t i = 0; i < model->graph->params.count; i++) {
        struct param *param = model->graph->params.items[i];
        void *values = model->arena.base + arena_reserve(&used, param_size_bytes(param));
        param->value = param->is_narrow ? NULL : values;
        param->halves.bits = param->is_narrow ? values : NULL;
    }
    return true;
}

struct profile *model_profile(const struct model *model) {
    return model->profile;
}

void model_note_new_weights(struct model *model) {
    model->training.frozen_prepared = model->frozen.frozen_prepared = false;
}

size_t model_frozen_width(const struct model *model) {
    return model->split.width;
}

bool model_compute_frozen(struct model *model, const struct batch *batch, struct team *team) {
    return !execution_run(&model->frozen, batch, team).abandoned;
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

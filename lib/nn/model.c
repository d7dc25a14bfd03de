/* Runs a plan on the team, phase by phase. Nothing here allocates once the model is started. */
#include "nn/model.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/abandon.h"
#include "base/clock.h"
#include "base/memory.h"
#include "nn/layers/token_loss.h"
#include "nn/plan.h"

struct model {
    const struct graph *graph;
    struct model_options options;
    struct plan training, evaluation; /* never run together, so they share their memory */
    size_t weights_bytes;
    struct profile *profile;
    struct arena arena; /* the weights, then the plans' memory */
};

/* One batch on its way through a plan; every tile reads it. */
struct execution {
    const struct model *model;
    const struct plan *plan;
    const struct batch *batch;
    unsigned char *memory;
    size_t shards; /* that have rows */
    const struct phase *phase;
    bool sent_gradients, changed_statistics;
};

struct model *model_new(const struct graph *graph, const struct model_options *options) {
    struct model *model = memory_new(1, sizeof *model);
    model->graph = graph;
    model->options = *options;
    struct program_options program = {.keep_inputs = options->keep_inputs,
                                      .precision = options->precision};
    plan_init(&model->evaluation, graph, options->rows, &program);
    program.training = true;
    if (options->trains)
        plan_init(&model->training, graph, options->rows, &program);
    if (!options->all_threads)
        model->options.threads = model_useful_threads(model);
    for (size_t i = 0; i < graph->params.count; i++)
        arena_reserve(&model->weights_bytes, graph->params.items[i]->size * sizeof(float));
    return model;
}

void model_free(struct model *model) {
    if (!model)
        return;
    profile_free(model->profile);
    plan_done(&model->training);
    plan_done(&model->evaluation);
    arena_done(&model->arena);
    free(model);
}

size_t model_memory_bytes(const struct model *model) {
    size_t threads = model->options.threads;
    return size_add(model->weights_bytes, size_max(plan_memory_bytes(&model->training, threads),
                                                   plan_memory_bytes(&model->evaluation, threads)));
}

size_t model_useful_threads(const struct model *model) {
    return size_min(model->evaluation.useful_threads, model->options.threads);
}

bool model_start(struct model *model, struct error *error) {
    if (!arena_init(&model->arena, model_memory_bytes(model), "the model", error))
        return false;
    if (model->options.trains)
        model->profile = profile_new(model->graph, &model->training, model->options.threads);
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

static unsigned char *thread_memory(const struct execution *run, size_t thread) {
    return run->memory + run->plan->thread_offsets[thread];
}

static unsigned char *shard_memory(const struct execution *run, size_t shard) {
    return run->memory + run->plan->shards_offset + shard * run->plan->shard_bytes;
}

static float *shard_gradient(const struct execution *run, size_t shard, const struct param *param) {
    size_t offset = run->plan->gradient_offsets[param->index];
    return offset == SIZE_MAX ? NULL : (float *)(shard_memory(run, shard) + offset);
}

static double *shard_sums(const struct execution *run, size_t shard) {
    return (double *)(shard_memory(run, shard) + run->plan->sums_offset);
}

static void *locate(const struct execution *run, const struct buffer *buffer, size_t first_row,
                    size_t thread) {
    if (!buffer)
        return NULL;
    if (buffer->local)
        return thread_memory(run, thread) + run->phase->locals_offset +
               buffer->offset * run->phase->group_rows;
    return run->memory + buffer->offset + first_row * buffer->row_bytes;
}

static struct call call_for(const struct execution *run, size_t thread) {
    return (struct call){
        .kernels = run->model->options.kernels,
        .batch = run->batch,
        .training = run->plan->training,
        .rows = run->batch->rows,
        .scratch = thread_memory(run, thread),
    };
}

/* Gives a call what belongs to the node, whatever the rows. */
static void set_node(struct call *call, const struct execution *run, const struct node *node) {
    call->schedule = &run->plan->program.schedules[node->index];
    call->shared = run->memory + run->plan->shared_offsets[node->index];
}

static void execute(const struct execution *run, const struct instruction *instruction,
                    struct call *call, size_t thread) {
    struct buffer *const *operands = instruction->operands;
    call->y = locate(run, operands[OPERAND_Y], call->first_row, thread);
    call->dy = locate(run, operands[OPERAND_DY], call->first_row, thread);
    call->saved = locate(run, operands[OPERAND_SAVED], call->first_row, thread);
    for (size_t i = 0; i < instruction->input_count; i++) {
        call->x[i] = locate(run, operands[OPERAND_X + i], call->first_row, thread);
        call->dx[i] = locate(run, operands[OPERAND_DX + i], call->first_row, thread);
    }
    set_node(call, run, instruction->node);
    if (!run->batch->profile) {
        instruction->run(instruction->node, call);
        return;
    }
    double began = clock_monotonic();
    instruction->run(instruction->node, call);
    profile_counters(run->batch->profile, thread)[instruction - run->plan->program.instructions] +=
        clock_monotonic() - began;
}

static void run_prepare(void *context, size_t tile, size_t thread) {
    const struct execution *run = context;
    const struct node *node = run->plan->prepared[tile];
    struct call call = call_for(run, thread);
    set_node(&call, run, node);
    node->type->cpu.passes[PASS_PREPARE](node, &call);
}

static void run_weight_tile(void *context, size_t tile, size_t thread) {
    const struct execution *run = context;
    struct call call = call_for(run, thread);
    call.tile = tile;
    if (!abandon_is_due())
        execute(run, run->phase->first, &call, thread);
}

/* A shard's gradients are cleared just before their first use, which then finds them in cache. */
static void set_gradients(const struct execution *run, const struct instruction *instruction,
                          struct call *call, size_t shard) {
    const struct node *node = instruction->node;
    unsigned clear =
        call->first_row == shard * run->plan->shard_rows ? instruction->starts_gradients : 0;
    call->fresh_gradients = clear & instruction->schedule->fresh_params;
    clear &= ~instruction->schedule->fresh_params;
    for (size_t i = 0; i < NODE_PARAMS_MAX; i++) {
        call->gradients[i] =
            i < node->param_count ? shard_gradient(run, shard, node->params[i]) : NULL;
        if (clear >> i & 1 && call->gradients[i])
            memset(call->gradients[i], 0, node->params[i]->size * sizeof(float));
    }
}

/* The next group may be another shard's, which most likely falls to the same thread. */
static void list_prefetches(const struct execution *run, const struct instruction *instruction,
                            const struct call *call, size_t thread) {
    struct prefetch_list *prefetches = call->prefetches;
    prefetches->count = 0;
    for (size_t i = instruction->prefetch_count; i-- > 0;) {
        const struct prefetch *prefetch = &instruction->prefetches[i];
        size_t first = call->first_row + (prefetch->next_group ? call->rows : 0);
        size_t bytes = size_min(call->rows, run->batch->rows - first) * prefetch->buffer->row_bytes;
        prefetches->items[prefetches->count++] = (struct prefetch_range){
            locate(run, prefetch->buffer, first, thread), bytes / sizeof(float)};
    }
}

static void run_shard(void *context, size_t shard, size_t thread) {
    const struct execution *run = context;
    const struct phase *phase = run->phase;
    size_t end = size_min((shard + 1) * run->plan->shard_rows, run->batch->rows);
    struct call call = call_for(run, thread);
    struct prefetch_list prefetches;
    call.prefetches = &prefetches;
    if (phase->reduction)
        memset(shard_sums(run, shard), 0, node_sum_count(phase->reduction->node) * sizeof(double));
    for (call.first_row = shard * run->plan->shard_rows; call.first_row < end;
         call.first_row += call.rows) {
        call.rows = size_min(phase->group_rows, end - call.first_row);

        for (const struct instruction *at = phase->first; at < phase->end; at++) {
            if (abandon_is_due())
                return;
            if (at->uses_gradients)
                set_gradients(run, at, &call, shard);
            call.sums = at->reduces ? shard_sums(run, shard) : NULL;
            list_prefetches(run, at, &call, thread);
            execute(run, at, &call, thread);
        }
    }
}

/* Adds up the shards' sums and hands them to the layer. It runs as a lone tile, for the sake of the
 * team's floating-point mode. So it is on the owner's thread, where it may exchange sums with the
 * other worker processes. Those wait for it even if it has abandoned the batch. */
static void finish_reduction(void *context, size_t tile, size_t thread) {
    (void)tile;
    struct execution *run = context;
    const struct instruction *reduction = run->phase->reduction;
    const struct node *node = reduction->node;
    struct call call = call_for(run, thread);
    set_node(&call, run, node);
    call.sums = shard_sums(run, 0);
    for (size_t shard = 1, count = node_sum_count(node); shard < run->shards; shard++) {
        const double *sums = shard_sums(run, shard);
        for (size_t i = 0; i < count; i++)
            call.sums[i] += sums[i];
    }
    if (run->batch->collective) {
        collective_sum(run->batch->collective, call.sums, node_sum_count(node));
        call.rows = run->batch->shared_rows;
    }
    if (abandon_has_begun())
        return;
    node->type->cpu.finish_reduction(node, reduction->pass, &call);
    run->changed_statistics = true;
}

static void sum_gradient_tile(void *context, size_t tile, size_t thread) {
    (void)thread;
    const struct execution *run = context;
    const size_t *before = run->plan->gradient_tiles_before;
    size_t index = 0;
    while (before[index + 1] <= tile)
        index++;
    const struct param *param = run->model->graph->params.items[index];
    size_t offset = (tile - before[index]) * GRADIENT_TILE_FLOATS;
    size_t count = size_min(param->size - offset, GRADIENT_TILE_FLOATS);

    float *sum = shard_gradient(run, 0, param) + offset;
    if (run->shards > 1)
        run->model->options.kernels->sum_rows(sum, sum, run->shards, count,
                                              run->plan->shard_bytes / sizeof(float), false);
    run->batch->sink.take(run->batch->sink.context, param, offset, count, sum);
}

static void run_phase(struct execution *run, struct team *team) {
    const struct instruction *first = run->phase->first;
    size_t tiles = abandon_has_begun() ? 0 : phase_tiles(run->plan, run->phase, run->batch->rows);
    size_t threads = size_min(run->phase->threads, run->model->options.threads);
    run->sent_gradients |= tiles > 0 && first->weight_tiled && first->pass == PASS_BACKWARD;
    team_run_on(team, threads, tiles, first->weight_tiled ? run_weight_tile : run_shard, run);
    profile_end_phase(run->batch->profile, run->phase, tiles);
    if (!run->phase->reduction)
        return;
    team_run(team, 1, finish_reduction, run);
    profile_end_reduction(run->batch->profile, run->phase);
}

static struct batch_result follow_plan(const struct model *model, const struct plan *plan,
                                       const struct batch *batch, struct team *team) {
    assert(batch->rows >= 1 && batch->rows <= plan->rows);
    struct execution run = {
        .model = model,
        .plan = plan,
        .batch = batch,
        .memory = model->arena.base + model->weights_bytes,
        .shards = size_div_up(batch->rows, plan->shard_rows),
    };
    team_run_on(team, model->options.threads, plan->prepared_count, run_prepare, &run);
    profile_end_chore(batch->profile, CHORE_PREPARE, plan->prepared_count);
    for (run.phase = plan->phases; run.phase < plan->phases + plan->phase_count; run.phase++)
        run_phase(&run, team);
    bool abandoned = abandon_has_begun();
    size_t gradient_tiles = abandoned ? 0 : plan->gradient_tiles_before[model->graph->params.count];
    team_run(team, gradient_tiles, sum_gradient_tile, &run);
    profile_end_chore(batch->profile, CHORE_REDUCE, gradient_tiles);

    const struct program *program = &plan->program;
    void *results = locate(&run, program->losses, 0, 0);
    bool tokens = graph_loss(model->graph)->vocabulary;
    return (struct batch_result){
        .rows = batch->rows,
        .inputs = locate(&run, program->inputs, 0, 0),
        .labels = tokens ? NULL : locate(&run, program->labels, 0, 0),
        .outputs = locate(&run, program->outputs, 0, 0),
        .losses = tokens ? NULL : results,
        .token_results = tokens ? results : NULL,
        .positions = tokens ? node_size(model->graph->labels) : 0,
        .abandoned = abandoned,
        .sent_gradients = run.sent_gradients,
        .changed_statistics = run.changed_statistics,
    };
}

struct batch_result model_evaluate(struct model *model, const struct batch *batch,
                                   struct team *team) {
    return follow_plan(model, &model->evaluation, batch, team);
}

size_t model_count_tokens(struct model *model, const struct batch *batch) {
    assert(batch->rows <= model->options.rows);
    size_t offset = model->weights_bytes + model->evaluation.program.labels->offset;
    int32_t *labels = (int32_t *)(model->arena.base + offset);
    feed_read_ids(&batch->feed, FIELD_LABELS, 0, batch->rows, labels);
    return token_loss_count(graph_loss(model->graph), labels, batch->rows);
}

struct batch_result model_train(struct model *model, const struct batch *batch, struct team *team) {
    struct batch counted = *batch;
    if (graph_loss(model->graph)->vocabulary && batch->labels_per_row == 0)
        counted.labels_per_row = (float)model_count_tokens(model, batch) / (float)batch->rows;
    return follow_plan(model, &model->training, &counted, team);
}

/* Running a plan on the team. Nothing here allocates once the model is started. */
#include "nn/model.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/abandon.h"
#include "base/clock.h"
#include "base/memory.h"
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
    size_t lanes; /* that have rows */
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

static unsigned char *worker_memory(const struct execution *run, size_t worker) {
    return run->memory + run->plan->worker_offsets[worker];
}

static unsigned char *lane_memory(const struct execution *run, size_t lane) {
    return run->memory + run->plan->lanes_offset + lane * run->plan->lane_bytes;
}

static float *lane_gradient(const struct execution *run, size_t lane, const struct param *param) {
    size_t offset = run->plan->gradient_offsets[param->index];
    return offset == SIZE_MAX ? NULL : (float *)(lane_memory(run, lane) + offset);
}

static double *lane_sums(const struct execution *run, size_t lane) {
    return (double *)(lane_memory(run, lane) + run->plan->sums_offset);
}

static void *locate(const struct execution *run, const struct buffer *buffer, size_t first_row,
                    size_t worker) {
    if (!buffer)
        return NULL;
    if (buffer->local)
        return worker_memory(run, worker) + run->phase->locals_offset +
               buffer->offset * run->phase->group_rows;
    return run->memory + buffer->offset + first_row * buffer->row_bytes;
}

static struct call call_for(const struct execution *run, size_t worker) {
    return (struct call){
        .kernels = run->model->options.kernels,
        .batch = run->batch,
        .training = run->plan->training,
        .rows = run->batch->rows,
        .scratch = worker_memory(run, worker),
    };
}

static void execute(const struct execution *run, const struct instruction *instruction,
                    struct call *call, size_t worker) {
    struct buffer *const *operands = instruction->operands;
    call->y = locate(run, operands[OPERAND_Y], call->first_row, worker);
    call->dy = locate(run, operands[OPERAND_DY], call->first_row, worker);
    call->saved = locate(run, operands[OPERAND_SAVED], call->first_row, worker);
    for (size_t i = 0; i < instruction->input_count; i++) {
        call->x[i] = locate(run, operands[OPERAND_X + i], call->first_row, worker);
        call->dx[i] = locate(run, operands[OPERAND_DX + i], call->first_row, worker);
    }
    call->shared = run->memory + run->plan->shared_offsets[instruction->node->index];
    if (!run->batch->profile) {
        instruction->run(instruction->node, call);
        return;
    }
    double began = clock_monotonic();
    instruction->run(instruction->node, call);
    profile_counters(run->batch->profile, worker)[instruction - run->plan->program.instructions] +=
        clock_monotonic() - began;
}

static void prepare_tile(void *context, size_t tile, size_t worker) {
    const struct execution *run = context;
    const struct node *node = run->plan->prepared[tile];
    struct call call = call_for(run, worker);
    call.shared = run->memory + run->plan->shared_offsets[node->index];
    node->type->passes[PASS_PREPARE](node, &call);
}

static void wide_tile(void *context, size_t tile, size_t worker) {
    const struct execution *run = context;
    struct call call = call_for(run, worker);
    call.tile = tile;
    if (!abandon_is_due())
        execute(run, run->phase->first, &call, worker);
}

/* A lane's gradients are cleared just before their first use, which then finds them in cache. */
static void lend_gradients(const struct execution *run, const struct instruction *instruction,
                           struct call *call, size_t lane) {
    const struct node *node = instruction->node;
    unsigned clear =
        call->first_row == lane * run->plan->lane_rows ? instruction->starts_gradients : 0;
    call->fresh_gradients = clear & node->fresh_params;
    clear &= ~node->fresh_params;
    for (size_t i = 0; i < NODE_PARAMS_MAX; i++) {
        call->gradients[i] =
            i < node->param_count ? lane_gradient(run, lane, node->params[i]) : NULL;
        if (clear >> i & 1 && call->gradients[i])
            memset(call->gradients[i], 0, node->params[i]->size * sizeof(float));
    }
}

/* The next group may be another lane's, which most likely falls to the same thread. */
static void list_prefetches(const struct execution *run, const struct instruction *instruction,
                            const struct call *call, size_t worker) {
    struct prefetch_list *prefetches = call->prefetches;
    prefetches->count = 0;
    for (size_t i = instruction->fetch_count; i-- > 0;) {
        const struct fetch *fetch = &instruction->fetches[i];
        size_t first = call->first_row + (fetch->next_group ? call->rows : 0);
        size_t bytes = size_min(call->rows, run->batch->rows - first) * fetch->buffer->row_bytes;
        prefetches->items[prefetches->count++] = (struct prefetch_range){
            locate(run, fetch->buffer, first, worker), bytes / sizeof(float)};
    }
}

static void lane_tile(void *context, size_t lane, size_t worker) {
    const struct execution *run = context;
    const struct phase *phase = run->phase;
    size_t end = size_min((lane + 1) * run->plan->lane_rows, run->batch->rows);
    struct call call = call_for(run, worker);
    struct prefetch_list prefetches;
    call.prefetches = &prefetches;
    if (phase->gatherer)
        memset(lane_sums(run, lane), 0, node_sum_count(phase->gatherer->node) * sizeof(double));
    for (call.first_row = lane * run->plan->lane_rows; call.first_row < end;
         call.first_row += call.rows) {
        call.rows = size_min(phase->group_rows, end - call.first_row);

        for (const struct instruction *at = phase->first; at < phase->end; at++) {
            if (abandon_is_due())
                return;
            if (at->uses_gradients)
                lend_gradients(run, at, &call, lane);
            call.sums = at->gathers ? lane_sums(run, lane) : NULL;
            list_prefetches(run, at, &call, worker);
            execute(run, at, &call, worker);
        }
    }
}

/* The only tile of its run, for the sake of the team's floating-point mode. So it is on the owner's
 * thread, and may meet the other workers, who wait for it even if it has abandoned the batch. */
static void settle_tile(void *context, size_t tile, size_t worker) {
    (void)tile;
    struct execution *run = context;
    const struct instruction *gatherer = run->phase->gatherer;
    const struct node *node = gatherer->node;
    struct call call = call_for(run, worker);
    call.shared = run->memory + run->plan->shared_offsets[node->index];
    call.sums = lane_sums(run, 0);
    for (size_t lane = 1, count = node_sum_count(node); lane < run->lanes; lane++) {
        const double *sums = lane_sums(run, lane);
        for (size_t i = 0; i < count; i++)
            call.sums[i] += sums[i];
    }
    if (run->batch->collective) {
        collective_sum(run->batch->collective, call.sums, node_sum_count(node));
        call.rows = run->batch->shared_rows;
    }
    if (abandon_has_begun())
        return;
    node->type->finish_reduction(node, gatherer->pass, &call);
    run->changed_statistics = true;
}

static void reduce_tile(void *context, size_t tile, size_t worker) {
    (void)worker;
    const struct execution *run = context;
    const size_t *before = run->plan->reductions_before;
    size_t index = 0;
    while (before[index + 1] <= tile)
        index++;
    const struct param *param = run->model->graph->params.items[index];
    size_t offset = (tile - before[index]) * REDUCTION_FLOATS;
    size_t count = size_min(param->size - offset, REDUCTION_FLOATS);

    float *sum = lane_gradient(run, 0, param) + offset;
    if (run->lanes > 1)
        run->model->options.kernels->sum_rows(sum, sum, run->lanes, count,
                                              run->plan->lane_bytes / sizeof(float), false);
    run->batch->sink.take(run->batch->sink.context, param, offset, count, sum);
}

static void run_phase(struct execution *run, struct team *team) {
    const struct instruction *first = run->phase->first;
    size_t tiles = abandon_has_begun() ? 0 : phase_tiles(run->plan, run->phase, run->batch->rows);
    size_t workers = size_min(run->phase->workers, run->model->options.threads);
    run->sent_gradients |= tiles > 0 && first->wide && first->pass == PASS_BACKWARD;
    team_run_on(team, workers, tiles, first->wide ? wide_tile : lane_tile, run);
    profile_end_phase(run->batch->profile, run->phase, tiles);
    if (!run->phase->gatherer)
        return;
    team_run(team, 1, settle_tile, run);
    profile_end_settling(run->batch->profile, run->phase);
}

static struct batch_result follow_plan(const struct model *model, const struct plan *plan,
                                       const struct batch *batch, struct team *team) {
    assert(batch->rows >= 1 && batch->rows <= plan->rows);
    struct execution run = {
        .model = model,
        .plan = plan,
        .batch = batch,
        .memory = model->arena.base + model->weights_bytes,
        .lanes = size_div_up(batch->rows, plan->lane_rows),
    };
    team_run_on(team, model->options.threads, plan->prepared_count, prepare_tile, &run);
    profile_end_chore(batch->profile, CHORE_PREPARE, plan->prepared_count);
    for (run.phase = plan->phases; run.phase < plan->phases + plan->phase_count; run.phase++)
        run_phase(&run, team);
    bool abandoned = abandon_has_begun();
    size_t reductions = abandoned ? 0 : plan->reductions_before[model->graph->params.count];
    team_run(team, reductions, reduce_tile, &run);
    profile_end_chore(batch->profile, CHORE_REDUCE, reductions);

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

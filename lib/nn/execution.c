/* Runs a plan on the team, wave by wave and phase by phase. Nothing here allocates. */
#include "nn/execution.h"

#include <assert.h>
#include <string.h>

#include "base/abandon.h"
#include "base/clock.h"
#include "base/memory.h"
#include "kernels/blas_bar.h"
#include "nn/profile.h"
#include "nn/wave.h"

/* Every tile reads it. */
struct execution {
    const struct executor *executor;
    const struct plan *plan;
    struct team *team;
    struct wave wave;
    const struct batch *batch; /* the wave's */
    const struct phase *phase;
    size_t first_prepared, first_sum_tile, chunk, round;
    bool sent_gradients, changed_statistics;
};

static unsigned char *memory_at(const struct execution *run, size_t offset) {
    return run->executor->memory + offset;
}

static unsigned char *thread_memory(const struct execution *run, size_t thread) {
    return memory_at(run, run->plan->thread_offsets[thread]);
}

static const struct shard_memory *shards_of(const struct execution *run,
                                            const struct phase *phase) {
    return &run->plan->shards[phase->first->cut];
}

static float *shard_gradient(const struct execution *run, size_t shard, const struct param *param) {
    const struct gradient_place *place = &run->plan->gradients[param->index];
    if (!place->phase)
        return NULL;
    const struct shard_memory *shards = shards_of(run, place->phase);
    return (float *)memory_at(run, shards->offset + shard * shards->bytes + place->offset);
}

static double *shard_sums(const struct execution *run, size_t shard) {
    const struct shard_memory *shards = shards_of(run, run->phase);
    return (double *)memory_at(run, shards->offset + shard * shards->bytes + shards->sums_offset);
}

/* A choice between two whole packings would go through the stack, which stalls every call. */
static struct packing packing_of(const struct execution *run, enum coverage coverage,
                                 size_t length) {
    const struct packing *packed = &run->wave.packings[coverage];
    return (struct packing){coverage == COVERS_ALL ? length : packed->length, packed->starts,
                            packed->places};
}

static size_t count_units(const struct execution *run, const struct phase *phase) {
    const struct instruction *first = phase->first;
    const struct packing packing = packing_of(run, first->coverage, first->length);
    return first->cut == CUT_POSITIONS ? packing_start(&packing, run->batch->rows)
                                       : run->batch->rows;
}

static size_t count_shards(const struct execution *run, const struct phase *phase) {
    return phase_shards(run->plan, phase, count_units(run, phase));
}

void *execution_result(const struct executor *executor, const struct program_buffer *buffer) {
    return buffer ? executor->memory + executor->plan.buffers_offset + buffer->offset : NULL;
}

static size_t bytes_before(const struct execution *run, const struct program_buffer *buffer,
                           size_t unit) {
    if (run->phase->first->cut == CUT_POSITIONS || buffer->coverage == COVERS_ALL)
        return unit * phase_unit_bytes(run->phase, buffer);
    const struct packing *packing = &run->wave.packings[buffer->coverage];
    return packing_start(packing, unit) * (buffer->row_bytes / packing->length);
}

static void *locate_part(const struct execution *run, const struct program_buffer *buffer,
                         size_t unit, size_t thread) {
    const struct phase *phase = run->phase;
    if (buffer->local)
        return thread_memory(run, thread) + phase->locals_offset +
               buffer->offset * phase->group_units;
    const size_t earlier_waves = buffer->kept ? run->wave.first_row * buffer->row_bytes : 0;
    return memory_at(run, run->plan->buffers_offset + buffer->offset + earlier_waves +
                              bytes_before(run, buffer, unit));
}

/* The part of a buffer from one of the phase's units on. Most operands are absent, and those are
 * not worth a call. */
static inline void *locate(const struct execution *run, const struct program_buffer *buffer,
                           size_t unit, size_t thread) {
    return buffer ? locate_part(run, buffer, unit, thread) : NULL;
}

static struct call call_for(const struct execution *run, size_t thread) {
    return (struct call){
        .kernels = run->executor->kernels,
        .batch = run->batch,
        .training = run->plan->training,
        .rows = run->batch->rows,
        .chunk = run->chunk,
        .round = run->round,
        .workspace = memory_at(run, run->plan->workspace_offset),
        .scratch = thread_memory(run, thread),
    };
}

/* Gives a call what belongs to the node, whatever the rows. */
static void set_node(struct call *call, const struct execution *run, const struct node *node) {
    call->schedule = &run->plan->program.schedules[node->index];
    const size_t offset = run->plan->shared_offsets[node->index];
    call->shared = offset < run->plan->lasting_bytes ? run->executor->lasting + offset
                                                     : memory_at(run, offset);
}

static void set_units(struct call *call, const struct execution *run,
                      const struct instruction *instruction, size_t first, size_t count) {
    set_node(call, run, instruction->node);
    call->packing = packing_of(run, instruction->coverage, instruction->length);
    call->x_packing = packing_of(run, instruction->x_coverage, instruction->x_length);
    if (instruction->cut == CUT_POSITIONS) {
        call->first_position = first;
        call->positions = count;
        return;
    }
    call->first_row = first;
    call->rows = count;
    call->first_position = packing_start(&call->packing, first);
    call->positions = packing_count(&call->packing, first, count);
}

static void execute(const struct execution *run, const struct instruction *instruction,
                    struct call *call, struct slice units, size_t thread) {
    struct program_buffer *const *operands = instruction->operands;
    set_units(call, run, instruction, units.first, units.count);
    call->y = locate(run, operands[OPERAND_Y], units.first, thread);
    call->dy = locate(run, operands[OPERAND_DY], units.first, thread);
    call->saved = locate(run, operands[OPERAND_SAVED], units.first, thread);
    for (size_t i = 0; i < instruction->input_count; i++) {
        call->x[i] = locate(run, operands[OPERAND_X + i], units.first, thread);
        call->dx[i] = locate(run, operands[OPERAND_DX + i], units.first, thread);
    }
    const double began = run->batch->profile ? clock_monotonic() : 0;
    blas_is_barred = run->executor->independent_rows;
    instruction->run(instruction->node, call);
    blas_is_barred = false;
    if (run->batch->profile)
        profile_count(run->batch->profile, instruction, thread, clock_monotonic() - began);
}

static void run_prepare(void *context, size_t tile, size_t thread) {
    const struct execution *run = context;
    const struct node *node = run->plan->prepared[run->first_prepared + tile];
    struct call call = call_for(run, thread);
    set_node(&call, run, node);
    node->type->cpu.passes[PASS_PREPARE](node, &call);
}

static void borrow_gradients(const struct instruction *instruction, struct call *call) {
    const struct gradient_sink *sink = &call->batch->sink;
    for (size_t i = 0; i < instruction->node->param_count; i++) {
        const struct param *param = instruction->node->params[i];
        bool empty = false;
        if (instruction->uses_gradients >> i & 1 && param->role == PARAM_TRAINED)
            call->gradients[i] = sink->lend(sink->context, param, &empty);
        if (empty && call->chunk == 0)
            call->fresh_gradients |= instruction->starts_gradients & 1U << i;
    }
}

static void run_tiles(void *context, size_t first, size_t count, size_t thread) {
    const struct execution *run = context;
    struct call call = call_for(run, thread);
    call.tile = first;
    call.tile_count = count;
    borrow_gradients(run->phase->first, &call);
    if (!abandon_is_due())
        execute(run, run->phase->first, &call, (struct slice){0, run->batch->rows}, thread);
}

static void run_tile(void *context, size_t tile, size_t thread) {
    run_tiles(context, tile, 1, thread);
}

/* A shard's gradients are cleared just before their first use, which then finds them in cache. */
static void set_gradients(const struct execution *run, const struct instruction *instruction,
                          struct call *call, size_t shard, bool first_group) {
    const struct node *node = instruction->node;
    unsigned clear = first_group ? instruction->starts_gradients : 0;
    call->fresh_gradients = clear & instruction->schedule->fresh_params;
    clear &= ~instruction->schedule->fresh_params;
    memset(call->gradients, 0, sizeof call->gradients);
    for (size_t i = 0; i < node->param_count; i++) {
        call->gradients[i] = shard_gradient(run, shard, node->params[i]);
        if (clear >> i & 1 && call->gradients[i])
            memset(call->gradients[i], 0, node->params[i]->size * sizeof(float));
    }
}

/* The next group may be another shard's, which most likely falls to the same thread. */
static void list_prefetches(struct prefetch_list *prefetches, const struct execution *run,
                            const struct instruction *instruction, struct slice rows,
                            size_t thread) {
    prefetches->count = 0;
    for (size_t i = instruction->prefetch_count; i-- > 0;) {
        const struct program_buffer *buffer = instruction->prefetches[i].buffer;
        const size_t first = rows.first + (instruction->prefetches[i].next_group ? rows.count : 0);
        const size_t count = size_min(rows.count, run->batch->rows - first);
        const size_t bytes =
            bytes_before(run, buffer, first + count) - bytes_before(run, buffer, first);
        prefetches->items[prefetches->count++] =
            (struct prefetch_range){locate(run, buffer, first, thread), bytes / sizeof(float)};
    }
}

static void run_shard(void *context, size_t shard, size_t thread) {
    const struct execution *run = context;
    const struct phase *phase = run->phase;
    const struct slice units = phase_shard(run->plan, phase, count_units(run, phase), shard);
    struct call call = call_for(run, thread);
    struct prefetch_list prefetches;
    call.prefetches = &prefetches;
    if (phase->reduction)
        memset(shard_sums(run, shard), 0, node_sum_count(phase->reduction->node) * sizeof(double));
    size_t done = 0;
    do {
        const struct slice group = {units.first + done,
                                    size_min(phase->group_units, units.count - done)};
        for (const struct instruction *at = phase->first; at < phase->end; at++) {
            if (abandon_is_due())
                return;
            if (at->pass >= PASS_BACKWARD_ROWS)
                set_gradients(run, at, &call, shard, done == 0);
            call.sums = at->reduces ? shard_sums(run, shard) : NULL;
            list_prefetches(&prefetches, run, at, group, thread);
            execute(run, at, &call, group, thread);
        }
        done += group.count;
    } while (done < units.count);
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
    const size_t shards = count_shards(run, run->phase), count = node_sum_count(node);
    for (size_t shard = 1; shard < shards; shard++) {
        const double *sums = shard_sums(run, shard);
        for (size_t i = 0; i < count; i++)
            call.sums[i] += sums[i];
    }
    if (run->batch->collective) {
        collective_sum(run->batch->collective, call.sums, count);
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
    const struct gradient_place *place = run->plan->gradients;
    tile += run->first_sum_tile;
    while (tile < place->sum_tiles.first || tile >= place->sum_tiles.first + place->sum_tiles.count)
        place++;
    const struct param *param = run->executor->graph->params.items[place - run->plan->gradients];
    const size_t offset = (tile - place->sum_tiles.first) * GRADIENT_TILE_FLOATS;
    const size_t count = size_min(param->size - offset, GRADIENT_TILE_FLOATS);
    const size_t shards = count_shards(run, place->phase);

    float *sum = shard_gradient(run, 0, param) + offset;
    if (shards > 1)
        run->executor->kernels->sum_rows(
            sum, sum, shards, count, shards_of(run, place->phase)->bytes / sizeof(float), false);
    run->batch->sink.take(run->batch->sink.context, param, offset, count, sum);
}

static void sum_gradients(struct execution *run, struct slice tiles) {
    if (tiles.count == 0 || abandon_has_begun())
        return;
    run->first_sum_tile = tiles.first;
    team_run(run->team, tiles.count, sum_gradient_tile, run);
    profile_end_chore(run->batch->profile, CHORE_REDUCE, tiles.count);
}

/* Runs the phase's shards, or the tiles of its current round. */
static void run_on_team(struct execution *run, size_t tiles) {
    const struct instruction *first = run->phase->first;
    const size_t threads = size_min(run->phase->threads, run->executor->threads);
    tiles = abandon_has_begun() ? 0 : tiles;
    if (first->cut != CUT_TILES)
        team_run_on(run->team, threads, tiles, run_shard, run);
    else if (first->schedule->tilings[first->pass].takes_runs >> run->round & 1)
        team_run_in_runs(run->team, threads, tiles, run_tiles, run);
    else
        team_run_on(run->team, threads, tiles, run_tile, run);
    profile_end_phase(run->batch->profile, run->plan, run->phase, run->round, tiles);
}

static void run_rounds(struct execution *run) {
    const struct instruction *at = run->phase->first;
    const struct cpu_operations *cpu = &at->node->type->cpu;
    const char *const *rounds = at->schedule->tilings[at->pass].rounds;
    struct call call = {.training = run->plan->training};
    set_units(&call, run, at, 0, run->batch->rows);
    const size_t chunks = cpu->chunks ? cpu->chunks(at->node, at->pass, &call) : 1;
    run->sent_gradients |= at->pass == PASS_BACKWARD && !abandon_has_begun();
    for (; call.chunk < chunks; call.chunk++) {
        for (call.round = 0; call.round < ROUNDS_MAX && rounds[call.round]; call.round++) {
            run->chunk = call.chunk;
            run->round = call.round;
            run_on_team(run, cpu->tiles(at->node, at->pass, &call));
        }
    }
    run->chunk = run->round = 0;
}

static void run_phase(struct execution *run) {
    if (run->phase->first->cut == CUT_TILES)
        run_rounds(run);
    else
        run_on_team(run, count_shards(run, run->phase));
    sum_gradients(run, run->phase->sum_tiles);
    if (!run->phase->reduction)
        return;
    team_run(run->team, 1, finish_reduction, run);
    profile_end_reduction(run->batch->profile, run->plan, run->phase);
}

static void run_wave(struct execution *run) {
    const struct plan *plan = run->plan;
    for (run->phase = plan->phases; run->phase < plan->phases + plan->phase_count; run->phase++)
        run_phase(run);
    sum_gradients(run, plan->sum_tiles);
}

static void prepare(struct execution *run, struct executor *executor) {
    run->first_prepared = executor->frozen_prepared ? run->plan->frozen_count : 0;
    const size_t tiles = run->plan->prepared_count - run->first_prepared;
    team_run_on(run->team, executor->threads, tiles, run_prepare, run);
    profile_end_chore(run->batch->profile, CHORE_PREPARE, tiles);
    executor->frozen_prepared = !abandon_has_begun();
}

struct batch_result execution_run(struct executor *executor, const struct batch *batch,
                                  struct team *team) {
    const struct plan *plan = &executor->plan;
    assert(batch->rows >= 1 && batch->rows <= plan->batch_rows);
    struct execution run = {executor, plan, team, .batch = batch};
    wave_begin(&run.wave, executor, batch, team);
    prepare(&run, executor);
    run.batch = &run.wave.batch;
    while (wave_next(&run.wave))
        run_wave(&run);

    const struct program *program = &plan->program;
    void *results = execution_result(executor, program->losses);
    bool tokens = graph_loss(executor->graph)->vocabulary;
    return (struct batch_result){
        .rows = batch->rows,
        .inputs = execution_result(executor, program->inputs),
        .labels = tokens ? NULL : execution_result(executor, program->labels),
        .outputs = execution_result(executor, program->outputs),
        .embeddings = execution_result(executor, program->embeddings),
        .losses = tokens ? NULL : results,
        .token_results = tokens ? results : NULL,
        .positions = tokens ? node_size(executor->graph->labels) : 0,
        .abandoned = abandon_has_begun(),
        .sent_gradients = run.sent_gradients,
        .changed_statistics = run.changed_statistics,
    };
}

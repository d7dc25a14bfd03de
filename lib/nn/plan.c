/* Planning shards, phases and memory. The constants here are part of a run's arithmetic: they fix
 * the order of its sums, so none may depend on the machine or the number of threads. */
#include "nn/plan.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "nn/prefetch.h"

enum {
    SHARDS_MAX = 64,
    /* Each shard clears a copy of the gradients, which is later added up, so it should do this many
     * forward operations for each element of that. The first few shards need do fewer. */
    SHARD_FLOPS_PER_WEIGHT = 640,
    FEW_SHARDS = 8,
    FEW_SHARDS_FLOPS_PER_WEIGHT = 48,
    /* Beside weight-tiled layers the copies are a small part of a step, and few shards would hold
     * up many threads. */
    TILED_FLOPS_PER_WEIGHT = 2 * SHARD_FLOPS_PER_WEIGHT,
    SHARD_ROWS_MIN = 8,
    /* Beyond the first few shards, the copies for a vocabulary's kernel are held to this many
     * elements in all. Otherwise they would grow with the batch, as its logits do. */
    VOCABULARY_COPIES_FLOATS = 8 << 20,
    /* Below this much forward work, handing a tile to another thread costs more than it saves. */
    TILE_FLOPS_MIN = 20000,
    THREAD_FLOPS_MIN = 200000,
    /* A group's activations should stay in a core's second-level cache. */
    GROUP_BYTES = 512 * 1024,
    /* But each group goes through the phase's weights, their rearranged copy and their gradients.
     * Where those outweigh it, a larger group moves less. */
    GROUP_BYTES_PER_WEIGHT = 3 * sizeof(float),
};

/* Whether the shards have copies of a parameter's gradient on this node's account. */
static bool in_shards(const struct node *node, const struct node_schedule *schedule, size_t param) {
    return !((schedule->streamed_gradients | node->borrowed_params) >> param & 1);
}

static void choose_shards(struct plan *plan, const struct graph *graph) {
    double flops = 0, tiled_flops = 0, weights = 1;
    for (size_t i = 0; i < graph->node_count; i++) {
        const struct node *node = graph->nodes[i];
        const struct node_schedule *schedule = &plan->program.schedules[i];
        flops += (schedule->weight_tiled ? 0 : schedule->flops) + (double)schedule->output_size;
        tiled_flops += schedule->weight_tiled ? schedule->flops * (double)plan->rows : 0;
        for (size_t j = 0; j < node->param_count; j++)
            weights += in_shards(node, schedule, j) ? (double)node->params[j]->size : 0;
    }
    flops *= (double)plan->rows;
    double worth = fmax(flops / weights / SHARD_FLOPS_PER_WEIGHT,
                        fmin(flops / weights / FEW_SHARDS_FLOPS_PER_WEIGHT, FEW_SHARDS));
    worth = fmax(worth, fmin(tiled_flops / weights / TILED_FLOPS_PER_WEIGHT,
                             (double)plan->rows / SHARD_ROWS_MIN));
    worth = fmin(worth, fmin(flops / TILE_FLOPS_MIN, SHARDS_MAX));
    if (graph_loss(graph)->vocabulary) {
        double copies = VOCABULARY_COPIES_FLOATS / (double)graph->output->params[0]->size;
        worth = fmin(worth, fmax(copies, FEW_SHARDS));
    }
    size_t shards = 1;
    while (2.0 * (double)shards <= worth)
        shards *= 2;
    plan->shard_rows = size_div_up(plan->rows, shards);
    plan->shards = size_div_up(plan->rows, plan->shard_rows);
}

static void cut_phases(struct plan *plan) {
    const struct program *program = &plan->program;
    plan->phases = memory_new(program->instruction_count, sizeof *plan->phases);
    for (size_t i = 0; i < program->instruction_count; i++) {
        const struct instruction *at = &program->instructions[i];
        if (i == 0 || at->weight_tiled || at[-1].weight_tiled || at[-1].ends_phase)
            plan->phases[plan->phase_count++].first = at;
        struct phase *phase = &plan->phases[plan->phase_count - 1];
        phase->end = at + 1;
        if (at->reduces)
            phase->reduction = at;
    }
}

/* A buffer lives from its first use to its last. One that outlives a phase, in which threads are at
 * different instructions at once, lives for the whole of its first and last phases. */
static void find_lifetimes(struct plan *plan) {
    const struct program *program = &plan->program;
    for (size_t i = 0; i < program->buffer_count; i++)
        program->buffers[i]->first_use = SIZE_MAX;
    for (size_t i = 0; i < program->instruction_count; i++) {
        for (size_t j = 0; j < OPERAND_COUNT; j++) {
            struct buffer *buffer = program->instructions[i].operands[j];
            if (buffer) {
                buffer->first_use = size_min(buffer->first_use, i);
                buffer->last_use = buffer->kept ? program->instruction_count - 1 : i;
            }
        }
    }
    for (const struct phase *phase = plan->phases; phase < plan->phases + plan->phase_count;
         phase++) {
        size_t first = (size_t)(phase->first - program->instructions);
        size_t last = (size_t)(phase->end - program->instructions) - 1;
        for (size_t i = 0; i < program->buffer_count; i++) {
            struct buffer *buffer = program->buffers[i];
            bool begins = buffer->first_use >= first && buffer->first_use <= last;
            bool ends = buffer->last_use >= first && buffer->last_use <= last;
            if (begins && ends && !buffer->kept && !phase->first->weight_tiled) {
                buffer->local = true;
                continue;
            }
            buffer->first_use = begins ? first : buffer->first_use;
            buffer->last_use = ends ? last : buffer->last_use;
        }
    }
}

static size_t extent(const struct buffer *buffer, size_t rows) {
    return size_round_up(size_mul(buffer->row_bytes, rows), CACHE_LINE);
}

static int compare_first_uses(const void *left, const void *right) {
    const struct buffer *a = *(struct buffer *const *)left, *b = *(struct buffer *const *)right;
    if (a->first_use != b->first_use)
        return a->first_use < b->first_use ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

/* Gives each buffer, in the order of their first uses, the first gap among those still alive.
 * Returns the size of them all. */
static size_t pack(struct buffer **buffers, size_t count, size_t rows) {
    qsort(buffers, count, sizeof(struct buffer *), compare_first_uses);
    struct buffer **alive = memory_new(count, sizeof(struct buffer *)); /* by offset */
    size_t alive_count = 0, total = 0;
    for (size_t i = 0; i < count; i++) {
        struct buffer *buffer = buffers[i];
        size_t left = 0;
        for (size_t j = 0; j < alive_count; j++)
            if (alive[j]->last_use >= buffer->first_use)
                alive[left++] = alive[j];

        size_t at = 0, bytes = extent(buffer, rows);
        buffer->offset = 0;
        for (; at < left && size_add(buffer->offset, bytes) > alive[at]->offset; at++)
            buffer->offset = size_add(alive[at]->offset, extent(alive[at], rows));
        for (size_t j = left; j > at; j--)
            alive[j] = alive[j - 1];
        alive[at] = buffer;
        alive_count = left + 1;
        total = size_max(total, size_add(buffer->offset, bytes));
    }
    free(alive);
    return total;
}

/* Packs the buffers that are local to `phase` for one row, or without a phase all the others. */
static size_t pack_buffers(const struct plan *plan, const struct phase *phase) {
    const struct program *program = &plan->program;
    struct buffer **chosen = memory_new(program->buffer_count, sizeof(struct buffer *));
    size_t count = 0;
    for (size_t i = 0; i < program->buffer_count; i++) {
        struct buffer *buffer = program->buffers[i];
        if (buffer->first_use == SIZE_MAX)
            continue;
        const struct instruction *first = &program->instructions[buffer->first_use];
        if (phase ? buffer->local && first >= phase->first && first < phase->end : !buffer->local)
            chosen[count++] = buffer;
    }
    size_t bytes = pack(chosen, count, phase ? 1 : plan->rows);
    free(chosen);
    return bytes;
}

static size_t group_bytes(const struct phase *phase) {
    size_t weights = 0;
    for (const struct instruction *at = phase->first; at < phase->end; at++)
        for (size_t i = 0; at->pass == PASS_BACKWARD && i < at->node->param_count; i++)
            weights += in_shards(at->node, at->schedule, i) && !at->node->vocabulary
                           ? at->node->params[i]->size
                           : 0;
    return size_max(GROUP_BYTES, size_mul(weights, GROUP_BYTES_PER_WEIGHT));
}

/* Returns the bytes of a group's local buffers. */
static size_t plan_groups(struct plan *plan, struct phase *phase) {
    size_t row_bytes = pack_buffers(plan, phase);
    size_t cached_bytes = size_add(row_bytes, prefetch_row_bytes(plan, phase));
    size_t fitting = size_max(group_bytes(phase) / size_max(cached_bytes, 1), 1);
    phase->group_rows = size_div_up(plan->shard_rows, size_div_up(plan->shard_rows, fitting));
    size_t local_bytes = size_mul(row_bytes, phase->group_rows);
    prefetch_plan(plan, phase, local_bytes > GROUP_BYTES);
    return local_bytes;
}

static size_t scratch_bytes(const struct instruction *instruction, size_t rows) {
    const struct node_schedule *schedule = instruction->schedule;
    if (!instruction->weight_tiled || instruction->pass != PASS_BACKWARD)
        return schedule->scratch_bytes;
    return size_add(size_add(schedule->scratch_bytes, schedule->tile_scratch_bytes),
                    size_mul(schedule->tile_scratch_row_bytes, rows));
}

size_t phase_tiles(const struct plan *plan, const struct phase *phase, size_t rows) {
    const struct instruction *first = phase->first;
    return first->weight_tiled
               ? first->node->type->cpu.tiles(first->node, first->schedule, first->pass, rows)
               : size_div_up(rows, plan->shard_rows);
}

static void size_thread_memory(struct plan *plan, struct phase *phase) {
    size_t scratch = 0;
    for (const struct instruction *at = phase->first; at < phase->end; at++)
        scratch = size_max(scratch, scratch_bytes(at, plan->rows));
    arena_reserve(&phase->thread_bytes, scratch);
    phase->locals_offset = arena_reserve(&phase->thread_bytes,
                                         phase->first->weight_tiled ? 0 : plan_groups(plan, phase));
    phase->threads = size_min(phase_tiles(plan, phase, plan->rows), TEAM_MAX);
}

static void place_threads(struct plan *plan, size_t used) {
    size_t bytes[TEAM_MAX] = {0};
    for (struct phase *phase = plan->phases; phase < plan->phases + plan->phase_count; phase++) {
        size_thread_memory(plan, phase);
        for (size_t i = 0; i < phase->threads; i++)
            bytes[i] = size_max(bytes[i], phase->thread_bytes);
    }
    plan->thread_offsets[0] = used;
    for (size_t i = 0; i < TEAM_MAX; i++)
        plan->thread_offsets[i + 1] = size_add(plan->thread_offsets[i], bytes[i]);
}

static void place_gradients(struct plan *plan, const struct graph *graph) {
    plan->gradient_offsets = memory_new(graph->params.count, sizeof(size_t));
    plan->gradient_tiles_before = memory_new(graph->params.count + 1, sizeof(size_t));
    for (size_t i = 0; i < graph->node_count; i++) {
        const struct node *node = graph->nodes[i];
        for (size_t j = 0; j < node->param_count; j++) {
            if (node->borrowed_params >> j & 1)
                continue;
            const struct param *param = node->params[j];
            bool summed = plan->training && param->role == PARAM_TRAINED &&
                          in_shards(node, &plan->program.schedules[i], j);
            plan->gradient_offsets[param->index] =
                summed ? arena_reserve(&plan->shard_bytes, param->size * sizeof(float)) : SIZE_MAX;
            plan->gradient_tiles_before[param->index + 1] =
                plan->gradient_tiles_before[param->index] +
                (summed ? size_div_up(param->size, GRADIENT_TILE_FLOATS) : 0);
        }
    }
}

static void place_sums(struct plan *plan) {
    size_t count = 0;
    for (size_t i = 0; i < plan->phase_count; i++)
        if (plan->phases[i].reduction)
            count = size_max(count, node_sum_count(plan->phases[i].reduction->node));
    plan->sums_offset = arena_reserve(&plan->shard_bytes, count * sizeof(double));
}

/* Prepared weights serve only for dx, so a node whose dx is not wanted is not prepared. */
static void place_shared(struct plan *plan, const struct graph *graph, size_t *used) {
    plan->shared_offsets = memory_new(graph->node_count, sizeof(size_t));
    plan->prepared = memory_new(graph->node_count, sizeof(struct node *));
    for (size_t i = 0; i < plan->program.instruction_count; i++) {
        const struct instruction *instruction = &plan->program.instructions[i];
        const struct node *node = instruction->node;
        bool prepares = node->type->cpu.passes[PASS_PREPARE] &&
                        instruction->schedule->shared_bytes && instruction->operands[OPERAND_DX];
        if (prepares || instruction->pass == PASS_FORWARD_ROWS)
            plan->shared_offsets[node->index] =
                arena_reserve(used, instruction->schedule->shared_bytes);
        if (prepares)
            plan->prepared[plan->prepared_count++] = node;
    }
}

static size_t count_useful_threads(const struct plan *plan, const struct graph *graph) {
    size_t tiles = plan->shards;
    double flops = 0;
    for (size_t i = 0; i < graph->node_count; i++) {
        const struct node *node = graph->nodes[i];
        const struct node_schedule *schedule = &plan->program.schedules[i];
        flops += schedule->flops * (double)plan->rows;
        for (size_t j = 0; j < node->param_count; j++)
            if (node->params[j]->role == PARAM_TRAINED && !node->params[j]->sparse_rows)
                flops += (double)node->params[j]->size; /* for its update */
        if (schedule_is_weight_tiled(schedule, PASS_BACKWARD))
            tiles =
                size_max(tiles, node->type->cpu.tiles(node, schedule, PASS_BACKWARD, plan->rows));
    }
    return (size_t)fmax(fmin((double)tiles, flops / THREAD_FLOPS_MIN), 1);
}

void plan_init(struct plan *plan, const struct graph *graph, size_t rows,
               const struct program_options *options) {
    *plan = (struct plan){.training = options->training, .rows = rows};
    program_init(&plan->program, graph, rows, options);
    choose_shards(plan, graph);
    cut_phases(plan);
    find_lifetimes(plan);
    place_gradients(plan, graph);
    place_sums(plan);

    size_t used = pack_buffers(plan, NULL);
    place_shared(plan, graph, &used);
    plan->shards_offset = arena_reserve(&used, size_mul(plan->shard_bytes, plan->shards));
    place_threads(plan, used);
    plan->useful_threads = count_useful_threads(plan, graph);
}

void plan_done(struct plan *plan) {
    program_done(&plan->program);
    free(plan->phases);
    free(plan->prepared);
    free(plan->gradient_tiles_before);
    free(plan->shared_offsets);
    free(plan->gradient_offsets);
}

size_t plan_memory_bytes(const struct plan *plan, size_t threads) {
    return plan->thread_offsets[threads];
}

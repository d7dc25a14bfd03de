/* Laying out a plan's memory: the buffers, which share it when their lifetimes allow, and what each
 * node, shard and thread has of its own. */
#include "nn/placement.h"

#include <stdlib.h>

#include "base/memory.h"
#include "nn/prefetch.h"

/* A group's size fixes the order of some sums, so these may not depend on the machine. */
enum {
    /* A group's activations should stay in a core's second-level cache. */
    GROUP_BYTES = 512 * 1024,
    /* But each group goes through the phase's weights, their rearranged copy and their gradients.
     * Where those outweigh it, a larger group moves less. */
    GROUP_BYTES_PER_WEIGHT = 3 * sizeof(float),
};

enum {
    /* From so many gradients on, as with LoRA, a phase of positions is worth a barrier after which
     * they are added up: they are still in cache, and their memory serves the next phase. */
    PASSING_GRADIENTS_MIN = 8192
};

/* A buffer lives from its first use to its last. One that outlives a phase, in which threads are at
 * different instructions at once, lives for the whole of its first and last phases. A result
 * has to outlive the waves after its own. */
static void find_lifetimes(struct plan *plan) {
    const struct program *program = &plan->program;
    for (size_t i = 0; i < program->buffer_count; i++)
        program->buffers[i]->first_use =
            program->buffers[i]->kept && plan_has_waves(plan) ? 0 : SIZE_MAX;
    for (size_t i = 0; i < program->instruction_count; i++) {
        for (size_t j = 0; j < OPERAND_COUNT; j++) {
            struct program_buffer *buffer = program->instructions[i].operands[j];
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
            struct program_buffer *buffer = program->buffers[i];
            bool begins = buffer->first_use >= first && buffer->first_use <= last;
            bool ends = buffer->last_use >= first && buffer->last_use <= last;
            if (begins && ends && !buffer->kept && !buffer->spans_batch &&
                phase->first->cut != CUT_TILES) {
                buffer->local = true;
                continue;
            }
            buffer->first_use = begins ? first : buffer->first_use;
            buffer->last_use = ends ? last : buffer->last_use;
        }
    }
}

static int compare_first_uses(const void *left, const void *right) {
    const struct program_buffer *a = *(struct program_buffer *const *)left,
                                *b = *(struct program_buffer *const *)right;
    if (a->first_use != b->first_use)
        return a->first_use < b->first_use ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

/* Gives each buffer, in the order of their first uses, the first gap among those still alive.
 * Returns the size of them all. */
static size_t pack(struct program_buffer **buffers, size_t count) {
    qsort(buffers, count, sizeof(struct program_buffer *), compare_first_uses);
    struct program_buffer **alive =
        memory_new(count, sizeof(struct program_buffer *)); /* by offset */
    size_t alive_count = 0, total = 0;
    for (size_t i = 0; i < count; i++) {
        struct program_buffer *buffer = buffers[i];
        size_t left = 0;
        for (size_t j = 0; j < alive_count; j++)
            if (alive[j]->last_use >= buffer->first_use)
                alive[left++] = alive[j];

        size_t at = 0;
        buffer->offset = 0;
        for (; at < left && size_add(buffer->offset, buffer->bytes) > alive[at]->offset; at++)
            buffer->offset = size_add(alive[at]->offset, alive[at]->bytes);
        for (size_t j = left; j > at; j--)
            alive[j] = alive[j - 1];
        alive[at] = buffer;
        alive_count = left + 1;
        total = size_max(total, size_add(buffer->offset, buffer->bytes));
    }
    free(alive);
    return total;
}

/* Packs the buffers that are local to `phase` for one unit, or without a phase all the others. */
static size_t pack_buffers(const struct plan *plan, const struct phase *phase) {
    const struct program *program = &plan->program;
    struct program_buffer **chosen =
        memory_new(program->buffer_count, sizeof(struct program_buffer *));
    size_t count = 0;
    for (size_t i = 0; i < program->buffer_count; i++) {
        struct program_buffer *buffer = program->buffers[i];
        if (buffer->first_use == SIZE_MAX)
            continue;
        const struct instruction *first = &program->instructions[buffer->first_use];
        if (phase ? !buffer->local || first < phase->first || first >= phase->end : buffer->local)
            continue;
        const size_t rows = buffer->kept                     ? plan->batch_rows
                            : buffer->coverage == COVERS_ALL ? plan->rows
                                                             : plan->packed_rows;
        buffer->bytes = size_round_up(phase ? phase_unit_bytes(phase, buffer)
                                            : size_mul(buffer->row_bytes, rows),
                                      CACHE_LINE);
        chosen[count++] = buffer;
    }
    size_t bytes = pack(chosen, count);
    free(chosen);
    return bytes;
}

static size_t group_bytes(const struct phase *phase) {
    size_t weights = 0;
    for (const struct instruction *at = phase->first; at < phase->end; at++)
        for (size_t i = 0; at->pass == PASS_BACKWARD && i < at->node->param_count; i++)
            weights += placement_holds_gradient(at->node, at->schedule, i) && !at->node->vocabulary
                           ? at->node->params[i]->size
                           : 0;
    return size_max(GROUP_BYTES, size_mul(weights, GROUP_BYTES_PER_WEIGHT));
}

/* Returns the bytes of a group's local buffers. */
static size_t plan_groups(struct plan *plan, struct phase *phase) {
    const bool by_rows = phase->first->cut == CUT_ROWS;
    const size_t shard_units = phase_shard(plan, phase, phase_max_units(plan, phase), 0).count;
    const size_t unit_bytes = pack_buffers(plan, phase);
    const size_t cached_bytes = size_add(unit_bytes, by_rows ? prefetch_row_bytes(plan, phase) : 0);
    const size_t fitting = size_max(group_bytes(phase) / size_max(cached_bytes, 1), 1);
    phase->group_units = size_div_up(shard_units, size_div_up(shard_units, fitting));
    const size_t local_bytes = size_mul(unit_bytes, phase->group_units);
    if (by_rows)
        prefetch_plan(plan, phase, local_bytes > GROUP_BYTES);
    return local_bytes;
}

static size_t scratch_bytes(const struct instruction *instruction, size_t rows) {
    const struct node_schedule *schedule = instruction->schedule;
    if (instruction->cut != CUT_TILES || instruction->pass != PASS_BACKWARD)
        return schedule->scratch_bytes;
    return size_add(size_add(schedule->scratch_bytes, schedule->tile_scratch_bytes),
                    size_mul(schedule->tile_scratch_row_bytes, rows));
}

static void size_thread_memory(struct plan *plan, struct phase *phase) {
    size_t scratch = 0;
    for (const struct instruction *at = phase->first; at < phase->end; at++)
        scratch = size_max(scratch, scratch_bytes(at, plan->rows));
    arena_reserve(&phase->thread_bytes, scratch);
    phase->locals_offset = arena_reserve(
        &phase->thread_bytes, phase->first->cut == CUT_TILES ? 0 : plan_groups(plan, phase));
}

static void place_threads(struct plan *plan, size_t used) {
    size_t bytes[TEAM_MAX];
    for (size_t i = 0; i < TEAM_MAX; i++) /* any thread may mark a row's positions */
        bytes[i] = size_round_up(plan->program.coverage_rule.length * sizeof(int32_t), CACHE_LINE);
    for (struct phase *phase = plan->phases; phase < plan->phases + plan->phase_count; phase++) {
        size_thread_memory(plan, phase);
        for (size_t i = 0; i < phase->threads; i++)
            bytes[i] = size_max(bytes[i], phase->thread_bytes);
    }
    plan->thread_offsets[0] = used;
    for (size_t i = 0; i < TEAM_MAX; i++)
        plan->thread_offsets[i + 1] = size_add(plan->thread_offsets[i], bytes[i]);
}

static void find_gradient_phases(struct plan *plan, const struct phase *phase) {
    for (const struct instruction *at = phase->first; at < phase->end; at++) {
        for (size_t i = 0; i < at->node->param_count; i++) {
            const struct param *param = at->node->params[i];
            struct gradient_place *place = &plan->gradients[param->index];
            if (at->starts_gradients >> i & 1 && param->role == PARAM_TRAINED)
                place->phase = phase;
            place->has_later_phases |=
                at->uses_gradients >> i & 1 && place->phase && place->phase != phase;
        }
    }
}

static bool is_only_of(const struct gradient_place *place, const struct phase *phase) {
    return place->phase == phase && !place->has_later_phases;
}

static void number_sum_tiles(struct plan *plan, const struct param *param, struct slice *tiles) {
    const size_t count = size_div_up(param->size, GRADIENT_TILE_FLOATS);
    plan->gradients[param->index].sum_tiles = (struct slice){tiles->first + tiles->count, count};
    tiles->count += count;
}

/* They lie at the start of each shard. Returns their size. */
static size_t place_passing(struct plan *plan, struct phase *phase,
                            const struct param_list *params) {
    size_t floats = 0, bytes = 0;
    for (size_t i = 0; phase->first->cut == CUT_POSITIONS && i < params->count; i++)
        floats += is_only_of(&plan->gradients[i], phase) ? params->items[i]->size : 0;
    phase->sum_tiles.first = plan->sum_tiles.first;
    for (size_t i = 0; floats >= PASSING_GRADIENTS_MIN && i < params->count; i++) {
        if (!is_only_of(&plan->gradients[i], phase))
            continue;
        plan->gradients[i].offset = arena_reserve(&bytes, params->items[i]->size * sizeof(float));
        number_sum_tiles(plan, params->items[i], &phase->sum_tiles);
    }
    plan->sum_tiles.first += phase->sum_tiles.count;
    return bytes;
}

static void place_gradients(struct plan *plan, const struct param_list *params) {
    plan->gradients = memory_new(params->count + 1, sizeof *plan->gradients);
    for (size_t i = 0; i < plan->phase_count; i++)
        if (plan->phases[i].first->cut != CUT_TILES)
            find_gradient_phases(plan, &plan->phases[i]);
    size_t *passing_bytes = &plan->shards[CUT_POSITIONS].bytes;
    for (size_t i = 0; i < plan->phase_count; i++)
        *passing_bytes = size_max(*passing_bytes, place_passing(plan, &plan->phases[i], params));
    for (size_t i = 0; i < params->count; i++) {
        struct gradient_place *place = &plan->gradients[i];
        if (!place->phase || place->sum_tiles.count)
            continue;
        place->offset = arena_reserve(&plan->shards[place->phase->first->cut].bytes,
                                      params->items[i]->size * sizeof(float));
        number_sum_tiles(plan, params->items[i], &plan->sum_tiles);
    }
}

static void place_shards(struct plan *plan, enum cut cut, size_t *used) {
    struct shard_memory *shards = &plan->shards[cut];
    size_t sums = 0;
    for (size_t i = 0; i < plan->phase_count; i++)
        if (plan->phases[i].reduction && plan->phases[i].first->cut == cut)
            sums = size_max(sums, node_sum_count(plan->phases[i].reduction->node));
    shards->sums_offset = arena_reserve(&shards->bytes, sums * sizeof(double));
    shards->offset = arena_reserve(used, size_mul(shards->bytes, shards->count));
}

/* Places the shared memory of the nodes that prepare frozen weights, or that of all the others. */
static void place_shared(struct plan *plan, const struct graph *graph, bool frozen, size_t *used) {
    for (size_t i = 0; plan->training && i < graph->node_count; i++) {
        const struct node *node = graph->nodes[i];
        const size_t bytes = plan->program.schedules[i].shared_bytes;
        const bool prepares = node->type->cpu.passes[PASS_PREPARE] && bytes;
        if (frozen != (prepares && node->params[0]->role == PARAM_FROZEN))
            continue;
        plan->shared_offsets[i] = arena_reserve(used, bytes);
        if (prepares)
            plan->prepared[plan->prepared_count++] = node;
    }
}

static void place_workspace(struct plan *plan, size_t *used) {
    size_t bytes = 0;
    for (size_t i = 0; i < plan->program.instruction_count; i++) {
        const struct instruction *at = &plan->program.instructions[i];
        if (at->cut == CUT_TILES)
            bytes = size_max(bytes, at->schedule->tilings[at->pass].workspace_bytes);
    }
    plan->workspace_offset = arena_reserve(used, bytes);
}

static void place_packings(struct plan *plan, size_t *used) {
    const size_t length = plan->program.coverage_rule.length;
    if (length == 0)
        return;
    const size_t entries = size_add(plan->rows + 1, size_mul(plan->packed_rows, length));
    plan->marks_offset = arena_reserve(used, size_mul(plan->batch_rows, length));
    for (size_t i = COVERS_NEEDED; i < COVERAGE_COUNT; i++)
        plan->lists_offsets[i] = arena_reserve(used, size_mul(entries, sizeof(size_t)));
}

void placement_plan(struct plan *plan, const struct graph *graph) {
    size_t used = 0;
    plan->shared_offsets = memory_new(graph->node_count, sizeof(size_t));
    plan->prepared = memory_new(graph->node_count, sizeof(struct node *));
    place_shared(plan, graph, true, &used);
    plan->lasting_bytes = used;
    plan->frozen_count = plan->prepared_count;

    find_lifetimes(plan);
    plan->buffers_bytes = pack_buffers(plan, NULL);
    plan->buffers_offset = arena_reserve(&used, plan->buffers_bytes);
    place_shared(plan, graph, false, &used);
    place_workspace(plan, &used);
    place_packings(plan, &used);
    place_gradients(plan, &graph->params);
    place_shards(plan, CUT_ROWS, &used);
    place_shards(plan, CUT_POSITIONS, &used);
    place_threads(plan, used);
}

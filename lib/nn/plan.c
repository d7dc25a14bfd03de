/* Planning waves, phases and shards. The constants here are part of a run's arithmetic: they fix
 * the order of its sums, so none may depend on the machine or the number of threads. */
#include "nn/plan.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "nn/placement.h"

enum {
    SHARDS_MAX = 64,
    /* Each shard clears a copy of the gradients, which is later added up, so it should do this many
     * forward operations for each element of that. The first few shards need do fewer. */
    SHARD_FLOPS_PER_WEIGHT = 640,
    FEW_SHARDS = 8,
    FEW_SHARDS_FLOPS_PER_WEIGHT = 48,
    /* Beside tiled layers the copies are a small part of a step, and few shards would hold
     * up many threads. */
    TILED_FLOPS_PER_WEIGHT = 2 * SHARD_FLOPS_PER_WEIGHT,
    SHARD_ROWS_MIN = 8,
    /* Beyond the first few shards, the copies for a vocabulary's kernel are held to this many
     * elements in all. Otherwise they would grow with the batch, as its logits do. */
    VOCABULARY_COPIES_FLOATS = 8 << 20,
    /* Below this much forward work, handing a tile to another thread costs more than it saves. */
    TILE_FLOPS_MIN = 20000,
    THREAD_FLOPS_MIN = 200000,
    /* A wide plan's shards of rows do little but read the batch, so there are as many as this many
     * elements of gradients allow. */
    WIDE_COPIES_FLOATS = 2 << 20,
    /* From this many positions on, a phase is worth the most shards. */
    MANY_POSITIONS = 2048,
    /* A wave has to pay for going through all the weights and their gradients, so its forward pass
     * should use each weight for a thousand positions. */
    WAVE_FLOPS_PER_WEIGHT = 2 * 1000,
};

/* How much larger a wave's buffers may be for the sake of taking more rows. */
static const double roomy_growth = 1.25;

/* The forward pass of one row, and the gradients that each shard of rows has a copy of. */
struct row_work {
    double flops, tiled_flops, weights;
};

static struct row_work measure_rows(const struct plan *plan, const struct graph *graph) {
    struct row_work work = {.weights = 1};
    for (size_t i = 0; i < graph->node_count; i++) {
        const struct node *node = graph->nodes[i];
        const struct node_schedule *schedule = &plan->program.schedules[i];
        bool tiled = schedule_is_tiled(schedule, PASS_FORWARD) || schedule->forward_parts;
        work.flops += (tiled ? 0 : schedule->flops) + (double)schedule->output_size;
        work.tiled_flops += tiled ? schedule->flops : 0;
        if (plan->wide && node->type->cpu.by_position && schedule_length(schedule, node) > 1)
            continue;
        for (size_t j = 0; j < node->param_count; j++)
            if (placement_holds_gradient(node, schedule, j))
                work.weights += (double)node->params[j]->size;
    }
    return work;
}

/* How many shards of rows the work is worth, where they do most of it. */
static double worth_of_shards(const struct plan *plan, const struct graph *graph,
                              struct row_work work) {
    const double rows = (double)plan->rows, flops = work.flops * rows;
    double worth = fmax(flops / work.weights / SHARD_FLOPS_PER_WEIGHT,
                        fmin(flops / work.weights / FEW_SHARDS_FLOPS_PER_WEIGHT, FEW_SHARDS));
    worth = fmax(worth, fmin(work.tiled_flops * rows / work.weights / TILED_FLOPS_PER_WEIGHT,
                             rows / SHARD_ROWS_MIN));
    worth = fmin(worth, flops / TILE_FLOPS_MIN);
    if (graph_loss(graph)->vocabulary && graph->output->params[0]->role != PARAM_FROZEN) {
        double copies = VOCABULARY_COPIES_FLOATS / (double)graph->output->params[0]->size;
        worth = fmin(worth, fmax(copies, FEW_SHARDS));
    }
    return worth;
}

static void choose_row_shards(struct plan *plan, const struct graph *graph) {
    const struct row_work work = measure_rows(plan, graph);
    const double worth =
        plan->wide ? WIDE_COPIES_FLOATS / work.weights : worth_of_shards(plan, graph, work);
    size_t shards = 1;
    while (shards < SHARDS_MAX && 2.0 * (double)shards <= worth)
        shards *= 2;
    plan->shard_rows = size_div_up(plan->rows, shards);
}

size_t phase_max_units(const struct plan *plan, const struct phase *phase) {
    const struct instruction *first = phase->first;
    if (first->cut == CUT_ROWS)
        return plan->rows;
    return size_mul(first->coverage == COVERS_ALL ? plan->rows : plan->packed_rows, first->length);
}

size_t phase_shards(const struct plan *plan, const struct phase *phase, size_t units) {
    if (phase->first->cut == CUT_ROWS)
        return size_div_up(units, plan->shard_rows);
    /* A batch without positions still has gradients, which one shard clears. */
    return size_min(size_max(units, 1), units < MANY_POSITIONS ? WIDE_TILES : SHARDS_MAX);
}

struct slice phase_shard(const struct plan *plan, const struct phase *phase, size_t units,
                         size_t shard) {
    if (phase->first->cut == CUT_POSITIONS)
        return slice_of((struct slice){0, units}, shard, phase_shards(plan, phase, units));
    const size_t first = shard * plan->shard_rows;
    return (struct slice){first, size_min(plan->shard_rows, units - first)};
}

static void cut_phases(struct plan *plan) {
    const struct program *program = &plan->program;
    plan->phases = memory_new(program->instruction_count, sizeof *plan->phases);
    for (size_t i = 0; i < program->instruction_count; i++) {
        const struct instruction *at = &program->instructions[i];
        if (i == 0 || instructions_are_apart(at - 1, at))
            plan->phases[plan->phase_count++].first = at;
        struct phase *phase = &plan->phases[plan->phase_count - 1];
        phase->end = at + 1;
        if (at->reduces)
            phase->reduction = at;
    }
}

/* The most tiles that a round of a tiled pass has in a full batch. */
static size_t count_tiles(const struct node *node, const struct node_schedule *schedule,
                          enum pass pass) {
    const struct packing full = {schedule_length(schedule, node)};
    const size_t rows = schedule->x_coverage == COVERS_ALL
                            ? schedule->max_rows
                            : schedule->max_positions / size_max(full.length, 1);
    struct call call = {.schedule = schedule, .training = schedule->training, .rows = rows};
    call.positions = rows * full.length;
    call.packing = full;
    call.x_packing = (struct packing){node_length(node->inputs[0])};
    size_t most = 1;
    for (; call.round < ROUNDS_MAX && schedule->tilings[pass].rounds[call.round]; call.round++)
        most = size_max(most, node->type->cpu.tiles(node, pass, &call));
    return most;
}

static void count_threads(struct plan *plan, struct phase *phase) {
    const struct instruction *first = phase->first;
    if (first->cut == CUT_TILES) {
        phase->threads = size_min(count_tiles(first->node, first->schedule, first->pass), TEAM_MAX);
        return;
    }
    phase->threads = phase_shards(plan, phase, phase_max_units(plan, phase));
    plan->shards[first->cut].count = size_max(plan->shards[first->cut].count, phase->threads);
}

static size_t count_useful_threads(const struct plan *plan, const struct graph *graph) {
    size_t tiles = 1;
    for (size_t i = 0; i < plan->phase_count; i++)
        tiles = size_max(tiles, plan->phases[i].threads);
    double flops = 0;
    for (size_t i = 0; i < graph->node_count; i++) {
        const struct node *node = graph->nodes[i];
        const struct node_schedule *schedule = &plan->program.schedules[i];
        flops += schedule->flops * (double)plan->rows;
        for (size_t j = 0; j < node->param_count; j++)
            if (node->params[j]->role == PARAM_TRAINED && !node->params[j]->sparse)
                flops += (double)node->params[j]->size; /* for its update */
        if (schedule_is_tiled(schedule, PASS_BACKWARD))
            tiles = size_max(tiles, count_tiles(node, schedule, PASS_BACKWARD));
    }
    return (size_t)fmax(fmin((double)tiles, flops / THREAD_FLOPS_MIN), 1);
}

static void plan_waves_of(struct plan *plan, const struct graph *graph, size_t batch_rows,
                          const struct program_options *options) {
    const struct schedule_options *wave = &options->schedule;
    *plan = (struct plan){
        .options = *options,
        .training = wave->training,
        .wide = wave->wide,
        .batch_rows = batch_rows,
        .rows = wave->rows,
        .packed_rows = wave->packed_rows,
    };
    program_init(&plan->program, graph, options);
    choose_row_shards(plan, graph);
    cut_phases(plan);
    for (size_t i = 0; i < plan->phase_count; i++)
        count_threads(plan, &plan->phases[i]);
    placement_plan(plan, graph);
    plan->useful_threads = count_useful_threads(plan, graph);
}

/* A wide plan holds the activations of all its rows at once, so a large batch goes through it in
 * waves, unless some layer needs the whole of it. Returns how many padded rows a wave has. */
static size_t choose_wave_rows(const struct graph *graph, struct schedule_options options) {
    const size_t rows = options.rows, given = options.packed_rows;
    struct coverage_rule rule;
    options.packed_rows = rows;
    struct node_schedule *schedules = schedule_graph(graph, &options, &rule);
    bool whole = !options.wide;
    double flops = 0, weights = 1;
    for (size_t i = 0; i < graph->node_count; i++) {
        if (!duty_runs(schedules[i].duty))
            continue;
        whole |= schedules[i].mixes_rows;
        flops += schedules[i].flops * (double)rows;
        weights += (double)schedule_multiplied_weights(graph->nodes[i]);
    }
    free(schedules);
    const double waves = fmin(fmax(flops / weights / WAVE_FLOPS_PER_WEIGHT, 1), (double)rows);
    return whole ? rows : given ? size_min(given, rows) : size_div_up(rows, (size_t)waves);
}

void plan_init(struct plan *plan, const struct graph *graph,
               const struct program_options *options) {
    const size_t rows = options->schedule.rows;
    struct program_options wave = *options;
    wave.schedule.rows = wave.schedule.packed_rows = choose_wave_rows(graph, options->schedule);
    plan_waves_of(plan, graph, rows, &wave);
    if (!plan_has_waves(plan) || !plan->program.coverage_rule.length)
        return;

    /* A wave of short sequences may have more rows, if their unpacked buffers take little more. */
    struct plan roomy;
    wave.schedule.rows = size_min(rows, size_mul(plan->rows, plan->program.coverage_rule.length));
    plan_waves_of(&roomy, graph, rows, &wave);
    const bool fits = (double)roomy.buffers_bytes <= roomy_growth * (double)plan->buffers_bytes;
    plan_done(fits ? plan : &roomy);
    if (fits)
        *plan = roomy;
}

bool plan_recompute(struct plan *plan, const struct graph *graph) {
    struct plan lean;
    struct program_options options = plan->options;
    options.recomputes = true;
    plan_waves_of(&lean, graph, plan->batch_rows, &options);
    const bool saves = plan->wide && lean.buffers_bytes < plan->buffers_bytes;
    plan_done(saves ? plan : &lean);
    if (saves)
        *plan = lean;
    return saves;
}

void plan_done(struct plan *plan) {
    program_done(&plan->program);
    free(plan->phases);
    free(plan->prepared);
    free(plan->shared_offsets);
    free(plan->gradients);
}

/* Finding a graph's frozen part. The split may change the last bits of a run, so it follows from
 * shapes and roles alone, and not from whether any output will be kept. */
#include "nn/frozen.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "nn/coverage.h"

enum {
    /* A float comes from memory in the time of some 32 operations. */
    FLOPS_PER_FLOAT_MIN = 256,
    /* The most that the rest's forward pass may cost, in passes of the part. Beyond that the saving
     * is a few percent of a step, and the outputs of early layers are large. */
    REST_COST_MAX = 4,
};

enum constancy {
    CHANGES,
    OF_FIELDS,  /* constant, and with no weights behind it, so each program can compute it */
    OF_WEIGHTS, /* constant, and in the frozen part */
};

static enum constancy constancy_of(const struct node *node, const enum constancy *earlier) {
    const bool varies = node->type->varies && node->type->varies(node);
    if (varies || node_is_trained(node) || node_sum_count(node) > 0)
        return CHANGES;
    enum constancy constancy = node->param_count ? OF_WEIGHTS : OF_FIELDS;
    for (size_t i = 0; i < node->input_count; i++) {
        const enum constancy input = earlier[node->inputs[i]->index];
        if (input == CHANGES)
            return CHANGES;
        constancy = input == OF_WEIGHTS ? OF_WEIGHTS : constancy;
    }
    return constancy;
}

/* Gives a duty to every node that one which runs depends on, up to those that are loaded. */
static void add_dependencies(struct duty *duties, const struct graph *graph) {
    for (size_t i = graph->node_count; i-- > 0;) {
        const struct node *node = graph->nodes[i];
        for (size_t j = 0; duty_runs(duties[i]) && j < node->input_count; j++)
            if (duties[node->inputs[j]->index].kind == DUTY_NONE)
                duties[node->inputs[j]->index].kind = DUTY_COMPUTE;
    }
}

static struct duty *duties_new(const struct graph *graph) {
    struct duty *duties = memory_new(graph->node_count, sizeof *duties);
    for (size_t i = 0; i < graph->node_count; i++)
        duties[i].kind = DUTY_NONE;
    return duties;
}

/* Gives a place in the row to each input of `reader` that is in the part and has none yet. */
static void place_inputs(struct frozen_split *split, const struct node *reader,
                         const enum constancy *constancies) {
    for (size_t i = 0; i < reader->input_count; i++) {
        const struct node *input = reader->inputs[i];
        if (constancies[input->index] != OF_WEIGHTS || split->part[input->index].kind == DUTY_STORE)
            continue;
        split->part[input->index] = (struct duty){DUTY_STORE, split->width};
        split->rest[input->index] = (struct duty){DUTY_LOAD, split->width};
        split->width += node_size(input);
    }
}

static void assign_duties(struct frozen_split *split, const struct graph *graph) {
    enum constancy *constancies = memory_new(graph->node_count, sizeof *constancies);
    for (size_t i = 0; i < graph->node_count; i++) {
        constancies[i] = constancy_of(graph->nodes[i], constancies);
        if (constancies[i] == CHANGES)
            place_inputs(split, graph->nodes[i], constancies);
    }
    free(constancies);
    split->rest[graph->loss->index].kind = DUTY_COMPUTE;
    add_dependencies(split->part, graph);
    add_dependencies(split->rest, graph);
}

static double count_flops(const struct graph *graph, const struct duty *duties) {
    struct coverage_rule rule;
    const struct schedule_options options = {.rows = 1, .packed_rows = 1, .duties = duties};
    struct node_schedule *schedules = schedule_graph(graph, &options, &rule);
    double flops = 0;
    for (size_t i = 0; i < graph->node_count; i++)
        flops += schedules[i].flops;
    free(schedules);
    return flops;
}

static bool pays(const struct frozen_split *split, const struct graph *graph) {
    const double flops = count_flops(graph, split->part);
    return flops >= FLOPS_PER_FLOAT_MIN * (double)split->width &&
           REST_COST_MAX * flops >= count_flops(graph, split->rest);
}

void frozen_split_init(struct frozen_split *split, const struct graph *graph, bool keep_inputs) {
    *split = (struct frozen_split){.part = duties_new(graph), .rest = duties_new(graph)};
    assign_duties(split, graph);
    if (keep_inputs)
        split->rest[FIELD_INPUTS].kind = DUTY_COMPUTE;
    if (split->width == 0 || !pays(split, graph))
        frozen_split_done(split);
}

void frozen_split_done(struct frozen_split *split) {
    free(split->part);
    free(split->rest);
    *split = (struct frozen_split){0};
}

/* Some of a call's positions that lie side by side in a row of `frozen_outputs`. */
struct stored_run {
    float *values;
    size_t positions, floats;
};

/* A row has room for a padded sequence, and a position lies there whatever the batch's packing. One
 * that the packing leaves out is neither stored nor loaded. */
static struct stored_run run_at(const struct node *node, const struct call *call, size_t position) {
    const size_t length = call->packing.length, width = node_size(node) / length;
    const size_t place = call_place(call, position);
    const size_t positions = call_run(call, position);
    float *row = call->batch->frozen_outputs[place / length] + call->schedule->duty.offset;
    return (struct stored_run){row + place % length * width, positions, positions * width};
}

void frozen_store(const struct node *node, const struct call *call) {
    const float *x = call->x[0];
    for (size_t position = 0; position < call->positions;) {
        const struct stored_run run = run_at(node, call, position);
        memcpy(run.values, x, run.floats * sizeof *x);
        x += run.floats;
        position += run.positions;
    }
}

void frozen_load(const struct node *node, const struct call *call) {
    float *y = call->y;
    for (size_t position = 0; position < call->positions;) {
        const struct stored_run run = run_at(node, call, position);
        memcpy(y, run.values, run.floats * sizeof *y);
        y += run.floats;
        position += run.positions;
    }
}

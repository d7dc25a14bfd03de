/* Times steps. Reading the clock around every instruction would slow a small model's step by a
 * third, so only a sample of the steps is timed, sparse enough for that cost not to show. */
#include "nn/profile.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"

enum {
    STEPS_APART_MIN = 7, /* odd, so that it does not keep step with loops and checkpoints */
};

/* The steps between two timed ones should take this long. */
static const double seconds_apart = 0.005;

struct lap {
    double seconds;
    size_t tiles;
};

struct phase_laps {
    struct lap rounds[ROUNDS_MAX], reduction;
};

struct profile {
    const struct graph *graph;
    const struct plan *frozen, *rest;
    size_t capacity, counter_stride;
    double *counters;          /* by thread, node and direction */
    struct phase_laps *phases; /* of one plan and then the other */
    struct lap chores[CHORE_COUNT];

    size_t steps, threads; /* the latter as in the last timed step */
    double seconds, thread_seconds, lap_began;
    size_t steps_to_skip;
};

struct profile *profile_new(const struct graph *graph, const struct plan *frozen,
                            const struct plan *rest, size_t threads) {
    struct profile *profile = memory_new(1, sizeof *profile);
    size_t stride = 2 * graph->node_count + CACHE_LINE / sizeof(double);
    *profile = (struct profile){
        .graph = graph,
        .frozen = frozen,
        .rest = rest,
        .capacity = threads,
        .counter_stride = stride,
        .counters = memory_new(threads * stride, sizeof(double)),
        .phases = memory_new(frozen->phase_count + rest->phase_count, sizeof(struct phase_laps)),
        .steps_to_skip = 1, /* the first is spent on page faults */
    };
    return profile;
}

void profile_free(struct profile *profile) {
    if (!profile)
        return;
    free(profile->counters);
    free(profile->phases);
    free(profile);
}

struct profile *profile_begin_step(struct profile *profile, size_t threads) {
    if (profile->steps_to_skip > 0) {
        profile->steps_to_skip--;
        return NULL;
    }
    double steps =
        profile->seconds > 0 ? seconds_apart * (double)profile->steps / profile->seconds : 0;
    profile->steps_to_skip = size_max((size_t)steps | 1, STEPS_APART_MIN) - 1;
    profile->steps++;
    profile->threads = threads;
    profile->lap_began = clock_monotonic();
    return profile;
}

static void end_lap(struct profile *profile, struct lap *lap, size_t tiles) {
    if (tiles == 0)
        return;
    double now = clock_monotonic(), seconds = now - profile->lap_began;
    lap->seconds += seconds;
    lap->tiles = tiles;
    profile->seconds += seconds;
    profile->thread_seconds += seconds * (double)profile->threads;
    profile->lap_began = now;
}

void profile_end_chore(struct profile *profile, enum chore chore, size_t tiles) {
    if (profile)
        end_lap(profile, &profile->chores[chore], tiles);
}

static struct phase_laps *laps_of(const struct profile *profile, const struct plan *plan,
                                  const struct phase *phase) {
    const size_t before = plan == profile->rest ? profile->frozen->phase_count : 0;
    return profile->phases + before + (phase - plan->phases);
}

void profile_end_phase(struct profile *profile, const struct plan *plan, const struct phase *phase,
                       size_t round, size_t tiles) {
    if (profile)
        end_lap(profile, &laps_of(profile, plan, phase)->rounds[round], tiles);
}

void profile_end_reduction(struct profile *profile, const struct plan *plan,
                           const struct phase *phase) {
    if (profile)
        end_lap(profile, &laps_of(profile, plan, phase)->reduction, 1);
}

static double *counters_of(const struct profile *profile, const struct node *node, size_t thread) {
    return profile->counters + thread * profile->counter_stride + 2 * node->index;
}

void profile_count(struct profile *profile, const struct instruction *instruction, size_t thread,
                   double seconds) {
    counters_of(profile, instruction->node, thread)[instruction->backward] += seconds;
}

/* Describing */

struct phase_listing {
    const struct profile *profile;
    json_t *phases;
    double serial_seconds;
};

static void list_lap(struct phase_listing *listing, const char *name, const struct lap *lap) {
    if (lap->tiles == 0)
        return;
    listing->serial_seconds += lap->tiles == 1 ? lap->seconds : 0;
    json_array_append_new(listing->phases,
                          json_pack("{s:o, s:o, s:f}", "name", json_text(name), "tiles",
                                    json_size(lap->tiles), "seconds",
                                    lap->seconds / (double)listing->profile->steps));
}

static void list_chores(struct phase_listing *listing, enum chore first, enum chore end) {
    static const char *const names[] = {"draw", "mark", "prepare", "reduce", "metrics", "update"};
    for (enum chore chore = first; chore < end; chore++)
        list_lap(listing, names[chore], &listing->profile->chores[chore]);
}

static struct key_path name_phase(const struct phase *phase, size_t round) {
    static const char *const directions[] = {"forward", "backward"};
    const struct instruction *first = phase->first, *last = phase->end - 1;
    if (first->backward != last->backward)
        return key_path("forward %s to backward %s", first->node->name, last->node->name);
    if (first->node != last->node)
        return key_path("%s %s to %s", directions[first->backward], first->node->name,
                        last->node->name);
    if (first->cut != CUT_TILES)
        return key_path("%s %s", directions[first->backward], first->node->name);
    return key_path("%s %s, %s", directions[first->backward], first->node->name,
                    first->schedule->tilings[first->pass].rounds[round]);
}

static void list_phases(struct phase_listing *listing, const struct plan *plan) {
    for (size_t i = 0; i < plan->phase_count; i++) {
        const struct phase *phase = &plan->phases[i];
        const struct phase_laps *laps = laps_of(listing->profile, plan, phase);
        for (size_t round = 0; round < ROUNDS_MAX; round++)
            if (laps->rounds[round].tiles)
                list_lap(listing, name_phase(phase, round).text, &laps->rounds[round]);
        if (phase->reduction)
            list_lap(listing, key_path("sums of %s", phase->reduction->node->name).text,
                     &laps->reduction);
    }
}

/* A layer's share of all the threads' time, as that share of a step. */
static json_t *describe_layers(const struct profile *profile) {
    double scale = profile->seconds / profile->thread_seconds / (double)profile->steps;
    json_t *layers = json_array();
    for (size_t i = 0; i < profile->graph->node_count; i++) {
        const struct node *node = profile->graph->nodes[i];
        double spent[2] = {0};
        for (size_t thread = 0; thread < profile->capacity; thread++)
            for (size_t backward = 0; backward < 2; backward++)
                spent[backward] += counters_of(profile, node, thread)[backward];
        if (spent[0] + spent[1] > 0 && node_size(node) > 0)
            json_array_append_new(
                layers, json_pack("{s:o, s:s, s:f, s:f}", "name", json_text(node->name), "type",
                                  node->field ? "data" : node->type->name, "forward_seconds",
                                  scale * spent[0], "backward_seconds", scale * spent[1]));
    }
    return layers;
}

json_t *profile_describe(const struct profile *profile) {
    if (!profile || profile->seconds == 0)
        return NULL;
    struct phase_listing listing = {profile, json_array()};
    list_chores(&listing, CHORE_DRAW, CHORE_REDUCE);
    list_phases(&listing, profile->frozen);
    list_phases(&listing, profile->rest);
    list_chores(&listing, CHORE_REDUCE, CHORE_COUNT);
    return json_pack("{s:o, s:o, s:f, s:f, s:o, s:o}", "threads", json_size(profile->threads),
                     "timed_steps", json_size(profile->steps), "step_seconds",
                     profile->seconds / (double)profile->steps, "serial_share",
                     listing.serial_seconds / profile->seconds, "phases", listing.phases, "layers",
                     describe_layers(profile));
}

/* Where a training step's time goes, from a sample of the steps. It belongs to the job's thread.
 *
 * A step is cut into laps, one for each stretch between two barriers. The functions that time take
 * NULL, for a step that is not in the sample. */
#pragma once

#include <jansson.h>

#include "nn/plan.h"

/* What a step does besides the phases of its plan. */
enum chore {
    CHORE_DRAW,    /* choosing the examples, and the update's rates */
    CHORE_MARK,    /* finding the positions that have to be computed */
    CHORE_PREPARE, /* rearranging weights */
    CHORE_REDUCE,  /* adding up the shards' gradients, and applying or collecting them */
    CHORE_METRICS,
    CHORE_UPDATE, /* exchanging and applying what was collected */
    CHORE_COUNT,
};

struct profile;

/* Borrows the graph and the plans of a training step: that of its frozen part, which may be zeroed,
 * and that of the rest. */
struct profile *profile_new(const struct graph *graph, const struct plan *frozen,
                            const struct plan *rest, size_t threads);
void profile_free(struct profile *profile);

/* Returns `profile` if this step is to be timed, and otherwise NULL. */
struct profile *profile_begin_step(struct profile *profile, size_t threads);

/* Each ends a lap. One with a single tile is serial, and one with none did not take place. */
void profile_end_chore(struct profile *profile, enum chore chore, size_t tiles);
void profile_end_phase(struct profile *profile, const struct plan *plan, const struct phase *phase,
                       size_t round, size_t tiles);
void profile_end_reduction(struct profile *profile, const struct plan *plan,
                           const struct phase *phase);

/* Any thread may add the time that it has spent on an instruction of a timed step. */
void profile_count(struct profile *profile, const struct instruction *instruction, size_t thread,
                   double seconds);

/* A new reference, as docs/reference/api.md describes it, or NULL while no step has been timed. */
json_t *profile_describe(const struct profile *profile);

/* Checks and transfers that make all the workers of a run start from the same state, and stay in
 * it. Each worker plans the same spec, reads the same data and holds all of the state. So the
 * leader can save at any step by itself, and a save suits any number of workers.
 *
 * Each of these is called by all workers, and begins and ends with an agreement. With a single
 * worker they do nothing. */
#pragma once

#include "train/resume.h"

/* Gives the others a copy, in memory, of the leader's checkpoint, which may be NULL. */
bool workers_share_checkpoint(struct collective *collective, struct checkpoint **checkpoint,
                              struct error *error);

/* Checks that they have the leader's build, spec and data, and gives them its start. */
bool workers_share_start(struct collective *collective, const struct experiment *experiment,
                         struct start *start, struct error *error);

/* Fails unless all have the same weights, to the bit. */
bool workers_check_weights(struct collective *collective, const struct engine *engine,
                           struct error *error);

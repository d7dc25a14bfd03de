/* An evaluator's copy of another trainer's best checkpoint. It is a checkpoint of traind's in the
 * job's model directory, with the export `best` beside it, so whatever serves a training job's best
 * serves this. These functions block. */
#pragma once

#include "eval/foreign_checkpoint.h"
#include "eval/ledger.h"

/* What a checkpoint with new scores is measured against. */
struct best_contest {
    const struct run_setup *setup;
    const struct watch_spec *watch;
    const struct ledger *ledger;
    json_t *holder; /* the best so far, as best_update gives it, or NULL */
};

/* Sets `*best` to a new reference to the best once the line has `results`, and makes a copy of that
 * the export. Earlier copies stay. It ends `checkpoint`, which is the line's and is loaded.
 *
 * If the holder itself was written again, those that are still in the watched folder compete. */
bool best_copy_challenge(const struct best_contest *contest, const struct ledger_line *line,
                         json_t *results, struct foreign_checkpoint *checkpoint, json_t **best,
                         struct error *error);

/* Leaves only the copy of `best`, or none for NULL. The export is
 * made again if a crash has left it of another step. */
bool best_copy_keep_only(const struct run_setup *setup, const json_t *best, struct error *error);

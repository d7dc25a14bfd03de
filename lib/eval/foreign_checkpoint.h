/* One checkpoint of another trainer, as a model with the data to evaluate it on. One thread at a
 * time may use it. */
#pragma once

#include "eval/watched_folder.h"
#include "train/experiment.h"
#include "train/weight_match.h"

struct foreign_checkpoint {
    const struct run_setup *setup;
    struct experiment *experiment;

    /* The weights are in the experiment's pretrained model, or else in one of these. */
    struct checkpoint *own; /* a file that traind wrote */
    struct model_folder bare;
    struct weight_match *match;
};

/* Plans its evaluation, and reads no weights. It borrows its arguments. `foreign` needs
 * foreign_checkpoint_done even if this fails. */
bool foreign_checkpoint_plan(struct foreign_checkpoint *foreign, const struct watched_entry *entry,
                             const struct watch_spec *watch, const struct run_setup *setup,
                             struct error *error);
/* May be repeated. */
void foreign_checkpoint_done(struct foreign_checkpoint *foreign);

/* Plans it likewise and reads its weights, after which its files are not needed. `*digest` tells
 * apart models that could score differently. */
bool foreign_checkpoint_load(struct foreign_checkpoint *foreign, const struct watched_entry *entry,
                             const struct watch_spec *watch, const struct run_setup *setup,
                             uint64_t *digest, struct error *error);

/* After that: metrics by split, as a new reference. It starts and joins its own threads. */
json_t *foreign_checkpoint_score(struct foreign_checkpoint *foreign, struct error *error);

/* After that: tells apart the sets of examples that it could have been scored on. */
uint64_t foreign_checkpoint_data_digest(const struct foreign_checkpoint *foreign);

/* Whether an error of planning or loading is the checkpoint's fault, and not that of the spec,
 * the data or the machine. A spec is `proven` once it has served for another checkpoint. */
bool foreign_checkpoint_is_at_fault(const struct error *error, bool proven);

/* The sentence that tells a user of such an error. The caller frees it. */
char *foreign_checkpoint_explain(const struct watched_entry *entry, const struct error *error);

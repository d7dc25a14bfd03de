/* Evaluating stored weights, for both evaluation modes. The model and the data are kept from one
 * checkpoint to the next while they stay the same. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "train/experiment.h"
#include "train/reporter.h"

struct scorer {
    const struct run_setup *setup;
    json_t *completed; /* the spec that `experiment` was planned from */
    uint64_t origin;   /* and a hash of the checkpoint's preprocessing and lineage */
    struct experiment *experiment;
    bool started;
};

/* A scorer starts zeroed but for `setup`, which it borrows. */
void scorer_done(struct scorer *scorer);

/* Whether the checkpoint is of one of several stages, and that one has no set to evaluate on. */
bool scorer_passes_over(const struct scorer *scorer, const struct checkpoint *checkpoint);

/* Plans `scorer->experiment` for a checkpoint, or with NULL for the spec's own first weights. */
bool scorer_plan(struct scorer *scorer, const struct checkpoint *checkpoint, struct error *error);

/* Metrics by split, as a new reference. It starts and joins its own threads. */
json_t *scorer_score(struct scorer *scorer, const struct checkpoint *checkpoint,
                     struct error *error);

/* After that: sends the warnings about its data that are not in the array `told`, and adds them. */
void scorer_warn_of_data(const struct scorer *scorer, struct reporter *reporter, uint64_t step,
                         json_t *told);

/* Opens the newest checkpoint in the model directory, or gives NULL if there is none. */
bool scorer_open_newest(const struct scorer *scorer, struct checkpoint **checkpoint,
                        struct error *error);
/* The same for the spec's `trainer.checkpoint`. A best or a step that is not there is an error. */
bool scorer_open_chosen(const struct scorer *scorer, struct chosen_checkpoint chosen,
                        struct checkpoint **checkpoint, struct error *error);

/* A reporter whose summaries go to folders that no trainer or other evaluation writes to. */
void scorer_init_reporter(const struct scorer *scorer, struct reporter *reporter);

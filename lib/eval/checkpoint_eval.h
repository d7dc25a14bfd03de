/* Evaluating stored weights, for both evaluation modes. The model and the data are kept from one
 * checkpoint to the next while they stay the same. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "train/experiment.h"
#include "train/reporter.h"

struct checkpoint_eval {
    const struct run_setup *setup;
    json_t *completed; /* the spec that `experiment` was planned from */
    uint64_t origin;   /* and a hash of the checkpoint's preprocessing and lineage */
    struct experiment *experiment;
    bool started;
};

/* It starts zeroed but for `setup`, which it borrows. */
void checkpoint_eval_done(struct checkpoint_eval *eval);

/* Whether the checkpoint is of one of several stages, and that one has no set to evaluate on. */
bool checkpoint_eval_passes_over(const struct checkpoint_eval *eval,
                                 const struct checkpoint *checkpoint);

/* Plans `eval->experiment` for a checkpoint, or with NULL for the spec's own first weights. */
bool checkpoint_eval_plan(struct checkpoint_eval *eval, const struct checkpoint *checkpoint,
                          struct error *error);

/* Plans it, loads its data, and gives its engine the checkpoint's weights. */
bool checkpoint_eval_load(struct checkpoint_eval *eval, const struct checkpoint *checkpoint,
                          struct error *error);

/* Metrics by split, as a new reference. It starts and joins its own threads. */
json_t *checkpoint_eval_score(struct checkpoint_eval *eval, const struct checkpoint *checkpoint,
                              struct error *error);

/* After that: sends the warnings about its data that are not in the array `told`, and adds them. */
void checkpoint_eval_warn_of_data(const struct checkpoint_eval *eval, struct reporter *reporter,
                                  uint64_t step, json_t *told);

/* Opens the newest checkpoint in the model directory, or gives NULL if there is none. */
bool checkpoint_eval_open_newest(const struct checkpoint_eval *eval, struct checkpoint **checkpoint,
                                 struct error *error);
/* The same for the spec's `trainer.checkpoint`. A best or a step that is not there is an error. */
bool checkpoint_eval_open_chosen(const struct checkpoint_eval *eval,
                                 struct chosen_checkpoint chosen, struct checkpoint **checkpoint,
                                 struct error *error);

/* A reporter whose summaries go to folders that no trainer or other evaluation writes to. */
void checkpoint_eval_init_reporter(const struct checkpoint_eval *eval, struct reporter *reporter);

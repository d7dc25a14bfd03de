/* The inside of a continuous evaluation. continuous_eval.c runs it, and leaves to an origin what
 * depends on where the checkpoints come from. */
#pragma once

#include "checkpoint/step_set.h"
#include "eval/checkpoint_eval.h"
#include "eval/continuous_eval.h"
#include "train/retry.h"

struct continuous_eval {
    const struct checkpoint_origin *origin;
    void *state; /* the origin's; it starts zeroed */
    struct run_setup setup;
    struct spec *spec; /* as it was given */

    struct checkpoint_eval checkpoint_eval;
    struct reporter reporter;
    struct step_set accounted;
    struct retry retry;

    bool scored;
    json_t *best;       /* or NULL */
    bool without_best;  /* its earlier scores are not known, so it cannot name one */
    bool charts_behind; /* TensorBoard may have other scores than the owner */
    json_t *warnings;   /* that are sent only once, and have been */
};

struct checkpoint_origin {
    const char *place; /* the key of the spec that names it */
    size_t state_size;
    void (*release)(void *state);

    /* Looks for checkpoints, and fills in all of `backlog` but `failing` and `loaded`. */
    bool (*list)(struct continuous_eval *eval, struct backlog *backlog, struct error *error);
    /* Does the next thing that the last listing found ready. What it sends is committed if it sets
     * `*progressed`; otherwise the work ends until the next scan. */
    bool (*work)(struct continuous_eval *eval, bool *progressed, struct error *error);
    /* The job's `post_eval`, as a new reference. */
    json_t *(*score_newest)(struct continuous_eval *eval, struct error *error);
};

/* The checkpoints of a model directory, and those of another trainer in a watched folder. */
extern const struct checkpoint_origin own_origin, foreign_origin;

/* The greatest step that is accounted for, or 0. */
uint64_t evaluator_last_step(const struct continuous_eval *eval);

/* Each of these accounts for the checkpoint of `step`. */
void evaluator_report_scores(struct continuous_eval *eval, uint64_t step, json_t *results,
                             const json_t *samples);
void evaluator_report_skip(struct continuous_eval *eval, uint64_t step, const char *reason,
                           const char *message);

/* Continuous evaluation in pieces, for an owner that does the waiting. Between calls an evaluator
 * holds no thread. Calls may come from different threads, one at a time, and all but
 * evaluator_new, evaluator_account, evaluator_recall and those that only tell something block. */
#pragma once

#include "train/run.h"

struct evaluator;

/* Copies `setup` itself, and borrows what that points to. */
struct evaluator *evaluator_new(const struct run_setup *setup, struct error *error);
void evaluator_free(struct evaluator *evaluator);

/* Tells it of a checkpoint that was scored or skipped before a restart. */
void evaluator_account(struct evaluator *evaluator, uint64_t step);
/* After that: tells it whether any of those was scored, and of their best, which may be NULL. */
void evaluator_recall(struct evaluator *evaluator, bool scored, const json_t *best);

/* The spec's `continuous_eval_timeout` in seconds, or a negative number for none. */
double evaluator_timeout_seconds(const struct evaluator *evaluator);

struct backlog {
    bool ready;         /* evaluator_work has something to do now */
    size_t unaccounted; /* checkpoints that wait, those still being copied in included */
    uint64_t next_step; /* no checkpoint before this one waits */
    bool completed;     /* marker.txt was there before the checkpoints were listed */
    bool locked;        /* some process was training there, likewise */
    bool failing;       /* files cannot be read just now, so none of this is to end the job */
    bool loaded;        /* it holds a model */
};

/* Looks at the model directory, which need not exist. Quick. After evaluator_recall it also
 * withdraws from TensorBoard the scores that it was not told of, unless a stop is asked for. */
bool evaluator_scan(struct evaluator *evaluator, struct backlog *backlog, struct error *error);

/* Accounts for every checkpoint that is ready, in step order: with one EVENT_EVAL per set, sent
 * together once all are scored, or with one EVENT_CHECKPOINT_SKIPPED. `commit` is called after
 * each checkpoint. After ERROR_STOPPED it can be called again; any other error is final. A
 * transient one is not returned, but waited out over later calls; see retry.h. */
bool evaluator_work(struct evaluator *evaluator, struct error *error);

/* Frees the model and the data, which evaluator_work keeps for its next call. */
void evaluator_unload(struct evaluator *evaluator);

/* Ends the job: warns if nothing was scored, and gives its `post_eval` as a new reference. That is
 * one more evaluation of the newest checkpoint if the spec wants it and there is one, or else
 * empty. It may be left out unless the first function says otherwise. */
bool evaluator_needs_finish(const struct evaluator *evaluator);
json_t *evaluator_finish(struct evaluator *evaluator, struct error *error);

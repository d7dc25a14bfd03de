/* Continuous evaluation scores each checkpoint that appears in a model directory, or in the
 * folder `checkpoints.path`. The owner does
 * the waiting and calls these functions, so an evaluator holds no thread between calls. Calls may
 * come from different threads, one at a time. The scan, the work and the finish read files, and
 * block. */
#pragma once

#include "train/setup.h"

struct continuous_eval;

/* Copies `setup` itself, and borrows what that points to. */
struct continuous_eval *continuous_eval_new(const struct run_setup *setup, struct error *error);
void continuous_eval_free(struct continuous_eval *eval);

/* Tells it of a checkpoint that was scored or skipped before a restart. */
void continuous_eval_account(struct continuous_eval *eval, uint64_t step);
/* After that: tells it whether any of those was scored, and of their best, which may be NULL. */
void continuous_eval_recall(struct continuous_eval *eval, bool scored, const json_t *best);

/* The spec's `continuous_eval_timeout` in seconds, or a negative number for none. */
double continuous_eval_timeout_seconds(const struct continuous_eval *eval);

struct backlog {
    bool ready;         /* continuous_eval_work has something to do now */
    size_t unaccounted; /* checkpoints that wait, those still being copied in included */
    uint64_t next_step; /* no checkpoint before this one waits */
    bool completed;     /* marker.txt or `done_file` was there before the checkpoints were listed */
    bool locked;        /* some process was training there, or may still be writing */
    bool failing;       /* files cannot be read just now, so none of this is to end the job */
    bool loaded;        /* it holds a model */
    double rescan_seconds; /* how soon to scan again */
};

/* Looks at the folder, which need not exist. Quick. After continuous_eval_recall it may also
 * withdraw from TensorBoard the scores that it was not told of, unless a stop is asked for. */
bool continuous_eval_scan(struct continuous_eval *eval, struct backlog *backlog,
                          struct error *error);

/* What the owner knows, and a scan cannot tell, of whether more checkpoints will come. */
struct eval_outlook {
    bool expects_more;    /* it has a reason of its own to wait, whatever the timeout says */
    bool trainer_stopped; /* a trainer has been there, and will not come back */
    double quiet_seconds; /* how long nothing had happened there, at the time of the scan */
};

struct eval_ending {
    bool due;
    const char *reason;  /* if it is due: NULL after a completed run, or else why it ends early */
    double seconds_left; /* if not: until the timeout, or infinity while that does not count */
};

/* The rule for when a continuous evaluation ends, given the `backlog` of its last scan. */
struct eval_ending continuous_eval_ending(const struct continuous_eval *eval,
                                          const struct backlog *backlog,
                                          struct eval_outlook outlook);

/* Accounts for every checkpoint that is ready, in step order: with one EVENT_EVAL per set, sent
 * together once all are scored, or with one EVENT_CHECKPOINT_SKIPPED. Another trainer's
 * checkpoint that is written again is scored again, and those scores replace the step's earlier
 * ones. `commit` is called after each checkpoint. After ERROR_STOPPED it can be called again; any
 * other error is final. A transient one is not returned, but waited out over later calls; see
 * retry.h. */
bool continuous_eval_work(struct continuous_eval *eval, struct error *error);

/* Frees the model and the data, which continuous_eval_work keeps for its next call. */
void continuous_eval_unload(struct continuous_eval *eval);

/* Ends the job: warns if nothing was scored, and gives its `post_eval` as a new reference. That is
 * one more evaluation of the newest checkpoint if the spec wants it and there is one, or else
 * empty. It may be left out unless the first function says otherwise. */
bool continuous_eval_needs_finish(const struct continuous_eval *eval);
json_t *continuous_eval_finish(struct continuous_eval *eval, struct error *error);

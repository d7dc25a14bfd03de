/* What the owner of a run provides, and what it gets back at the end. The trainer and the
 * evaluators share these; run/run.h chooses among them by the spec's mode. */
#pragma once

#include "base/collective.h"
#include "base/extension.h"
#include "base/file.h"
#include "train/control.h"
#include "train/events.h"
#include "train/rungs.h"

/* The memory that a run is about to use. */
struct run_need {
    size_t bytes;
    size_t measured_bytes; /* the part that varies a little between two plans of one job */
    bool partial;          /* planning has come to this much, and is not finished */
};

struct run_admission {
    /* Asked while a run is planned and again when its plan is complete, before it allocates the
     * rest. An evaluation plans anew for each stage. A refusal ends the run with that error, and
     * may set `stop`. May be NULL. */
    bool (*admit)(void *context, const struct run_need *need, struct error *error);
    void *context;
};

/* A trial of a sweep says what data it has when it begins, and how it is doing at each rung. It
 * commits after each, so an owner that sets `stop` on hearing of them stops it at that very step.
 */
struct run_trial {
    bool is_trial;
    size_t rung_count;
};

/* Everything here is borrowed for as long as the plan, run or evaluation that it is given to. */
struct run_setup {
    const json_t *spec;
    const char *model_dir; /* the real path; the spec's own `model_dir` is not looked at */
    /* Stamped on checkpoints. A run that finds its own resumes from them, whatever `if_exists`
     * says. It may be NULL, and then no checkpoint is the run's own. */
    const char *owner;
    /* The owner knows that this run has saved: with no save left, it must fail rather
     * than start over. */
    bool has_saved;
    double started_at; /* with that: when its first attempt began, in Unix seconds */
    /* The last steps at which the owner was told of each, in earlier attempts. A crash can come
     * between a save and its events, so a run that resumes from its own sends those that are
     * missing. */
    struct announced {
        uint64_t checkpoint, epoch_end;
    } announced;
    struct run_trial trial;
    const struct checkpoint *from; /* what the spec's key of that name refers to, or NULL */
    const struct opener *opener;
    const struct extension *extensions;
    size_t max_threads; /* 1..TEAM_MAX; the spec's `threads` may lower it */
    /* The most memory that this process's part of the run could be given, or 0 if nothing limits
     * it. It only sizes the engine's cache; `admission` is what enforces it. */
    size_t memory_budget;
    struct run_control *control; /* not needed for planning */
    struct run_listener listener;
    struct run_admission admission;
    /* For executing a training spec with `workers`; see workers.h. Only the leader's `model_dir`
     * and listener are used. */
    struct collective *collective;
};

struct run_result {
    const char *reason; /* why it ended early, as "early_stopped", or NULL */
    json_t *post_eval;  /* metrics by split, perhaps none; the caller's to release */
};

/* NULL for a setup without a control. */
static inline atomic_bool *run_setup_stop(const struct run_setup *setup) {
    return setup->control ? &setup->control->stop : NULL;
}

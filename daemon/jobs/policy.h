/* Who gets threads and memory: the scheduler's policy, as a pure function. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

struct budget {
    size_t threads, memory_bytes;
};

/* Refuses, with both figures, what could not run even with the whole budget to itself. */
bool budget_check_memory(struct budget budget, size_t memory_bytes, struct error *error);

/* The same for a job whose planning has come to `memory_bytes` and is not finished. */
bool budget_check_planning(struct budget budget, size_t memory_bytes, struct error *error);

enum decision {
    DECISION_NONE,
    DECISION_START,
    /* What holds up a job that wants to start. */
    DECISION_NO_THREAD,
    DECISION_NO_MEMORY,
    DECISION_NO_HOSTS,
    DECISION_NOT_ALONE,
    /* What a job must do for another. */
    DECISION_PREEMPT, /* save and go back to the queue */
    DECISION_YIELD,   /* an evaluator: stop after the checkpoint in hand */
    DECISION_UNLOAD,  /* an evaluator without a thread: free its memory */
    DECISION_COUNT,
};

struct claim {
    int64_t priority;
    size_t memory_bytes;
    size_t useful_threads; /* in each worker */
    size_t
        extra_workers;  /* beyond the first, on this machine; all get the same number of threads */
    bool needs_hosts;   /* which serve one job at a time */
    bool intermittent;  /* a continuous one, which starts anew for each backlog */
    bool plan;          /* a request that is planning a job: it needs no thread */
    uint64_t last_turn; /* an evaluator's: higher for one that started later */

    bool wants;   /* to start */
    bool loaded;  /* it holds its memory */
    bool working; /* and a thread */
    bool leaving; /* but is about to give both back */
    bool young;   /* it has not had its minimum run */
    bool suspect; /* it may not start beside another suspect that is young */

    /* The answer. */
    enum decision decision;
    bool behind;    /* its decision is that of a job ahead of it */
    size_t threads; /* its share, if it works or starts */
};

/* Answers `claims`, which are in order of priority and then of age. */
void policy_decide(struct claim *claims, size_t count, struct budget budget);

/* The same, but it first makes room for `plan`. It returns false, and answers as allot does, if
 * jobs of a higher priority need that room. */
bool policy_decide_with_plan(struct claim *claims, size_t count, struct budget budget,
                             const struct claim *plan);

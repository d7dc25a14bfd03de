/* The scheduling policy decides which jobs get threads, memory and GPUs. It is a pure function from
 * a claim for each job to a decision for each, so it can be tested without a daemon. dispatch.c
 * makes the claims and carries out the decisions. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "device/gpus.h"

struct budget {
    size_t threads, memory_bytes;
    size_t device_bytes[GPUS_MAX]; /* of each GPU; 0 past the last */
};

/* Refuses, with both figures, what could not run even with the whole budget to itself. */
bool budget_check_memory(struct budget budget, size_t memory_bytes, struct error *error);

/* The same for a job whose planning has come to `memory_bytes` and is not finished. */
bool budget_check_planning(struct budget budget, size_t memory_bytes, struct error *error);

/* The budget with all the memory of `gpus`, which may be NULL. */
struct budget budget_with_devices(struct budget budget, const struct gpus *gpus);

/* How many of the GPUs could hold `device_bytes` if they were idle. */
size_t budget_count_devices(const struct budget *budget, size_t device_bytes);

enum decision {
    DECISION_NONE,
    DECISION_START,
    /* What holds up a job that wants to start. */
    DECISION_NO_THREAD,
    DECISION_NO_MEMORY,
    DECISION_NO_HOSTS,
    DECISION_NO_DEVICE,
    DECISION_NOT_ALONE,
    /* What a job must do for another. */
    DECISION_PREEMPT, /* save and go back to the queue */
    DECISION_YIELD,   /* an intermittent job: stop after its next commit */
    DECISION_UNLOAD,  /* an intermittent job without a thread: free its memory */
    DECISION_COUNT,
};

/* What one job needs and holds. */
struct claim {
    int64_t priority;
    size_t memory_bytes;
    size_t useful_threads; /* in each worker */
    /* Workers beyond the first, on this machine. All get the same number of threads. */
    size_t extra_workers;
    /* The claim of its parent, which comes before it, or NULL. Together the children of one parent
     * get no more than its `family_threads`, unless that is 0. */
    struct claim *parent;
    size_t family_threads;
    /* Unless it is 0, each of those workers needs so much of a GPU, and no two the same one. */
    size_t device_bytes;
    bool needs_hosts;   /* it needs the other hosts, which serve one job at a time */
    bool intermittent;  /* it asks for a thread anew whenever it has work; see kind.h */
    bool plan;          /* it is a submission that is being planned, and needs no thread */
    uint64_t last_turn; /* if it is intermittent: higher for one that had a thread more recently */

    bool wants;   /* it wants to start */
    bool loaded;  /* it holds its memory */
    bool working; /* it holds a thread too */
    bool leaving; /* it is about to give both back */
    bool young;   /* it has not run for its minimum time, so it is not preempted */
    bool suspect; /* it may be what crashes the daemon, so it starts beside no young suspect */

    unsigned devices; /* a bit for each GPU that it works on; the policy sets it for a start */
    unsigned failed_devices; /* it gets those only if no other has room */

    /* The policy sets these. */
    enum decision decision;
    bool behind;    /* its decision is that of a job ahead of it */
    size_t threads; /* its share, if it works or starts */
    size_t children_threads;
};

/* Adds what the claim takes of each of its `devices`. */
void claim_count_devices(const struct claim *claim, size_t used_bytes[GPUS_MAX]);

/* Decides for `claims`, which are in order of priority and then of age. */
void policy_decide(struct claim *claims, size_t count, struct budget budget);

/* The same, but it first makes room for `plan`. It returns false, and answers as policy_decide
 * does, if jobs of a higher priority need that room. */
bool policy_decide_with_plan(struct claim *claims, size_t count, struct budget budget,
                             const struct claim *plan);

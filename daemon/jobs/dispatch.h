/* Dispatch is the half of the scheduler that hands out threads and memory. It describes each job to
 * the policy (policy.h), and carries out what that decides: it starts jobs, preempts them, sets
 * their shares of threads and stores why the others wait. Loop thread. */
#pragma once

#include "daemon/jobs/job_list.h"
#include "daemon/planning/plan_memory.h"

struct dispatcher {
    /* The scheduler sets these. The pointers are borrowed. */
    struct job_list *jobs;
    struct job_services *services;
    struct plan_memory *plan_memory;
    double min_run_seconds; /* before a job may be preempted */
    bool starts_jobs;       /* false until the scheduler has started, and again once it stops */

    /* Dispatch sets these. */
    uint64_t turns;      /* how often an intermittent job has been given a thread */
    bool awaits_serving; /* requests have yet to give back memory that jobs need */
};

/* Consults the policy and carries out its decisions. Called at the end of every review. */
void dispatch_jobs(struct dispatcher *dispatcher);

/* Why the queued `job` would wait if jobs were dispatched now, or NULL if its reason would stay. */
const char *dispatch_waiting_reason(const struct dispatcher *dispatcher, const struct job *job);

/* The threads and the memory that jobs hold. */
struct budget dispatch_in_use(const struct dispatcher *dispatcher);

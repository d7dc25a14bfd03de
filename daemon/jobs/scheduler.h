/* The scheduler holds the unfinished jobs, moves each through its states, and decides which of them
 * run and on how many threads. Admission gives it new jobs, and the API reads and changes jobs
 * through it. Loop thread. */
#pragma once

#include "daemon/host/crash_marker.h"
#include "daemon/jobs/job_list.h"
#include "daemon/planning/plan_memory.h"

struct scheduler;

/* The scheduler borrows what this points to. */
struct scheduler_setup {
    uv_loop_t *loop;
    struct daemon *daemon;
    struct store *store;
    const struct roots *roots;
    struct disk *disk;
    const struct cluster *cluster;
    struct serving *serving;
    struct registry *registry;
    bool notifies; /* see struct job_services */
    struct plan_memory *plan_memory;
    struct budget budget;
    size_t max_threads; /* for one job */
    double min_run_seconds;
    struct last_exit last_exit; /* of the last daemon */
};

/* Loads the unfinished jobs in `database`, which blocks. None runs until scheduler_start. */
struct scheduler *scheduler_open(const struct scheduler_setup *setup, struct database *database,
                                 struct error *error);
void scheduler_start(struct scheduler *scheduler);

/* Has every running job save its work and go back to the queue, and wakes all waiters. */
void scheduler_stop(struct scheduler *scheduler);
/* Whether some job is still running, or it is looking at the disk. */
bool scheduler_busy(const struct scheduler *scheduler);
/* Only when neither it nor the store is busy. The loop must run once more to free it. */
void scheduler_close(struct scheduler *scheduler);

/* Every unfinished job, and perhaps a few done ones. They are valid until the loop goes on. */
const struct job_list *scheduler_jobs(const struct scheduler *scheduler);
/* NULL for a job that is only in the store, or nowhere. */
struct job *scheduler_find(const struct scheduler *scheduler, const char *id);

/* While this count stays the same, the store is as an earlier read found it for every job that the
 * scheduler does not hold. */
uint64_t scheduler_departures(const struct scheduler *scheduler);

/* Takes the record of a new job that has just passed the checks of admission.h. */
void scheduler_submit(struct scheduler *scheduler, struct job_record *record,
                      presence_callback *on_stored, void *context);

/* Takes the record of a done job that it does not hold, for a change that is made at once. */
struct job *scheduler_adopt(struct scheduler *scheduler, struct job_record *record);

/* Stores the priority and moves the job to its place, and its children with it. */
void scheduler_set_priority(struct scheduler *scheduler, struct job *job, int64_t priority);

/* The running jobs by id, as the API shows them: a deep copy, for any thread. */
json_t *scheduler_describe_running(const struct scheduler *scheduler);

/* Running jobs go on, on at least one thread each, even if that is more than the new budget. */
void scheduler_set_budget(struct scheduler *scheduler, struct budget budget);
/* The memory includes what predictions and exports hold. */
struct budget scheduler_in_use(const struct scheduler *scheduler);

/* It is woken whenever a `state` event of any job is stored. */
struct waitlist *scheduler_states(struct scheduler *scheduler);

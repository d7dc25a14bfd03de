/* Decides which unfinished jobs run, and on how many threads. Loop thread. */
#pragma once

#include "daemon/job.h"

struct scheduler;

/* Takes up the unfinished jobs in `database`, which blocks. None runs until scheduler_start. */
struct scheduler *scheduler_open(uv_loop_t *loop, struct store *store, struct database *database,
                                 const struct roots *roots, size_t threads, struct error *error);
void scheduler_start(struct scheduler *scheduler);

/* Has every running job save its work and go back to the queue, and wakes all waiters. */
void scheduler_stop(struct scheduler *scheduler);
/* Whether some job is still running. */
bool scheduler_busy(const struct scheduler *scheduler);
/* Only when neither it nor the store is busy. The loop must run once more to free it. */
void scheduler_close(struct scheduler *scheduler);

/* Checks that a new job could use `model_dir` beside the unfinished ones. */
bool scheduler_check_model_dir(const struct scheduler *scheduler, const char *model_dir,
                               bool trains, struct error *error);

/* Takes the record of a new job, whose model directory has just been checked. */
void scheduler_submit(struct scheduler *scheduler, struct job_record *record,
                      admission_callback *on_admitted, void *context);

/* NULL for a job that is only in the store, or nowhere. Valid until the loop goes on. */
struct job *scheduler_find(const struct scheduler *scheduler, const char *id);

/* The running jobs by id, as the API shows them: a deep copy, for any thread. */
json_t *scheduler_describe_running(const struct scheduler *scheduler);

size_t scheduler_threads_in_use(const struct scheduler *scheduler);

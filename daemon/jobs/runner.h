/* A runner owns a job's thread. It gives the run its setup, turns the run's events into writes to
 * the store, and reports how the run ended. The functions here are called on the loop thread. */
#pragma once

#include "daemon/files/pin.h"
#include "daemon/jobs/job.h"

struct runner;

/* The job's runner, made on first use. Both must outlive every write that it has caused. */
struct runner *runner_of(struct job *job);
void runner_free(struct runner *runner);

const struct run_setup *runner_setup(const struct runner *runner);

/* What a job's thread does. It fills in `result` only if that completes the job. */
typedef bool runner_task(void *context, struct run_result *result, struct error *error);

/* Starts a thread for `task`. */
bool runner_start(struct runner *runner, runner_task *task, void *context, struct error *error);
/* Starts a thread that runs the job's spec to its end, in this process or on its workers. */
bool runner_start_spec(struct job *job, struct error *error);

/* For a task: does what the job's `publish` says with the run of `setup`. */
bool runner_publish(struct runner *runner, const struct run_setup *setup, struct error *error);

/* Asks it to stop after its next commit, when that wastes no work. */
void runner_yield(struct runner *runner);

/* Limits the wait for workers that have been asked to stop. Does nothing for NULL. */
void runner_hurry(struct runner *runner);

/* True from runner_start until runner_collect succeeds. False for NULL. */
bool runner_busy(const struct runner *runner);

/* The job's memory while the runner is busy. It can change, since a run is planned again whenever
 * it starts. Its thread takes more than `record.memory_bytes` if that much is free. Otherwise it
 * returns with ERROR_STOPPED, and this then gives what the job has to wait for. */
size_t runner_memory_bytes(struct runner *runner);
/* Whether its last run returned for that reason. False for NULL. */
bool runner_lacked_memory(const struct runner *runner);

struct runner_result {
    bool ok;
    struct run_result run; /* if so; the caller releases its JSON */
    json_t *published;     /* likewise, if its spec has `publish` */
    struct error error;    /* if not */
};

/* Succeeds once the run has returned and all its writes have been applied to the job. A review is
 * asked for at that moment. */
bool runner_collect(struct runner *runner, struct runner_result *result);

/* A trainer that has stopped keeps its model directory locked until it runs again, unless it is a
 * trial or too many jobs hold such a lock. Its own thread takes the lock; recovery calls this to do
 * the same at start-up. Blocks. */
void runner_keep_lock(struct runner *runner);
/* Only while it is not busy. False for NULL. */
bool runner_keeps_lock(const struct runner *runner);
/* Starts a thread that only gives up that lock, since even closing a file can block. */
bool runner_release_lock(struct runner *runner, struct error *error);

/* Withdraws the job's rows past a step. Only while it is not busy. */
void runner_withdraw(struct runner *runner, int64_t after_step);

/* What serves the files of its job. */
const struct pin *runner_pin(const struct runner *runner);

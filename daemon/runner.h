/* A job's thread, and the way from its events to the store. The functions are the loop's. */
#pragma once

#include "daemon/job.h"
#include "train/evaluator.h"

struct runner;

/* Borrows `job`. It must outlive every write that it has caused. */
struct runner *runner_new(struct job *job);
void runner_free(struct runner *runner);

const struct run_setup *runner_setup(const struct runner *runner);

/* Starts a thread for one evaluator_work of `evaluator`, or if that is NULL, for run_execute. */
bool runner_start(struct runner *runner, struct evaluator *evaluator, struct error *error);

/* From runner_start until runner_collect succeeds. False for NULL. */
bool runner_busy(const struct runner *runner);

struct outcome {
    bool ok;
    struct run_result result; /* if so; the caller releases its JSON */
    struct error error;       /* if not */
};

/* Succeeds once the run has returned and the job has heard all that it sent. The host is asked for
 * a review at that moment. */
bool runner_collect(struct runner *runner, struct outcome *outcome);

/* Withdraws the job's rows past a step. Only while it is not busy. */
void runner_withdraw(struct runner *runner, int64_t after_step);

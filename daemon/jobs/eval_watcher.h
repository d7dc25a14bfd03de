/* The waiting that a continuous evaluator does: it watches the model directory, tells when there is
 * something to score, and ends the job when there will be no more. It holds no thread. */
#pragma once

#include "daemon/jobs/job.h"

struct eval_watcher;

/* Borrows `job`, which is running. */
struct eval_watcher *eval_watcher_open(struct job *job, struct error *error);
/* Only while neither it nor the job's runner is busy. The loop frees it later. */
void eval_watcher_close(struct eval_watcher *watcher);

/* Whether a look at the directory, or an unloading, is under way. False for NULL. */
bool eval_watcher_busy(const struct eval_watcher *watcher);

/* Does whatever is due, which may be to end the job. `trainer` is the unfinished job that trains in
 * the directory, or NULL. */
void eval_watcher_review(struct eval_watcher *watcher, const struct job *trainer);

/* Tells it of an event of that trainer. */
void eval_watcher_hear(struct eval_watcher *watcher, const struct event *event);

/* Whether it needs a thread, as of the last review; and starting one. False for NULL. */
bool eval_watcher_ready(const struct eval_watcher *watcher);
bool eval_watcher_work(struct eval_watcher *watcher, struct error *error);

/* Whether it may hold a model and its data. False for NULL. */
bool eval_watcher_loaded(const struct eval_watcher *watcher);
/* Starts to free that memory, unless it is busy. Only while its runner is not busy. */
void eval_watcher_unload(struct eval_watcher *watcher);

/* Withdraws the scores past `step` of an evaluator that has no watcher. */
void eval_watcher_rewind(struct job *job, uint64_t step);

/* The first step whose checkpoint it may still need. At least 1, which is the answer for NULL. */
uint64_t eval_watcher_next_step(const struct eval_watcher *watcher);

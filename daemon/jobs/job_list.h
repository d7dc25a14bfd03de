/* The jobs that the loop holds, in order of priority and then of age. */
#pragma once

#include "daemon/jobs/job.h"

TAILQ_HEAD(job_list, job);

static inline struct job *first_job(const struct job_list *jobs) {
    return TAILQ_FIRST(jobs);
}

static inline struct job *next_job(const struct job *job) {
    return TAILQ_NEXT(job, link);
}

void job_list_insert(struct job_list *jobs, struct job *job);
/* The same for a job that is new or recovered, which is also linked to any parent. */
void job_list_add(struct job_list *jobs, struct job *job);

/* Sets each job's `queue_position`. */
void job_list_number_queue(const struct job_list *jobs);

/* These skip a job that has been deleted, or whose first write was lost. */
struct job *job_list_find(const struct job_list *jobs, const char *id);
struct job *job_list_find_by_key(const struct job_list *jobs, const char *idempotency_key);

/* Whether it is unfinished and has that model directory. */
bool job_uses(const struct job *job, const char *model_dir);
/* The unfinished job that trains there, or NULL. */
const struct job *job_list_find_trainer(const struct job_list *jobs, const char *model_dir);

/* The first step whose checkpoint in `model_dir` some job has yet to read, or 0 if none will. */
uint64_t job_list_first_needed_step(const struct job_list *jobs, const char *model_dir);

/* Checks that a new job could use `model_dir` beside these. */
bool job_list_check_model_dir(const struct job_list *jobs, const char *model_dir, bool saves,
                              struct error *error);
/* Checks that no unfinished job needs the files of the done `job`. */
bool job_list_check_unused(const struct job_list *jobs, const struct job *job, struct error *error);

size_t job_list_count(const struct job_list *jobs);
/* A parent and its children count as one. */
size_t job_list_count_unfinished(const struct job_list *jobs);

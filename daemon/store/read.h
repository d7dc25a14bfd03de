/* Everything that is read from the store. Each function blocks, and leaves its error in the
 * connection for database_finish. */
#pragma once

#include "daemon/jobs/record.h"
#include "daemon/store/database.h"

/* Returns whether there is such a job. If so, the caller ends `record` with job_record_done. */
bool read_job(struct database *database, const char *id, struct job_record *record);
/* The same, but a job that is not there is ERROR_NOT_FOUND. */
bool read_job_or_fail(struct database *database, const char *id, struct job_record *record,
                      struct error *error);
/* As read_job, by its Idempotency-Key. */
bool read_job_by_key(struct database *database, const char *key, struct job_record *record);

/* Visitors take the record. */
typedef void job_visitor(void *context, struct job_record *record);

enum {
    LABEL_FILTERS_MAX = 8
};

struct job_filter {
    int64_t after; /* a job's number, or 0 */
    size_t limit;
    const char *state;    /* or NULL */
    const json_t *labels; /* an object of those that a job must have, or NULL */
    const char *name;     /* or NULL */
    const char *parent;   /* the id of a sweep, empty for jobs without one, or NULL */
    const char *sort;     /* see ranking.h */
};

/* Starts `select`, which ends in a condition on the table of jobs and has one or two `own` values,
 * for the jobs that the filter's conditions let through. The newest come first. */
sqlite3_stmt *read_filtered(struct database *database, const char *select,
                            const struct sql_value *own, const struct job_filter *filter);

/* Newest first. These lists return whether there is more past the limit. */
bool read_jobs(struct database *database, const struct job_filter *filter, job_visitor *visit,
               void *context);

/* Oldest first, with their step, metrics and best brought up to date from their rows. */
void read_unfinished_jobs(struct database *database, job_visitor *visit, void *context);

/* The highest number that a job has ever had. */
int64_t read_last_job_number(struct database *database);

/* Sets "metrics" in `results` from the job's rows, and "best" if they have one. Returns their
 * highest step. */
int64_t read_latest_rows(struct database *database, int64_t job, json_t *results);

/* A new object with the job's rows of that step by split, without that of training. */
json_t *read_metrics_of_step(struct database *database, int64_t job, int64_t step);

/* A list that grows by memory_grow. */
struct steps {
    uint64_t *items;
    size_t count;
};

void steps_add(struct steps *steps, uint64_t step);

/* Adds the checkpoints that an evaluator has scored or skipped. */
void read_accounted(struct database *database, int64_t job, struct steps *steps);

#define NO_REWIND UINT64_MAX

/* The step past which a continuous evaluator has yet to withdraw its scores, or NO_REWIND. */
uint64_t read_rewind(struct database *database, int64_t job);

enum {
    ANY_STEP = -1
};

/* Whether the job ever wrote a checkpoint at `step`. */
bool read_wrote_checkpoint(struct database *database, int64_t job, int64_t step);

/* The highest step among the job's events of a type, or 0. */
uint64_t read_last_event_step(struct database *database, int64_t job, const char *type);

/* Appends a job's events to the array `rows`, as the API shows them. */
bool read_events(struct database *database, int64_t job, int64_t after, size_t limit, json_t *rows);
/* The same for the `state` events of all jobs, each with its "job" and "name". */
bool read_state_events(struct database *database, int64_t after, size_t limit, json_t *rows);

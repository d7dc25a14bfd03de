/* Admission takes the text of a spec and makes a queued job of it, or says why it cannot.
 *
 * It is the only way in for a new job, and it knows nothing of HTTP. It plans the spec on a pool,
 * checks the model directory, the length of the queue and the disk, and hands the job to the
 * scheduler. The functions here are called on the loop thread. */
#pragma once

#include "daemon/planning/job_plan.h"

/* Everything here is borrowed until the admission is freed. */
struct admission_setup {
    const char *spec; /* JSON text, which is parsed only once there is memory for that */
    size_t spec_bytes;
    bool dry_run; /* plan and check the job, but do not make it */
    /* Makes it a trial of a sweep, whose model directory and place in the queue it shares. */
    const struct trial_order *trial;
    /* One job at most is ever made for a key. NULL for none; a dry run has none. */
    const char *idempotency_key;
    /* The caller sets this once nobody waits for the result, and planning then stops. The first
     * plan with a key goes on, so that a retry finds the job. */
    const atomic_bool *abandoned;
    void (*on_done)(void *context); /* see admission_run */
    void *context;
};

/* Each status names the members of the result that are set with it. */
enum admission_status {
    ADMISSION_CREATED,  /* `job_id`, `job`: the new job is on disk */
    ADMISSION_PLANNED,  /* `plan`: a dry run has passed its checks */
    ADMISSION_REPEATED, /* `job_id`, `job`: an earlier job has this key and the same text */
    /* `pending`: an earlier job has this key, but is not on disk yet. The caller may wait for it
     * on its waitlist, and then call admission_run again. */
    ADMISSION_KEY_PENDING,
    ADMISSION_KEY_REUSED, /* `job_id`: an earlier job has this key and another text */
    ADMISSION_BAD_JSON,   /* `syntax` */
    ADMISSION_BUSY,       /* `error`: the queue or a pool is full, so a later try may succeed */
    ADMISSION_FAILED,     /* `error` */
};

/* The admission owns `job` and `plan`. The caller may take either, and leave NULL in its place. */
struct admission_result {
    enum admission_status status;
    char job_id[JOB_ID_LENGTH + 1];
    json_t *job;         /* as job_describe gives it */
    char *plan;          /* a line of JSON with the resolved `spec` and its `plan` */
    struct job *pending; /* valid until the loop goes on */
    json_error_t syntax;
    struct error error;
};

struct admission;

/* Whether `key` has 1 to IDEMPOTENCY_KEY_MAX printable ASCII characters, as a setup's must. */
bool admission_key_is_valid(const char *key);

struct admission *admission_new(struct daemon *daemon, const struct admission_setup *setup);
/* Removes the files that were kept for a job that was not made. Not while it is under way. */
void admission_free(struct admission *admission);

/* Returns true if the result is known at once. Otherwise the admission is under way, and calls
 * `on_done` from a later turn of the loop. That may free it. */
bool admission_run(struct admission *admission);

/* Whether its plan is on a pool, which is the only time that `abandoned` is looked at. */
bool admission_is_planning(const struct admission *admission);

/* Only once the result is known. */
struct admission_result *admission_result(struct admission *admission);

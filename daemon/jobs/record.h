/* What is stored of a job, and the states that it goes through. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* Members of a record's `results` that are not shown. */
#define WORKER_LOSSES "worker_losses"
#define DEVICE_BYTES "device_bytes"
#define DATA_HASHES "data_hashes"

enum job_state {
    JOB_QUEUED,
    JOB_RUNNING,
    JOB_PAUSED,
    JOB_SUCCEEDED,
    JOB_FAILED,
    JOB_CANCELLED,
    JOB_STATE_COUNT,
};

const char *job_state_name(enum job_state state);
bool job_state_find(const char *name, enum job_state *state);
bool job_state_done(enum job_state state);
bool job_state_may_become(enum job_state from, enum job_state to);

enum {
    JOB_ID_LENGTH = 12,
    REASON_MAX = 31,
    IDEMPOTENCY_KEY_MAX = 255,
    REQUEST_HASH_LENGTH = 32,
};

struct job_status {
    enum job_state state;
    char reason[REASON_MAX + 1]; /* or empty */
    int64_t attempt;
    bool cancel_requested, pause_requested;
    double started_at, finished_at; /* NaN until then */
};

/* It owns what it points to, and shares no JSON with another thread. */
struct job_record {
    /* Fixed at submission. */
    int64_t number; /* from 1, in order of submission */
    char id[JOB_ID_LENGTH + 1];
    char *model_dir; /* relative to the runs root */
    double created_at;
    int64_t useful_threads;
    char idempotency_key[IDEMPOTENCY_KEY_MAX + 1]; /* or empty */
    char request_hash[REQUEST_HASH_LENGTH + 1];    /* of the body that came with that key */
    char parent[JOB_ID_LENGTH + 1];                /* the sweep that it is a trial of, or empty */
    size_t trial;
    json_t *spec;

    struct job_status status;
    int64_t priority;
    int64_t memory_bytes; /* of its latest plan, in each worker */
    json_t *labels;
    int64_t step, total_steps, stage;
    /* "metrics", "best", "post_eval", "error", "warnings", and any "published" and "parameters", as
     * they are shown. */
    json_t *results;
    bool saw_trainer;   /* a continuous evaluator has seen a job that trains in its directory */
    double run_seconds; /* spent in the state `running`, over all attempts */
    bool has_saved;     /* some attempt has published a checkpoint or a recovery save */
    int64_t crashes;    /* fatal signals on its own threads, and kills for memory */
};

/* A deep copy, which has a spec only if asked. */
struct job_record job_record_copy(const struct job_record *record, bool with_spec);
void job_record_done(struct job_record *record);

static inline bool job_record_is_sweep(const struct job_record *record) {
    return json_object_get(record->spec, "sweep") != NULL;
}

/* What each of its workers needs of a GPU, as it was planned at submission, or 0. */
size_t job_record_device_bytes(const struct job_record *record);

/* The job as the API shows it. It shares JSON with `record`, and has no `queue_position` yet. */
json_t *job_record_describe(const struct job_record *record);

/* Takes `best` into `results`, and returns whether that changed them. Borrows `best`, which is NULL
 * if there is none. */
bool results_set_best(json_t *results, json_t *best);

/* Takes a metrics row into `results`. Borrows `values`, and `best`, which may be NULL. */
void results_add_row(json_t *results, const char *split, json_t *values, json_t *best);

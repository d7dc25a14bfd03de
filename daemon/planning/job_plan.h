/* Planning a new job: from the text of its spec to the record that the scheduler will queue.
 * Admission (jobs/admission.h) has this done on a pool, and then decides whether to make the
 * job. */
#pragma once

#include "daemon/daemon.h"

/* What makes a job a trial of a sweep. */
struct trial_order {
    const char *sweep_id;
    size_t trial;
    int64_t priority;
    struct path model_dir;
    json_t *parameters;
    json_t *working_spec; /* that of an earlier trial that has succeeded, or NULL */
    bool is_impossible;   /* they could not be put into its spec, as `error` tells */
    struct error error;
};

struct job_plan {
    /* The caller sets these, and zeroes the rest. */
    const char *spec; /* JSON text, borrowed */
    size_t spec_bytes;
    bool dry_run;
    const struct trial_order *trial; /* or NULL */
    struct planning planning;

    /* After a success, all of the record but its number, key and hash. After a failure it has its
     * `model_dir`, and `saves` is set, if planning got that far. */
    struct job_record record;
    bool saves;
    char *
        printed; /* for a dry run, instead of the record: its `spec` and `plan` as a line of JSON */
    bool bad_json; /* it failed because the text is not JSON, as `syntax` tells */
    json_error_t syntax;

    const struct daemon *pinned_in; /* private; NULL if nothing is pinned */
};

/* Checks and plans the spec for the daemon's budget. It reads data and waits for memory, so it may
 * take long and is not for the loop thread. `planning.control` stops it, and it may then be called
 * again. A dry run writes only to the cache, while a job's files are pinned (files/pin.h).
 * With `bad_json`, a failure need not set `error`. A trial whose spec cannot work is no failure
 * here: its record is that of a job that has failed. */
bool job_plan_make(struct job_plan *job_plan, struct daemon *daemon, struct error *error);

/* On the loop, whatever the result. Removes what was pinned, unless a job has taken the record. */
void job_plan_done(struct job_plan *job_plan);

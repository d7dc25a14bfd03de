/* From a spec to the record of a new job. */
#pragma once

#include "daemon/daemon.h"

struct job_plan {
    struct job_record record; /* all but its number; the caller sets its key and hash */
    struct planning planning;
    bool dry_run; /* the caller sets it */
    bool trains;
    bool planned;                   /* for the caller to keep track */
    char *answer;                   /* to a dry run: its `spec` and `plan`, printed */
    const struct daemon *pinned_in; /* or NULL if nothing is pinned */
};

/* A spec that is not yet parsed, since that takes memory too. */
struct spec_text {
    size_t size_bytes;
    /* Returns a new reference, or NULL, which fails the plan and leaves its error alone. */
    json_t *(*parse)(void *context);
    void *context;
};

/* Checks and plans `spec` for the daemon's budget. It reads data, waits for memory, and may take
 * long, until `planning.control` stops it; it may then be called again. A dry run writes only to
 * the cache, while a job's uploads and `init_from` file are kept. `job_plan` starts zeroed and is
 * ended whatever the result; after a failure, it has `trains` and the record's `model_dir` if it
 * got that far. */
bool job_plan_make(struct job_plan *job_plan, const struct spec_text *spec, struct daemon *daemon,
                   struct error *error);
/* On the loop. Removes what it kept, unless a job has taken the record. */
void job_plan_done(struct job_plan *job_plan);

/* From a spec to the record of a new job. */
#pragma once

#include "daemon/daemon.h"

struct submission {
    struct job_record record; /* all but its number; the caller sets its key and hash */
    bool trains;
    bool planned;                   /* for the caller to keep track */
    json_t *plan;                   /* what a dry run shows */
    const struct daemon *pinned_in; /* or NULL if nothing is pinned */
};

/* Checks and plans `spec`, which gains some defaults, for the daemon's budget. It reads data and
 * may take long, until the daemon stops. With `pins` it keeps the job's uploads and `init_from`
 * file; otherwise it writes only to the cache. `submission` starts zeroed and is ended whatever the
 * result; after a failure, it has `trains` and the record's `model_dir` if it got that far. */
bool submission_plan(struct submission *submission, json_t *spec, struct daemon *daemon, bool pins,
                     struct error *error);
/* On the loop. Removes what it kept, unless a job has taken the record. */
void submission_done(struct submission *submission);

/* From a spec to the record of a new job. */
#pragma once

#include "daemon/record.h"
#include "daemon/roots.h"

struct submission {
    struct job_record record; /* all but its number */
    bool trains;
    json_t *plan; /* what a dry run shows */
};

/* Checks and plans `spec`, which gains some defaults, for a budget of `threads`. It reads data and
 * may take long, but writes nothing. `submission` starts zeroed and is ended whatever the result;
 * after a failure, it has `trains` and the record's `model_dir` if it got that far. */
bool submission_plan(struct submission *submission, json_t *spec, const struct roots *roots,
                     size_t threads, struct error *error);
void submission_done(struct submission *submission);

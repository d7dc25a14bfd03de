/* The table of job kinds. Those that only run their spec on a thread need no file of their own. */
#include "daemon/jobs/kind.h"

#include "daemon/jobs/eval_watcher.h"
#include "daemon/jobs/runner.h"
#include "daemon/jobs/scoring_job.h"
#include "daemon/sweeps/sweep_job.h"

static const struct job_kind training_kind = {
    .saves = true,
    .trains = true,
    .shows_live_step = true,
    .resumption = RESUME_FROM_SAVE,
    .timeout_hint = "to go on, submit it with its model_dir and if_exists \"resume\"",
    .start = runner_start_spec,
};

static const struct job_kind eval_kind = {
    .resumption = RESUME_FROM_START,
    .start = runner_start_spec,
};

static const struct job_kind *const kinds[] = {
    [MODE_TRAIN] = &training_kind,  [MODE_TRAIN_AND_EVAL] = &training_kind,
    [MODE_EVAL] = &eval_kind,       [MODE_CONTINUOUS_EVAL] = &continuous_eval_kind,
    [MODE_PREDICT] = &scoring_kind,
};

const struct job_kind *job_kind_of(const struct job_spec *spec) {
    if (spec->sweep)
        return &sweep_kind;
    return spec->watches ? &foreign_eval_kind : kinds[spec->mode];
}

const struct job_kind *job_kind_of_record(const struct job_record *record) {
    json_t *copy = json_deep_copy(record->spec);
    struct job_spec spec = {0};
    struct error unreadable;
    (void)job_spec_read(&spec, copy, &unreadable);
    json_decref(copy);
    return job_kind_of(&spec);
}

/* The table of job kinds. Those that only run their spec on a thread need no file of their own. */
#include "daemon/jobs/kind.h"

#include "daemon/jobs/eval_watcher.h"
#include "daemon/jobs/runner.h"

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
    [MODE_TRAIN] = &training_kind,
    [MODE_TRAIN_AND_EVAL] = &training_kind,
    [MODE_EVAL] = &eval_kind,
    [MODE_CONTINUOUS_EVAL] = &continuous_eval_kind,
};

const struct job_kind *job_kind_of(const struct job_spec *spec) {
    return spec->watches ? &foreign_eval_kind : kinds[spec->mode];
}

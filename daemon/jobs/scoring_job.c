/* Its run opens the pinned weights, and keeps its own progress in the model directory. */
#include "daemon/jobs/scoring_job.h"

#include "checkpoint/checkpoint.h"
#include "daemon/jobs/runner.h"
#include "run/run.h"

static bool run(void *context, struct run_result *result, struct error *error) {
    const struct runner *runner = context;
    struct run_setup setup = *runner_setup(runner);
    struct checkpoint *weights = checkpoint_open(pin_weights_path(runner_pin(runner)).text, error);
    setup.from = weights;
    const bool ok = weights && run_execute(&setup, result, error);
    checkpoint_close(weights);
    return ok;
}

static bool start(struct job *job, struct error *error) {
    struct runner *runner = runner_of(job);
    return runner_start(runner, run, runner, error);
}

/* The number of examples is known only once the run has read them all. */
static void on_stored(struct job *job, const struct write *write, const struct error *error) {
    if (error || write->type != WRITE_EVENT || write->event.type != EVENT_PREDICT_BEGIN)
        return;
    job->record.total_steps =
        json_integer_value(json_object_get(write->event.fields, "total_steps"));
    job_save(job);
}

const struct job_kind scoring_kind = {
    .scores = true,
    .shows_live_step = true,
    .resumption = RESUME_FROM_SAVE,
    .start = start,
    .on_stored = on_stored,
};

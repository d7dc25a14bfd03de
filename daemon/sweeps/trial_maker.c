/* A try that fails leaves nothing behind, and the next one chooses the same point. */
#include "daemon/sweeps/trial_maker.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/json.h"
#include "daemon/sweeps/trial_files.h"

static const double first_retry_seconds = 0.5, longest_retry_seconds = 8;

static void name_trial(json_t *spec, size_t trial) {
    const char *name = json_string_value(json_object_get(spec, "name"));
    json_t *own = name ? json_sprintf("%s/%zu", name, trial) : NULL;
    if (own && json_string_length(own) <= JOB_NAME_MAX_BYTES)
        json_object_set(spec, "name", own);
    json_decref(own);
}

static void write_trial(struct trial_maker *maker, const struct sweep_spec *sweep) {
    struct trial_order *order = &maker->order;
    double point[SWEEP_PARAMETERS_MAX];
    search_choose(
        point, sweep,
        &(struct history){order->trial, maker->standings->points, maker->standings->losses});
    json_t *spec;
    order->parameters = sweep_describe_point(sweep, point);
    order->is_impossible = !sweep_make_trial(sweep, point, &spec, &order->error);
    name_trial(spec, order->trial);
    maker->text = json_print(spec, false);
    json_decref(spec);
}

static void choose(uv_work_t *work) {
    struct trial_maker *maker = work->data;
    const struct job *job = maker->sweep; /* of which it reads only what never changes */
    struct sweep_spec sweep = {0};
    maker->chosen = (!maker->clears || trial_files_clear(job->services->roots,
                                                         job->record.model_dir, &maker->error)) &&
                    sweep_spec_read(&sweep, maker->spec, &maker->error);
    if (maker->chosen)
        write_trial(maker, &sweep);
    sweep_spec_done(&sweep);
}

/* Only a fault counts as a failure. To find the daemon busy or the disk full is to wait. */
static void finish(struct trial_maker *maker, bool is_made) {
    const bool counts = !is_made && !error_is_interruption(&maker->error);
    maker->failures = counts ? maker->failures + 1 : 0;
    maker->tries = is_made || maker->sweep->control.stop ? 0 : maker->tries + 1;
    const double delay =
        fmin(first_retry_seconds * exp2(maker->tries - 1.0), longest_retry_seconds);
    maker->retry_at = maker->tries ? clock_monotonic() + delay : 0;
    admission_free(maker->admission);
    free(maker->text);
    json_decref(maker->order.parameters);
    json_decref(maker->order.working_spec);
    maker->admission = NULL;
    maker->text = NULL;
    maker->busy = false;
    uv_async_send(&maker->sweep->services->review);
}

static void on_admitted(void *context) {
    struct trial_maker *maker = context;
    const struct admission_result *result = admission_result(maker->admission);
    maker->error = result->error;
    if (result->status == ADMISSION_BAD_JSON)
        error_set(&maker->error, ERROR_BAD_SPEC, "a trial's spec is refused: %s",
                  result->syntax.text);
    finish(maker, result->status == ADMISSION_CREATED);
}

static void on_chosen(uv_work_t *work, int status) {
    (void)status;
    struct trial_maker *maker = work->data;
    if (!maker->chosen) {
        finish(maker, false);
        return;
    }
    const struct admission_setup setup = {.spec = maker->text,
                                          .spec_bytes = strlen(maker->text),
                                          .trial = &maker->order,
                                          .abandoned = &maker->sweep->control.stop,
                                          .on_done = on_admitted,
                                          .context = maker};
    maker->admission = admission_new(maker->sweep->services->daemon, &setup);
    if (admission_run(maker->admission))
        on_admitted(maker);
}

void trial_maker_start(struct trial_maker *maker, const json_t *working_spec) {
    struct job *sweep = maker->sweep;
    const size_t trial = maker->standings->count;
    if (!maker->spec)
        maker->spec = json_deep_copy(sweep->record.spec);
    maker->busy = true;
    maker->clears = trial == 0 && sweep->spec.if_exists == IF_EXISTS_REPLACE;
    maker->order =
        (struct trial_order){.sweep_id = sweep->record.id,
                             .trial = trial,
                             .working_spec = json_deep_copy(working_spec),
                             .priority = sweep->record.priority,
                             .model_dir = trial_model_dir(sweep->record.model_dir, trial)};
    maker->work.data = maker;
    sweep->control.stop = false;
    uv_queue_work(sweep->services->review.loop, &maker->work, choose, on_chosen);
}

void trial_maker_done(struct trial_maker *maker) {
    json_decref(maker->spec);
}

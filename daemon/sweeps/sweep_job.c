/* A sweep is a job that makes other jobs, its trials, and tells them when to wait and when to end.
 * It has no thread of its own, except to publish its winner. Loop thread.
 *
 * Its trials' records and their `rung` events are all of the state of its search, and lib/sweep
 * makes every decision a function of those. So after a crash it reads them back, and decides again
 * what it had decided. A trial's result counts only once it is on disk, and files are removed only
 * once the sweep's `best` on disk no longer names them. */
#include "daemon/sweeps/sweep_job.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "daemon/jobs/interruption.h"
#include "daemon/sweeps/tidier.h"
#include "daemon/sweeps/trial_maker.h"

enum {
    FAILURES_MAX = 6,     /* of tries at making a trial, which then have taken 15 seconds */
    PAUSED_LEAST = 8,     /* see has_room_for_trial */
    DATA_HASHES_MAX = 64, /* a sweep over seeds has other sources in each trial */
};

/* The job's `kind_state`. */
struct sweep_state {
    struct sweep_spec spec;
    struct standings standings;
    struct trial_maker maker;
    struct tidier tidier;
    struct job_record best; /* a copy, which the thread that publishes may read */
    json_t *first_error;    /* of the trial `standings.first_failed` */
    bool is_stopping;       /* it has stored why it is to end */
    bool is_closed;         /* its last warnings are added */
};

static struct sweep_state *sweep_of(const struct job *job) {
    return job->kind_state;
}

/* A sweep that is to fail has its error at once, but shows it only when its trials have stopped. */
static json_t *failure_of(const struct job *job) {
    json_t *error = json_object_get(job->record.results, "error");
    return json_is_object(error) ? error : NULL;
}

/* Takes `error`. */
static void begin_failing(struct job *job, json_t *error) {
    if (!failure_of(job))
        json_object_set(job->record.results, "error", error);
    json_decref(error);
    uv_async_send(&job->services->review);
}

/* Taking in what trials report */

static void show_best(struct job *job) {
    const struct job_record *trial = &sweep_of(job)->best;
    json_t *results = json_deep_copy(trial->results), *best = json_object_get(results, "best");
    json_object_update_new(best, json_pack("{s:s, s:o, s:O}", "job", trial->id, "trial",
                                           json_size(trial->trial), "parameters",
                                           json_object_get(results, "parameters")));
    static const char *const shown[] = {"best", "metrics", "post_eval"};
    for (size_t i = 0; i < COUNT_OF(shown); i++)
        json_object_set(job->record.results, shown[i], json_object_get(results, shown[i]));
    json_decref(results);
}

/* Any other failure is the machine's, and a sweep that went on would not be the same sweep. */
static bool is_own_failure(const struct trial_row *trial) {
    static const enum error_code codes[] = {ERROR_DIVERGED, ERROR_BAD_SPEC, ERROR_BAD_DATA,
                                            ERROR_NO_MEMORY};
    for (size_t i = 0; i < COUNT_OF(codes); i++)
        if (strcmp(trial->reason, error_code_name(codes[i])) == 0)
            return true;
    return false;
}

static void fail_with_trial(struct job *job, const struct trial_row *trial) {
    json_t *error = json_deep_copy(trial->error);
    json_object_set_new(
        error, "message",
        json_sprintf("trial %zu: %s", trial->trial, json_member_text(trial->error, "message")));
    begin_failing(job, error);
}

static void take_result(struct job *job, const struct trial_row *trial) {
    struct sweep_state *sweep = sweep_of(job);
    const size_t loser = standings_end(&sweep->standings, trial);
    if (loser != NO_TRIAL)
        steps_add(&sweep->tidier.losers, loser);
    if (sweep->standings.first_failed == trial->trial) {
        json_decref(sweep->first_error);
        sweep->first_error = json_deep_copy(trial->error);
    }
    if (trial->error && !is_own_failure(trial))
        fail_with_trial(job, trial);
    job->record.step = (int64_t)sweep->standings.ended;
}

static void on_child_added(struct job *job, const struct job *child) {
    const struct trial_row trial = trial_row_of(&child->record);
    standings_add(&sweep_of(job)->standings, &trial);
}

static void on_child_ended(struct job *job, const struct job *child) {
    struct sweep_state *sweep = sweep_of(job);
    const struct trial_row trial = trial_row_of(&child->record);
    take_result(job, &trial);
    if (sweep->standings.best == trial.trial) {
        job_record_done(&sweep->best);
        sweep->best = job_record_copy(&child->record, true);
        show_best(job);
    }
    job_save(job);
}

/* Trials that had read different files could not be compared. */
static void check_data(struct job *job, struct job *child, const json_t *digest) {
    json_t *hashes = json_object_get(job->record.results, DATA_HASHES);
    if (!hashes)
        json_object_set_new(job->record.results, DATA_HASHES, hashes = json_object());
    const char *sources = json_member_text(digest, "sources"),
               *examples = json_member_text(digest, "examples");
    const char *earlier = json_member_text(hashes, sources);
    if (*earlier && strcmp(earlier, examples) != 0) {
        struct error error;
        error_set_key(&error, "", "data",
                      "has changed since the sweep began, so trial %zu cannot be compared with the "
                      "others",
                      child->record.trial);
        error.code = ERROR_DATA_CHANGED;
        error_set_hint(&error, "submit it again; an upload stays as it was for the whole sweep");
        begin_failing(job, json_error(&error));
        child->control.stop = true;
    } else if (!*earlier && json_object_size(hashes) < DATA_HASHES_MAX) {
        json_object_set_new(hashes, sources, json_string(examples));
        job_save(job);
    }
}

static enum verdict judge(const struct sweep_state *sweep, const struct job *child) {
    return child->record.trial < sweep->spec.trials
               ? halving_judge(sweep->standings.rungs, child->record.trial)
               : VERDICT_PRUNE;
}

/* The trial's thread waits in a commit after either event, so a stop finds it at that step. */
static void on_child_event(struct job *job, struct job *child, const struct event *event) {
    struct sweep_state *sweep = sweep_of(job);
    if (event->type == EVENT_TRAIN_BEGIN)
        check_data(job, child, json_object_get(event->fields, "data"));
    if (event->type != EVENT_RUNG)
        return;
    standings_note_rung(&sweep->standings, child->record.trial, event->fields);
    if (judge(sweep, child) != VERDICT_GO_ON)
        child->control.stop = true;
    uv_async_send(&job->services->review);
}

static struct run_trial child_setup(const struct job *job) {
    return (struct run_trial){true, halving_count_rungs(&sweep_of(job)->spec)};
}

/* Steering the trials */

static bool is_ending(const struct job *job) {
    return job->record.status.cancel_requested || job_out_of_time(job) || failure_of(job);
}

static bool is_pausing(const struct job *job) {
    return job->record.status.pause_requested || job->record.status.state == JOB_PAUSED;
}

static enum parent_order order_for(const struct job *job, const struct job *child) {
    const enum verdict verdict = judge(sweep_of(job), child);
    if (verdict == VERDICT_PRUNE)
        return ORDER_PRUNE;
    return is_pausing(job) ? ORDER_PAUSE : verdict == VERDICT_WAIT ? ORDER_WAIT : ORDER_NONE;
}

static size_t count_children(const struct job *job, enum job_state state) {
    size_t count = 0;
    for (const struct job *child = first_child(job); child; child = next_child(child))
        count += child->record.status.state == state;
    return count;
}

/* Why it ends is stored before any trial is cancelled, or after a crash it would go on without
 * those. */
static void steer_trials(struct job *job) {
    if (is_ending(job) && !sweep_of(job)->is_stopping) {
        sweep_of(job)->is_stopping = true;
        job_save(job);
    }
    for (struct job *child = first_child(job); child; child = next_child(child)) {
        if (job_done(child) || child->presence != JOB_IN_STORE)
            continue;
        if (is_ending(job))
            job_cancel(child);
        interruption_give_order(child, order_for(job, child));
    }
}

/* One trial in the queue is enough to take any thread that comes free, however many there are. But
 * trials must not pile up at a rung behind a slow one, each with its files. */
static bool has_room_for_trial(const struct job *job) {
    return count_children(job, JOB_QUEUED) == 0 &&
           count_children(job, JOB_PAUSED) <
               size_max(2 * job->services->budget.threads, PAUSED_LEAST);
}

static bool may_work(const struct job *job) {
    return job->record.status.state == JOB_RUNNING && !is_ending(job) &&
           !interruption_is_due(job, job->services->daemon->control.stop);
}

static void make_trial_if_due(struct job *job) {
    struct sweep_state *sweep = sweep_of(job);
    if (sweep->maker.busy)
        return;
    if (sweep->maker.failures >= FAILURES_MAX) {
        begin_failing(job, json_error(&sweep->maker.error));
    } else if (clock_monotonic() >= sweep->maker.retry_at &&
               standings_allow_next(&sweep->standings) && has_room_for_trial(job)) {
        trial_maker_start(&sweep->maker, sweep->best.spec);
    }
}

/* Ending */

static bool is_busy(const struct sweep_state *sweep) {
    return sweep->maker.busy || sweep->tidier.busy;
}

static bool has_nothing_left(const struct job *job) {
    return !first_child(job) && !is_busy(sweep_of(job)) && sweep_of(job)->tidier.losers.count == 0;
}

static bool has_run_all(const struct job *job) {
    return has_nothing_left(job) && sweep_of(job)->standings.ended == sweep_of(job)->spec.trials;
}

static void add_last_warnings(struct job *job) {
    const struct sweep_state *sweep = sweep_of(job);
    const struct standings *standings = &sweep->standings;
    if (standings->failed && standings->best != NO_TRIAL)
        job_warn_of(job, "%zu of %zu trials failed; the first was trial %zu: %s", standings->failed,
                    standings->count, standings->first_failed,
                    json_member_text(sweep->first_error, "message"));
    for (size_t i = 0; i < sweep->spec.parameter_count; i++)
        if (standings_show_no_effect(standings, i))
            job_warn_of(job,
                        "%s: has made no difference to %s; this model may not use it, or a stage "
                        "may override it",
                        parameter_place(&sweep->spec.parameters[i]).text, sweep->spec.metric);
    if (strcmp(sweep->best.status.reason, "pruned") == 0)
        job_warn_of(job, "the best trial was pruned, in favour of one that did not succeed; submit "
                         "its spec to train it to the end");
    const json_t *warnings = json_object_get(sweep->best.results, "warnings");
    for (size_t i = 0; i < json_array_size(warnings); i++)
        job_warn_of(job, "%s", json_string_value(json_array_get(warnings, i)));
}

static void fail_without_winner(struct job *job) {
    const struct sweep_state *sweep = sweep_of(job);
    struct error error;
    error_set(&error, ERROR_STOPPED, "no trial has a result");
    if (sweep->first_error) {
        error_set(&error, ERROR_STOPPED, "%s; trial %zu failed with: %s", error.message,
                  sweep->standings.first_failed, json_member_text(sweep->first_error, "message"));
        error_set_hint(&error, "%s", json_member_text(sweep->first_error, "hint"));
    }
    job_fail_as(job, "no_result", &error);
}

static void end_if_due(struct job *job) {
    struct sweep_state *sweep = sweep_of(job);
    if (!has_nothing_left(job) || !(is_ending(job) || has_run_all(job)))
        return;
    if (!sweep->is_closed)
        add_last_warnings(job);
    sweep->is_closed = true;
    if (failure_of(job) && !job->record.status.cancel_requested)
        job_become(job, JOB_FAILED, json_member_text(failure_of(job), "code"));
    else if (may_work(job) && sweep->standings.best == NO_TRIAL)
        fail_without_winner(job);
    else if (may_work(job) && !job->spec.publish.model)
        job_become(job, JOB_SUCCEEDED, NULL);
}

static void review(struct job *job) {
    struct sweep_state *sweep = sweep_of(job);
    steer_trials(job);
    if (may_work(job))
        make_trial_if_due(job);
    if (!sweep->tidier.busy && sweep->tidier.losers.count && job_is_stored(job) &&
        !job->services->daemon->control.stop)
        tidier_start(&sweep->tidier);
    const bool plans = sweep->maker.busy && sweep->maker.tries == 0;
    job_set_idle(job, count_children(job, JOB_RUNNING) == 0 && !plans && !runner_busy(job->runner));
    end_if_due(job);
}

static bool awaits_trials(const struct job *job) {
    if (is_ending(job))
        return !has_nothing_left(job);
    return job->record.status.pause_requested &&
           count_children(job, JOB_RUNNING) + count_children(job, JOB_QUEUED) > 0;
}

static struct job_activity activity(const struct job *job) {
    const struct sweep_state *sweep = sweep_of(job);
    return (struct job_activity){
        .busy = is_busy(sweep),
        .ready = may_work(job) && sweep->is_closed && job_is_stored(job),
        .awaits_children = awaits_trials(job),
        .retries = may_work(job) && sweep->maker.retry_at > 0,
    };
}

/* Publishing */

static bool publish_best(void *context, struct run_result *result, struct error *error) {
    const struct job *job = context;
    const struct job_record *best = &sweep_of(job)->best;
    struct pin pin;
    pin_init(&pin, job->services->roots, best, best->spec, PIN_RUN);
    struct run_setup setup = *runner_setup(job->runner);
    setup.spec = best->spec;
    setup.model_dir = pin.model_dir;
    setup.opener = &pin.opener;
    const bool ok = runner_publish(job->runner, &setup, error);
    pin_done(&pin);
    if (!ok)
        return false;
    result->post_eval = json_deep_copy(json_object_get(best->results, "post_eval"));
    return true;
}

static bool start_publishing(struct job *job, struct error *error) {
    return runner_start(runner_of(job), publish_best, job, error);
}

/* Entering and leaving memory */

static bool start(struct job *job, struct error *error) {
    (void)error;
    uv_async_send(&job->services->review);
    return true;
}

static void init(struct job *job) {
    struct sweep_state *sweep = job->kind_state = memory_new(1, sizeof *sweep);
    sweep->maker = (struct trial_maker){job, &sweep->standings};
    sweep->tidier = (struct tidier){job};
    struct error error;
    if (!job_done(job) && !sweep_spec_read(&sweep->spec, job->record.spec, &error)) {
        sweep->spec.trials = 0;
        begin_failing(job, json_error(&error));
    }
    standings_init(&sweep->standings, &sweep->spec);
}

static void done(struct job *job) {
    struct sweep_state *sweep = sweep_of(job);
    json_decref(sweep->first_error);
    job_record_done(&sweep->best);
    tidier_done(&sweep->tidier);
    trial_maker_done(&sweep->maker);
    standings_done(&sweep->standings);
    sweep_spec_done(&sweep->spec);
    free(sweep);
}

static void recover_rung(void *standings, size_t trial, const json_t *fields) {
    standings_note_rung(standings, trial, fields);
}

struct sweep_recovery {
    struct job *job;
    char best_id[JOB_ID_LENGTH + 1];
};

static void recover_trial(void *context, const struct trial_row *trial) {
    struct sweep_recovery *recovery = context;
    struct standings *standings = &sweep_of(recovery->job)->standings;
    standings_add(standings, trial);
    if (job_state_done(trial->state))
        take_result(recovery->job, trial);
    if (standings->best == trial->trial)
        text_format(recovery->best_id, sizeof recovery->best_id, "%s", trial->id);
}

static void recover(struct job *job, struct database *database) {
    struct sweep_state *sweep = sweep_of(job);
    struct sweep_recovery recovery = {job};
    read_rungs(database, job->record.id, recover_rung, &sweep->standings);
    read_trials(database, job->record.id, recover_trial, &recovery);
    if (read_job(database, recovery.best_id, &sweep->best)) {
        show_best(job);
        job_save(job);
    }
}

static const struct intermittent_ops publishing_ops = {
    .activity = activity,
    .work = start_publishing,
};

static const struct parent_ops trial_ops = {
    .review = review,
    .child_setup = child_setup,
    .on_child_added = on_child_added,
    .on_child_event = on_child_event,
    .on_child_ended = on_child_ended,
};

const struct job_kind sweep_kind = {
    .saves = true,
    .resumption = RESUME_FROM_SAVE,
    .timeout_hint = "the best of the trials that had ended, if any, is kept and answers for it",
    .start = start,
    .intermittent = &publishing_ops,
    .parent = &trial_ops,
    .init = init,
    .done = done,
    .recover = recover,
};

/* An unfinished job's record, kept in step with the store. Loop thread. */
#include "daemon/jobs/job.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/warnings.h"
#include "daemon/host/log.h"

enum {
    WARNINGS_MAX = 100 /* on the job; its events have them all */
};

struct job *job_new(struct job_services *services, struct job_record *record) {
    struct job *job = memory_new(1, sizeof *job);
    job->services = services;
    job->record = *record;
    *record = (struct job_record){0};
    TAILQ_INIT(&job->children);
    job->shown = job->record.status;
    job->running_since = clock_monotonic();
    job->control.step = (uint64_t)job->record.step;
    struct error error;
    bool readable = job_spec_read(&job->spec, job->record.spec, &error);
    job->kind = job_kind_of(&job->spec);
    if (job->kind->init)
        job->kind->init(job);
    if (!readable && !job_done(job))
        job_fail(job, &error);
    return job;
}

void job_link(struct job *job, struct job *parent) {
    job->parent = parent;
    job->record.priority = parent->record.priority;
    TAILQ_INSERT_TAIL(&parent->children, job, sibling);
}

static void unlink_family(struct job *job) {
    for (struct job *child = first_child(job); child; child = next_child(child))
        child->parent = NULL;
    if (job->parent)
        TAILQ_REMOVE(&job->parent->children, job, sibling);
}

void job_free(struct job *job) {
    assert(LIST_EMPTY(&job->waitlist.waiters) && job->saves_under_way == 0);
    unlink_family(job);
    if (job->kind->done)
        job->kind->done(job);
    job_record_done(&job->record);
    free(job);
}

struct job_activity job_activity(const struct job *job) {
    const struct intermittent_ops *intermittent = job->kind->intermittent;
    return intermittent ? intermittent->activity(job) : (struct job_activity){0};
}

static int64_t current_step(const struct job *job) {
    return job->kind->shows_live_step ? (int64_t)job->control.step : job->record.step;
}

static double run_seconds(const struct job *job) {
    bool counts = job->record.status.state == JOB_RUNNING && !job->idle;
    return job->record.run_seconds + (counts ? clock_monotonic() - job->running_since : 0);
}

json_t *job_describe(const struct job *job) {
    struct job_record view = job->record;
    view.status = job->shown;
    view.step = current_step(job);
    view.run_seconds = run_seconds(job);
    json_t *description = job_record_describe(&view);
    if (job->shown.state == JOB_QUEUED && job->queue_position)
        json_object_set_new(description, "queue_position", json_size(job->queue_position));
    return description;
}

void job_set_idle(struct job *job, bool idle) {
    job->record.run_seconds = run_seconds(job);
    job->running_since = clock_monotonic();
    job->idle = idle;
}

bool job_out_of_time(const struct job *job) {
    return job->record.status.state == JOB_RUNNING && job->spec.timeout_seconds > 0 &&
           run_seconds(job) >= job->spec.timeout_seconds;
}

/* Saving */

static void on_saved(const struct write *write, const struct error *error) {
    struct job *job = write->context;
    job->saves_under_way--;
    if (write->type == WRITE_JOB_LABELS)
        job->labels_unsaved = error != NULL;
    job->unsaved = error || job->labels_unsaved;
    const struct job_status *stored = &write->record.status;
    const bool has_new_state = write->type == WRITE_NEW_JOB || stored->state != job->shown.state ||
                               stored->attempt != job->shown.attempt ||
                               strcmp(stored->reason, job->shown.reason) != 0;
    if (!error)
        job->shown = *stored;
    if (!error && has_new_state)
        waitlist_wake(&job->services->states);
    if (write->type == WRITE_NEW_JOB) {
        job->presence = error ? JOB_NOT_IN_STORE : JOB_IN_STORE;
        if (job->parent && !error)
            job->parent->kind->parent->on_child_added(job->parent, job);
        job->on_presence(job->presence_context, job, error);
    }
    waitlist_wake(&job->waitlist);
    uv_async_send(&job->services->review);
}

static void save(struct job *job, enum write_type type) {
    job->record.step = current_step(job);
    job->saves_under_way++;
    job->saved_at = clock_monotonic();
    struct job_record record = job_record_copy(&job->record, type == WRITE_NEW_JOB);
    record.run_seconds = run_seconds(job);
    store_post(job->services->store, write_new((struct write){
                                         .type = type,
                                         .job = job->record.number,
                                         .record = record,
                                         .notifies = job->services->notifies,
                                         .on_done = on_saved,
                                         .context = job,
                                     }));
}

void job_store_new(struct job *job, presence_callback *on_stored, void *context) {
    job->presence = JOB_ENTERING_STORE;
    job->on_presence = on_stored;
    job->presence_context = context;
    save(job, WRITE_NEW_JOB);
}

bool job_takes_changes(const struct job *job) {
    return job->presence == JOB_IN_STORE && !job->deleting;
}

bool job_is_changing(const struct job *job) {
    const struct job_status *status = &job->record.status;
    bool stopping = !job_done(job) && (status->cancel_requested || status->pause_requested);
    bool retries_save = job->unsaved && !job_state_done(job->shown.state);
    return stopping || job->saves_under_way || retries_save;
}

void job_begin_deletion(struct job *job) {
    job->deleting = true;
}

void job_end_deletion(struct job *job) {
    job->deleting = false;
    waitlist_wake(&job->waitlist);
    uv_async_send(&job->services->review);
}

static void on_deleted_from_store(const struct write *write, const struct error *error) {
    struct job *job = write->context;
    if (!error) {
        job->presence = JOB_NOT_IN_STORE;
        job->services->departures++;
    }
    job->on_presence(job->presence_context, job, error);
}

/* This is not counted in `saves_under_way`, since `deleting` keeps the job in memory. */
void job_delete(struct job *job, presence_callback *on_deleted, void *context) {
    assert(job->deleting);
    job->on_presence = on_deleted;
    job->presence_context = context;
    store_post(job->services->store, write_new((struct write){.type = WRITE_DELETION,
                                                              .job = job->record.number,
                                                              .on_done = on_deleted_from_store,
                                                              .context = job}));
}

void job_relabel(struct job *job, json_t *labels) {
    json_decref(job->record.labels);
    job->record.labels = labels;
    save(job, WRITE_JOB_LABELS);
}

void job_save(struct job *job) {
    save(job, WRITE_JOB);
    if (job->labels_unsaved)
        save(job, WRITE_JOB_LABELS);
}

void job_become(struct job *job, enum job_state state, const char *reason) {
    struct job_status *status = &job->record.status;
    assert(job_state_may_become(status->state, state));
    job->record.run_seconds = run_seconds(job);
    job->running_since = clock_monotonic();
    job->interruption = UNINTERRUPTED;
    status->pause_requested &= state == JOB_QUEUED || state == JOB_RUNNING;
    status->state = state;
    text_format(status->reason, sizeof status->reason, "%s", reason ? reason : "");
    if (state == JOB_RUNNING && isnan(status->started_at))
        status->started_at = clock_unix();
    if (job_state_done(state))
        status->finished_at = clock_unix();
    save(job, WRITE_JOB);
    log_line("job %s: %s%s%s", job->record.id, job_state_name(state), reason ? ", " : "",
             status->reason);
}

void job_fail_as(struct job *job, const char *reason, const struct error *error) {
    log_error("job %s: %s", job->record.id, error->message);
    json_t *shown = json_error(error);
    json_object_set_new(shown, "code", json_string(reason));
    json_object_set_new(job->record.results, "error", shown);
    job_become(job, JOB_FAILED, reason);
}

void job_fail(struct job *job, const struct error *error) {
    job_fail_as(job, error_code_name(error->code), error);
}

/* Requests */

static bool takes_requests(const struct job *job) {
    return !job_done(job) && !job->record.status.cancel_requested;
}

static void set_request(struct job *job, bool *request, bool value) {
    if (!takes_requests(job) || *request == value)
        return;
    *request = value;
    job_save(job);
    uv_async_send(&job->services->review);
}

void job_cancel(struct job *job) {
    set_request(job, &job->record.status.cancel_requested, true);
}

/* A job that the daemon has paused, as for a full disk, would resume by itself. After this it does
 * not. */
void job_pause(struct job *job) {
    struct job_status *status = &job->record.status;
    if (status->state != JOB_PAUSED || *status->reason)
        set_request(job, &status->pause_requested, true);
}

void job_resume(struct job *job) {
    set_request(job, &job->record.status.pause_requested, false);
    if (takes_requests(job) && job->record.status.state == JOB_PAUSED) {
        job_become(job, JOB_QUEUED, NULL);
        uv_async_send(&job->services->review);
    }
}

/* Following the run */

/* Duplicates are dropped because every attempt repeats the warnings of the one before. */
void job_warn(struct job *job, json_t *message) {
    json_t *warnings = json_object_get(job->record.results, "warnings");
    if (!warnings_have(warnings, message) && json_array_size(warnings) < WARNINGS_MAX &&
        json_array_append(warnings, message) == 0)
        job_save(job);
}

void job_warn_of(struct job *job, const char *format, ...) {
    json_t *formatted = json_array();
    va_list arguments;
    va_start(arguments, format);
    warnings_vadd(formatted, format, arguments);
    va_end(arguments);
    job_warn(job, json_array_get(formatted, 0));
    json_decref(formatted);
}

static void take_integer(int64_t *member, const json_t *fields, const char *name) {
    const json_t *value = json_object_get(fields, name);
    if (json_is_integer(value))
        *member = json_integer_value(value);
}

/* A run that goes on from another job's checkpoint has a best before it has any row. */
static void apply_beginning(struct job *job, json_t *best) {
    job->begun = true;
    if (results_set_best(job->record.results, best))
        job_save(job);
}

static void apply_event(struct job *job, const struct event *event) {
    struct job_record *record = &job->record;
    const char *split = event_split(event);
    if (split) {
        record->step = (int64_t)event->step;
        results_add_row(record->results, split, json_object_get(event->fields, "metrics"),
                        json_object_get(event->fields, "best"));
    }
    take_integer(&record->total_steps, event->fields, "total_steps");
    take_integer(&record->stage, event->fields, "stage");
    if (event->type == EVENT_TRAIN_BEGIN)
        apply_beginning(job, json_object_get(event->fields, "best"));
    if (event->type == EVENT_CHECKPOINT) {
        job->announced.checkpoint = event->step;
        job->record.has_saved = true;
        job->room_tries = 0;
    }
    if (event->type == EVENT_EPOCH_END)
        job->announced.epoch_end = event->step;
    if (event->type == EVENT_WARNING)
        job_warn(job, json_object_get(event->fields, "message"));
    if (job->parent)
        job->parent->kind->parent->on_child_event(job->parent, job, event);
    job->services->on_event(job, event);
}

static void apply_withdrawal(struct job *job, const struct withdrawal *withdrawal) {
    if (!withdrawal->remaining)
        return;
    json_object_update(job->record.results, withdrawal->remaining);
    job->record.step = withdrawal->after_step < 0 ? 0 : withdrawal->after_step;
}

void job_apply_write(struct job *job, const struct write *write) {
    if (write->type == WRITE_WITHDRAWAL)
        apply_withdrawal(job, &write->withdrawal);
    else
        apply_event(job, &write->event);
    waitlist_wake(&job->waitlist);
}

/* The routes that change a job: cancel, pause, resume, PATCH and DELETE.
 *
 * Each works on the scheduler's copy of the job, so that two requests cannot undo each other. A
 * done job is first loaded from the store for that. None replies before its change is on disk. */
#include "api/routes.h"

#include <math.h>
#include <string.h>

#include "base/keys.h"
#include "base/memory.h"
#include "daemon/files/job_purge.h"

enum {
    CHANGE_WAIT_SECONDS = 30
};

struct job_change {
    /* Makes the change, once the job is in memory and nothing else is under way for it. */
    void (*apply)(struct request *request, struct job *job);
    /* The job as read from the store, or a copy of it for a thread that purges its files. */
    struct job_record record;
    uint64_t departures; /* the scheduler's count before that read */
    json_t *patch;       /* the body of a PATCH */
    bool accepted;       /* the change was made, whatever has become of the job since */
    struct job *deleted;
};

static void job_change_done(void *state) {
    struct job_change *change = state;
    job_record_done(&change->record);
    json_decref(change->patch);
}

static const struct state_type job_change_type = {sizeof(struct job_change), job_change_done};

static struct scheduler *scheduler_of(const struct request *request) {
    return request->api->daemon->scheduler;
}

static void refuse_unstored(struct request *request) {
    reply_refuse(&request->reply, REFUSE_UNAVAILABLE, "the request is not yet on disk");
}

static void refuse_state(struct request *request, const struct job *job) {
    const struct job_status *status = &job->record.status;
    if (job_done(job))
        reply_refuse(&request->reply, REFUSE_WRONG_STATE, "job %s has already %s%s", request->id,
                     status->state == JOB_CANCELLED ? "been " : "", job_state_name(status->state));
    else
        reply_refuse(&request->reply, REFUSE_WRONG_STATE, "job %s is being cancelled", request->id);
}

/* Finding the job */

static request_step find_and_apply;

static void read_record(struct request *request) {
    struct job_change *change = request->state;
    job_record_done(&change->record);
    (void)request_read_job(request, &change->record);
}

static void adopt(struct request *request) {
    if (request->reply.status)
        return;
    struct job_change *change = request->state;
    struct scheduler *scheduler = scheduler_of(request);
    if (!scheduler_find(scheduler, request->id) &&
        change->departures == scheduler_departures(scheduler)) {
        if (!job_state_done(change->record.status.state)) {
            refuse_unstored(request); /* a commit that was reported as failed took effect */
            return;
        }
        const struct job *parent = scheduler_find(scheduler, change->record.parent);
        if (parent && parent->deleting) {
            reply_refuse(&request->reply, REFUSE_WRONG_STATE, "its sweep is being deleted");
            return;
        }
        scheduler_adopt(scheduler, &change->record);
    }
    find_and_apply(request);
}

/* Applies the change if the job can be changed now. Otherwise it brings the job into memory or
 * waits for it, and then runs again. */
static void find_and_apply(struct request *request) {
    struct job_change *change = request->state;
    struct job *job = scheduler_find(scheduler_of(request), request->id);
    if (!job) {
        change->departures = scheduler_departures(scheduler_of(request));
        request_read(request, read_record, adopt);
    } else if (job_takes_changes(job)) {
        change->apply(request, job);
    } else if (!request_wait(request, &job->waitlist, CHANGE_WAIT_SECONDS, find_and_apply)) {
        reply_refuse(&request->reply, REFUSE_UNAVAILABLE, "job %s is busy", request->id);
    }
}

static void begin_change(struct request *request, void (*apply)(struct request *, struct job *)) {
    struct job_change *change = request_new_state(request, &job_change_type);
    change->apply = apply;
    find_and_apply(request);
}

/* Replying. A job's waiters are called before it leaves memory, so these steps always find it. */

static void apply_cancel(struct request *request, struct job *job);

/* The reply also waits for a job that is to stop, so that the client can at once use its
 * directory. */
static void reply_when_stored(struct request *request) {
    const struct job_change *change = request->state;
    struct job *job = scheduler_find(scheduler_of(request), request->id);
    const struct job_status *status = &job->record.status;
    if (job_is_changing(job) &&
        request_wait(request, &job->waitlist, CHANGE_WAIT_SECONDS, reply_when_stored))
        return;

    if (!job_is_stored(job))
        refuse_unstored(request);
    else if (job_done(job) && !change->accepted &&
             (change->apply != apply_cancel || status->state != JOB_CANCELLED))
        refuse_state(request, job);
    else
        reply_json(&request->reply, MHD_HTTP_OK, job_describe(job));
}

static void apply_cancel(struct request *request, struct job *job) {
    job_cancel(job);
    reply_when_stored(request);
}

static void apply_pause(struct request *request, struct job *job) {
    if (job->record.status.cancel_requested) {
        refuse_state(request, job);
        return;
    }
    job_pause(job);
    reply_when_stored(request);
}

static void apply_resume(struct request *request, struct job *job) {
    struct job_change *change = request->state;
    if (job->record.status.cancel_requested) {
        refuse_state(request, job);
        return;
    }
    change->accepted = !job_done(job);
    job_resume(job);
    reply_when_stored(request);
}

void jobs_cancel(struct request *request) {
    begin_change(request, apply_cancel);
}

void jobs_pause(struct request *request) {
    begin_change(request, apply_pause);
}

void jobs_resume(struct request *request) {
    begin_change(request, apply_resume);
}

/* PATCH */

struct job_patch {
    int64_t priority;
    json_t *labels;
};

static const struct key patch_keys[] = {
    {"priority", KEY_INT, offsetof(struct job_patch, priority),
     "its rank in the queue, higher first", .min = -1e9, .max = 1e9},
    {"labels", KEY_OBJECT, offsetof(struct job_patch, labels),
     "labels to set, or with null to remove"},
    {0},
};

static json_t *merge_labels(const json_t *labels, json_t *patch) {
    json_t *merged = json_deep_copy(labels), *value;
    const char *name;
    json_object_foreach(patch, name, value) {
        if (json_is_null(value))
            json_object_del(merged, name);
        else
            json_object_set(merged, name, value);
    }
    return merged;
}

static bool patch_job(struct scheduler *scheduler, struct job *job, json_t *body,
                      struct error *error) {
    struct job_patch patch = {.priority = job->record.priority};
    if (!json_is_object(body))
        return fail(error, ERROR_BAD_SPEC, "expected an object with priority or labels");
    if (!keys_read(body, "", &(struct key_set){patch_keys, &patch}, 1, error))
        return false;
    if (*job->record.parent && patch.priority != job->record.priority) {
        error_set_key(error, "", "priority", "is that of its sweep for every trial");
        return fail_hint(error, "change that of job %s", job->record.parent);
    }
    json_t *labels = merge_labels(job->record.labels, patch.labels);
    bool ok = job_spec_check_labels(labels, error);
    if (ok && patch.labels)
        job_relabel(job, json_incref(labels));
    if (ok && patch.priority != job->record.priority)
        scheduler_set_priority(scheduler, job, patch.priority);
    json_decref(labels);
    return ok;
}

static void apply_patch(struct request *request, struct job *job) {
    struct job_change *change = request->state;
    struct error error;
    change->accepted = patch_job(scheduler_of(request), job, change->patch, &error);
    if (change->accepted)
        reply_when_stored(request);
    else
        reply_error(&request->reply, &error);
}

static void parse_body(struct request *request) {
    struct job_change *change = request->state;
    change->patch = request_parse_body(request, JSON_SETTINGS);
}

static void after_parsing(struct request *request) {
    if (!request->reply.status)
        find_and_apply(request);
}

void jobs_patch(struct request *request) {
    struct job_change *change = request_new_state(request, &job_change_type);
    change->apply = apply_patch;
    request_read(request, parse_body, after_parsing);
}

/* DELETE. The files go first, so that a deletion that is cut short can be asked for again. */

static void on_deleted(void *context, const struct job *job, const struct error *error) {
    struct request *request = context;
    const struct job_change *change = request->state;
    if (error)
        reply_error(&request->reply, error);
    else
        reply_json(&request->reply, MHD_HTTP_OK, job_describe(job));
    job_end_deletion(change->deleted);
    request_continue(request, NULL);
}

static void purge_files(struct request *request) {
    const struct job_change *change = request->state;
    struct error error;
    if (!job_purge(&change->record, request->api->daemon->roots, &error))
        reply_error(&request->reply, &error);
}

static void delete_rows(struct request *request) {
    const struct job_change *change = request->state;
    if (request->reply.status) {
        job_end_deletion(change->deleted);
        return;
    }
    request_park(request);
    job_delete(change->deleted, on_deleted, request);
}

/* A sweep needs all its trials until it is done. Its rows then go together with theirs, so no
 * request may be holding one. */
static bool check_family(struct request *request, const struct job *job) {
    const struct job_list *jobs = scheduler_jobs(scheduler_of(request));
    for (const struct job *other = first_job(jobs); other; other = next_job(other)) {
        if (strcmp(other->record.id, job->record.parent) == 0 &&
            !job_state_done(other->shown.state))
            reply_refuse(&request->reply, REFUSE_WRONG_STATE,
                         "job %s is a trial of the unfinished sweep %s", request->id,
                         other->record.id);
        else if (strcmp(other->record.parent, job->record.id) == 0)
            reply_refuse(&request->reply, REFUSE_UNAVAILABLE, "its trial %s is busy",
                         other->record.id);
        if (request->reply.status)
            return false;
    }
    return true;
}

static void apply_delete(struct request *request, struct job *job) {
    struct job_change *change = request->state;
    if (!job_state_done(job->shown.state)) {
        reply_refuse(&request->reply, REFUSE_WRONG_STATE, "job %s is %s; cancel it first",
                     request->id, job_state_name(job->shown.state));
        return;
    }
    if (!check_family(request, job))
        return;
    bool purges = request->query.purge && !isnan(job->record.status.started_at);
    struct error error;
    if (purges && !job_list_check_unused(scheduler_jobs(scheduler_of(request)), job, &error)) {
        reply_error(&request->reply, &error);
        return;
    }
    job_begin_deletion(job);
    change->deleted = job;
    if (purges) {
        job_record_done(&change->record);
        change->record = job_record_copy(&job->record, true);
        request_work(request, POOL_FILES, purge_files, delete_rows);
    }
    if (!request->parked)
        delete_rows(request);
}

void jobs_delete(struct request *request) {
    begin_change(request, apply_delete);
}

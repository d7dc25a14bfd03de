/* POST /v1/jobs.
 *
 * A request with an Idempotency-Key looks for its twin before it is planned, since the twin's model
 * directory would fail the plan, and again after, in the same turn of the loop that admits it. */
#include "api/routes.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "base/text.h"
#include "daemon/jobs/submission.h"

#define KEY_HEADER "Idempotency-Key"

enum {
    TWIN_WAIT_SECONDS = 3600 /* it ends with the twin's first write */
};

struct submit_state {
    struct submission submission;
    bool found_nothing;  /* the store has no job with the key */
    uint64_t departures; /* the scheduler's count before that read */
};

static void submit_state_done(void *context) {
    struct submit_state *state = context;
    submission_done(&state->submission);
}

static const struct state_type submit_state_type = {sizeof(struct submit_state), submit_state_done};

static struct submission *submission_of(const struct request *request) {
    struct submit_state *state = request->state;
    return &state->submission;
}

static struct scheduler *scheduler_of(const struct request *request) {
    return request->api->daemon->scheduler;
}

/* Planning */

static json_t *parse_body(void *request) {
    return request_parse_body(request, JSON_SETTINGS);
}

static void plan(struct request *request) {
    struct submission *submission = submission_of(request);
    const struct spec_text spec = {request->body_bytes, parse_body, request};
    struct error error;
    planning_begin(&submission->planning);
    if (!submission_plan(submission, &spec, request->api->daemon, &error) && !request->reply.status)
        reply_error(&request->reply, &error);
}

static request_step after_planning, admit, submit_once;

static void plan_on(struct request *request, enum pool_kind pool) {
    struct planning *planning = &submission_of(request)->planning;
    *planning = (struct planning){.client_gone = &request->control.stop,
                                  .key = submission_of(request)->record.idempotency_key,
                                  .may_move = pool == POOL_PLANS};
    planner_add(request->api->daemon->planner, planning);
    request_work(request, pool, plan, after_planning);
    if (!request->parked)
        planner_remove(request->api->daemon->planner, planning);
}

static void after_planning(struct request *request) {
    struct submission *submission = submission_of(request);
    planner_remove(request->api->daemon->planner, &submission->planning);
    if (submission->planning.moved && request->reply.status) {
        reply_done(&request->reply);
        plan_on(request, POOL_LONG_PLANS);
    } else if (*submission->record.idempotency_key) {
        submit_once(request);
    } else {
        admit(request);
    }
}

/* Admitting */

static void on_admitted(void *context, const struct job *job, const struct error *error) {
    struct request *request = context;
    if (error) {
        reply_error(&request->reply, error);
    } else {
        reply_json(&request->reply, MHD_HTTP_CREATED, job_describe(job));
        reply_header(&request->reply, MHD_HTTP_HEADER_LOCATION, "jobs/%s", job->record.id);
    }
    request_continue(request, NULL);
}

static void admit(struct request *request) {
    const struct daemon *daemon = request->api->daemon;
    const struct job_list *jobs = scheduler_jobs(daemon->scheduler);
    struct submission *submission = submission_of(request);
    struct job_record *record = &submission->record;
    struct error error;
    /* This comes before the plan's own error, which may be only a symptom of it. */
    if (record->model_dir &&
        !job_list_check_model_dir(jobs, record->model_dir, submission->trains, &error))
        reply_error(&request->reply, &error);
    if (request->reply.status)
        return;

    if (request->query.dry_run) {
        reply_text(&request->reply, "application/json", submission->answer,
                   strlen(submission->answer));
        submission->answer = NULL;
    } else if (job_list_count_unfinished(jobs) >= daemon->queue_limit) {
        reply_refuse(&request->reply, REFUSE_BUSY,
                     "the queue is full: the limit is %zu unfinished jobs", daemon->queue_limit);
    } else if (disk_is_short(daemon->disk)) {
        error_set(&error, ERROR_DISK_FULL, "the disk of the state folder is full");
        error_set_hint(&error, "make room, or delete done jobs with ?purge=true");
        reply_error(&request->reply, &error);
    } else {
        request_park(request);
        scheduler_submit(daemon->scheduler, record, on_admitted, request);
    }
}

/* With a key */

/* Takes `description`. */
static void answer_repeat(struct request *request, const struct job_record *twin,
                          json_t *description) {
    if (strcmp(twin->request_hash, submission_of(request)->record.request_hash) == 0) {
        reply_json(&request->reply, MHD_HTTP_OK, description);
        reply_header(&request->reply, MHD_HTTP_HEADER_LOCATION, "jobs/%s", twin->id);
    } else {
        reply_refuse(&request->reply, REFUSE_WRONG_STATE,
                     "job %s was submitted with this " KEY_HEADER " and another body", twin->id);
        json_decref(description);
    }
}

static void read_twin(struct request *request) {
    struct submit_state *state = request->state;
    struct job_record twin;
    state->found_nothing =
        !read_job_by_key(request->database, submission_of(request)->record.idempotency_key, &twin);
    if (state->found_nothing)
        return;
    answer_repeat(request, &twin, job_record_describe(&twin));
    job_record_done(&twin);
}

static void after_reading(struct request *request) {
    const struct submit_state *state = request->state;
    if (state->found_nothing)
        submit_once(request);
}

static void submit_once(struct request *request) {
    struct submit_state *state = request->state;
    const struct scheduler *scheduler = scheduler_of(request);
    struct submission *submission = submission_of(request);
    struct job *twin =
        job_list_find_by_key(scheduler_jobs(scheduler), submission->record.idempotency_key);
    if (twin && twin->admission == ADMITTED) {
        answer_repeat(request, &twin->record, job_describe(twin));
    } else if (twin) {
        if (!request_wait(request, twin, TWIN_WAIT_SECONDS, submit_once))
            reply_refuse(&request->reply, REFUSE_UNAVAILABLE, "the job is not yet on disk");
    } else if (!state->found_nothing || state->departures != scheduler_departures(scheduler)) {
        state->departures = scheduler_departures(scheduler);
        request_read(request, read_twin, after_reading);
    } else if (!submission->planned) {
        submission->planned = true;
        plan_on(request, POOL_PLANS);
    } else {
        admit(request);
    }
}

static bool take_key(struct request *request, const char *key) {
    struct job_record *record = &submission_of(request)->record;
    for (const char *at = key; *at; at++)
        if (*at < ' ' || *at > '~')
            return false;
    XXH128_hash_t hash = XXH3_128bits(request->body, request->body_bytes);
    text_format(record->request_hash, sizeof record->request_hash, "%016" PRIx64 "%016" PRIx64,
                hash.high64, hash.low64);
    return *key && text_format(record->idempotency_key, sizeof record->idempotency_key, "%s", key);
}

void jobs_submit(struct request *request) {
    request_new_state(request, &submit_state_type);
    const char *key = request_header(request, KEY_HEADER);
    submission_of(request)->dry_run = request->query.dry_run;
    if (!key || request->query.dry_run)
        plan_on(request, POOL_PLANS);
    else if (take_key(request, key))
        submit_once(request);
    else
        reply_refuse(&request->reply, REFUSE_BAD_PARAMETER,
                     KEY_HEADER " has 1 to %d printable ASCII characters", IDEMPOTENCY_KEY_MAX);
}

/* /v1/jobs and /v1/jobs/{id}. An unfinished job is answered from memory, a done one from the store.
 */
#include "api/routes.h"

enum {
    JOBS_USUAL = 100,
    JOBS_MAX = 1000,
    CANCEL_WAIT_SECONDS = 30,
};

static struct scheduler *scheduler_of(const struct request *request) {
    return request->api->daemon->scheduler;
}

/* Submitting */

static void plan(struct request *request) {
    json_error_t syntax;
    json_t *spec = json_loadb(request->body ? request->body : "", request->body_bytes,
                              JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &syntax);
    if (!spec) {
        reply_refuse(&request->reply, REFUSE_BAD_JSON,
                     "the body is not valid JSON: line %d, column %d: %s", syntax.line,
                     syntax.column, syntax.text);
        return;
    }
    const struct daemon *daemon = request->api->daemon;
    if (!submission_plan(&request->submission, spec, daemon->roots, daemon->threads,
                         &request->error))
        reply_error(&request->reply, &request->error);
    json_decref(spec);
}

static void on_admitted(void *context, const struct job *job, const struct error *error) {
    struct request *request = context;
    if (error) {
        reply_error(&request->reply, error);
    } else {
        reply_json(&request->reply, MHD_HTTP_CREATED, job_describe(job));
        reply_header(&request->reply, MHD_HTTP_HEADER_LOCATION, "/v1/jobs/%s", job->record.id);
    }
    request_continue(request, NULL);
}

static void admit(struct request *request) {
    struct submission *submission = &request->submission;
    struct job_record *record = &submission->record;
    /* This comes before the plan's own error, which may be only a symptom of it. */
    if (record->model_dir && !scheduler_check_model_dir(scheduler_of(request), record->model_dir,
                                                        submission->trains, &request->error))
        reply_error(&request->reply, &request->error);
    if (request->reply.status)
        return;

    if (request->query.dry_run) {
        reply_json(&request->reply, MHD_HTTP_OK,
                   json_pack("{s:O, s:O?}", "spec", record->spec, "plan", submission->plan));
    } else {
        request_park(request);
        scheduler_submit(scheduler_of(request), record, on_admitted, request);
    }
}

void jobs_submit(struct request *request) {
    request_plan(request, plan, admit);
}

/* Listing */

struct page {
    json_t *rows;
    int64_t next;
    const json_t *running;
};

static void add_row(void *context, struct job_record *record) {
    struct page *page = context;
    json_t *live = json_object_get(page->running, record->id);
    json_array_append_new(page->rows, live && record->status.state == JOB_RUNNING
                                          ? json_incref(live)
                                          : job_record_describe(record));
    page->next = record->number;
    job_record_done(record);
}

static void read_page(struct request *request) {
    const struct query *query = &request->query;
    const struct job_filter filter = {.after = query->after,
                                      .limit = query_limit(query, JOBS_USUAL, JOBS_MAX),
                                      .state = query->state,
                                      .labels = query->labels};
    struct page page = {json_array(), query->after, request->running_jobs};
    bool has_more = read_jobs(request->database, &filter, add_row, &page);
    reply_list(&request->reply, page.rows, page.next, has_more);
}

void jobs_list(struct request *request) {
    /* A running job's progress is not written to its record at every step. */
    request->running_jobs = scheduler_describe_running(scheduler_of(request));
    request_read(request, read_page, NULL);
}

/* Getting */

static void get_stored(struct request *request) {
    struct job_record record;
    if (!request_read_job(request, &record))
        return;
    reply_json(&request->reply, MHD_HTTP_OK, job_record_describe(&record));
    job_record_done(&record);
}

void jobs_get(struct request *request) {
    struct job *job = scheduler_find(scheduler_of(request), request->id);
    if (!job)
        request_read(request, get_stored, NULL);
    else if (job_state_done(job->shown.state) ||
             !request_wait(request, job, request->query.wait_seconds, jobs_get))
        reply_json(&request->reply, MHD_HTTP_OK, job_describe(job));
}

/* Cancelling */

/* Takes `description`. */
static void answer_cancel(struct request *request, const struct job_status *status,
                          json_t *description) {
    if (job_state_done(status->state) && status->state != JOB_CANCELLED)
        reply_refuse(&request->reply, REFUSE_WRONG_STATE, "job %s has already %s", request->id,
                     job_state_name(status->state));
    else if (!status->cancel_requested)
        reply_refuse(&request->reply, REFUSE_UNAVAILABLE, "the request is not yet on disk");
    else
        reply_json(&request->reply, MHD_HTTP_OK, json_incref(description));
    json_decref(description);
}

static void cancel_stored(struct request *request) {
    struct job_record record;
    if (!request_read_job(request, &record))
        return;
    answer_cancel(request, &record.status, job_record_describe(&record));
    job_record_done(&record);
}

/* The answer waits for the job to save and stop, so that the client can at once use its directory.
 */
void jobs_cancel(struct request *request) {
    struct job *job = scheduler_find(scheduler_of(request), request->id);
    if (!job) {
        request_read(request, cancel_stored, NULL);
        return;
    }
    job_cancel(job);
    if (job_state_done(job->shown.state) ||
        !request_wait(request, job, CANCEL_WAIT_SECONDS, jobs_cancel))
        answer_cancel(request, &job->shown, job_describe(job));
}

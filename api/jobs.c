/* Reading jobs. An unfinished job is answered from memory, a done one from the store. */
#include "api/routes.h"

#include "base/json.h"

enum {
    JOBS_USUAL = 100,
    JOBS_MAX = 1000,
};

static struct scheduler *scheduler_of(const struct request *request) {
    return request->api->daemon->scheduler;
}

/* Listing */

struct page {
    json_t *rows;
    int64_t next;
    const json_t *live; /* by id: a running job's description, or a queued one's position */
};

static void add_row(void *context, struct job_record *record) {
    struct page *page = context;
    json_t *live = json_object_get(page->live, record->id);
    bool running = json_is_object(live) && record->status.state == JOB_RUNNING;
    json_t *row = running ? json_incref(live) : job_record_describe(record);
    if (json_is_integer(live) && record->status.state == JOB_QUEUED)
        json_object_set(row, "queue_position", live);
    json_array_append_new(page->rows, row);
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
    for (const struct job *job = first_job(scheduler_jobs(scheduler_of(request))); job;
         job = next_job(job))
        if (job->queue_position)
            json_object_set_new(request->running_jobs, job->record.id,
                                json_size(job->queue_position));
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

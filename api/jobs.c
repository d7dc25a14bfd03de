/* GET /v1/jobs and GET /v1/jobs/{id}. An unfinished job is described from memory, and a done one
 * from the store. */
#include "api/routes.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/memory.h"
#include "daemon/store/ranking.h"

enum {
    JOBS_DEFAULT = 100,
    JOBS_MAX = 1000,
};

static struct scheduler *scheduler_of(const struct request *request) {
    return request->api->daemon->scheduler;
}

/* Listing */

/* A job's position in the queue. The loop only copies these, and leaves sorting and searching them
 * to the reader's thread. */
struct queued_job {
    int64_t number;
    size_t position;
};

/* What the loop knows of the jobs and the store does not, copied for the reader's thread. */
struct live_jobs {
    json_t *running; /* their descriptions, by id */
    struct queued_job *queue;
    size_t queue_length;
};

static void live_jobs_done(void *state) {
    struct live_jobs *live = state;
    json_decref(live->running);
    free(live->queue);
}

static const struct state_type live_jobs_type = {sizeof(struct live_jobs), live_jobs_done};

static int compare_numbers(const void *a, const void *b) {
    const struct queued_job *first = a, *second = b;
    return (first->number > second->number) - (first->number < second->number);
}

static void copy_queue(struct live_jobs *live, const struct job_list *jobs) {
    live->queue = memory_new(job_list_count(jobs) + 1, sizeof *live->queue);
    for (const struct job *job = first_job(jobs); job; job = next_job(job))
        if (job->queue_position)
            live->queue[live->queue_length++] =
                (struct queued_job){job->record.number, job->queue_position};
}

struct job_page {
    json_t *rows;
    int64_t next;
    const struct live_jobs *live;
};

static void add_row(void *context, struct job_record *record) {
    struct job_page *page = context;
    const struct live_jobs *live = page->live;
    json_t *description = json_object_get(live->running, record->id);
    bool running = description && record->status.state == JOB_RUNNING;
    json_t *row = running ? json_incref(description) : job_record_describe(record);
    const struct queued_job *queued =
        bsearch(&(struct queued_job){.number = record->number}, live->queue, live->queue_length,
                sizeof *queued, compare_numbers);
    if (queued && record->status.state == JOB_QUEUED)
        json_object_set_new(row, "queue_position", json_size(queued->position));
    json_array_append_new(page->rows, row);
    page->next = record->number;
    job_record_done(record);
}

static void read_page(struct request *request) {
    struct live_jobs *live = request->state;
    const struct query *query = &request->query;
    const struct job_filter filter = {.after = query->after,
                                      .limit = query_limit(query, JOBS_DEFAULT, JOBS_MAX),
                                      .state = query->state,
                                      .labels = query->labels,
                                      .name = json_string_value(query->name),
                                      .parent = json_string_value(query->parent),
                                      .sort = json_string_value(query->sort)};
    qsort(live->queue, live->queue_length, sizeof *live->queue, compare_numbers);
    struct job_page page = {json_array(), query->after, live};
    bool has_more =
        (filter.sort ? read_ranked_jobs : read_jobs)(request->database, &filter, add_row, &page);
    if (filter.sort)
        page.next = query->after + (int64_t)json_array_size(page.rows);
    reply_list(&request->reply, page.rows, page.next, has_more);
}

void jobs_list(struct request *request) {
    struct live_jobs *live = request_new_state(request, &live_jobs_type);
    /* A running job's progress is not written to its record at every step. */
    live->running = scheduler_describe_running(scheduler_of(request));
    copy_queue(live, scheduler_jobs(scheduler_of(request)));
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
             !request_wait(request, &job->waitlist, request->query.wait_seconds, jobs_get))
        reply_json(&request->reply, MHD_HTTP_OK, job_describe(job));
}

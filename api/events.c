/* /v1/jobs/{id}/events, with long polling. */
#include "api/routes.h"

enum {
    EVENTS_USUAL = 1000,
    EVENTS_MAX = 10000,
};

static void read_page(struct request *request) {
    struct job_record record;
    request->found_nothing = false;
    if (!request_read_job(request, &record))
        return;
    const struct query *query = &request->query;
    json_t *rows = json_array();
    bool has_more = read_events(request->database, record.number, query->after,
                                query_limit(query, EVENTS_USUAL, EVENTS_MAX), rows);
    const json_t *last = json_array_get(rows, json_array_size(rows) - 1);
    request->found_nothing = !last && !job_state_done(record.status.state);
    reply_list(&request->reply, rows,
               last ? json_integer_value(json_object_get(last, "seq")) : query->after, has_more);
    job_record_done(&record);
}

static void wait_if_empty(struct request *request) {
    if (!request->found_nothing)
        return;
    struct job *job = scheduler_find(request->api->daemon->scheduler, request->id);
    if (job && job->changes == request->job_changes)
        (void)request_wait(request, job, request->query.wait_seconds, events_list);
    else if (request_seconds_left(request, request->query.wait_seconds) > 0)
        events_list(request); /* more was stored during the read */
}

void events_list(struct request *request) {
    const struct job *job = scheduler_find(request->api->daemon->scheduler, request->id);
    request->job_changes = job ? job->changes : 0;
    request_read(request, read_page, job ? wait_if_empty : NULL);
}

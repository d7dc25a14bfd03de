/* /v1/jobs/{id}/events and /v1/events: a page, a long poll, or a stream of server-sent events.
 *
 * A stream is a series of long polls, each of which starts where the last ended. It reads the store
 * like any other request, so no events are ever queued for it. */
#include "api/routes.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"

#define EVENT_STREAM "text/event-stream"
#define LAST_EVENT_ID "Last-Event-ID"

enum {
    EVENTS_DEFAULT = 1000,
    EVENTS_MAX = 10000,
    EVENTS_PER_PIECE = 256,
    STREAMS_MAX = 128,
};

struct event_poll {
    bool streams;
    uint64_t changes;   /* the count of its waitlist before the last read */
    bool found_nothing; /* the last read found no event, and the job may yet have more */
};

static const struct state_type event_poll_type = {sizeof(struct event_poll)};

struct event_page {
    json_t *rows;
    int64_t next;
    bool has_more, job_done;
};

static int64_t seq_of(const json_t *row) {
    return json_integer_value(json_object_get(row, "seq"));
}

static bool is_of_all_jobs(const struct request *request) {
    return !*request->id;
}

static bool read_page(struct request *request, size_t limit, struct event_page *page) {
    struct event_poll *poll = request->state;
    struct job_record record = {0};
    poll->found_nothing = false;
    if (!is_of_all_jobs(request) && !request_read_job(request, &record))
        return false;
    const int64_t after = request->query.after;
    page->rows = json_array();
    page->has_more = is_of_all_jobs(request)
                         ? read_state_events(request->database, after, limit, page->rows)
                         : read_events(request->database, record.number, after, limit, page->rows);
    page->job_done = !is_of_all_jobs(request) && job_state_done(record.status.state);
    job_record_done(&record);

    const json_t *last = json_array_get(page->rows, json_array_size(page->rows) - 1);
    page->next = last ? seq_of(last) : request->query.after;
    poll->found_nothing = !last && !page->job_done;
    return true;
}

static void read_list(struct request *request) {
    struct event_page page;
    if (read_page(request, query_limit(&request->query, EVENTS_DEFAULT, EVENTS_MAX), &page))
        reply_list(&request->reply, page.rows, page.next, page.has_more);
}

/* Compact JSON has no line break, so an event's data is one line. */
static void write_events(FILE *out, void *rows) {
    if (json_array_size(rows) == 0)
        fputs(":\n\n", out); /* a heartbeat */
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        char *data = json_print(row, false);
        fprintf(out, "id: %jd\nevent: %s\ndata: %s\n\n", (intmax_t)seq_of(row),
                json_string_value(json_object_get(row, "type")), data);
        free(data);
    }
}

static void read_piece(struct request *request) {
    struct event_page page;
    if (!read_page(request, EVENTS_PER_PIECE, &page))
        return;
    if (reply_write(&request->reply, EVENT_STREAM, write_events, page.rows))
        request->reply.flow = page.has_more || !page.job_done ? FLOW_CONTINUES : FLOW_ENDS;
    request->query.after = page.next;
    json_decref(page.rows);
}

static void poll_events(struct request *request);

/* NULL for a job that is not in memory. */
static struct waitlist *waitlist_of(const struct request *request, bool *is_done) {
    struct scheduler *scheduler = request->api->daemon->scheduler;
    struct job *job = is_of_all_jobs(request) ? NULL : scheduler_find(scheduler, request->id);
    *is_done = job && job_state_done(job->shown.state);
    return job ? &job->waitlist : is_of_all_jobs(request) ? scheduler_states(scheduler) : NULL;
}

static void wait_if_empty(struct request *request) {
    const struct event_poll *poll = request->state;
    if (!poll->found_nothing)
        return;
    bool is_done;
    struct waitlist *list = waitlist_of(request, &is_done);
    /* A done job may have left memory and been loaded again, which restarts its count of
     * changes. */
    if (list && list->changes == poll->changes && !is_done)
        (void)request_wait(request, list, request->query.wait_seconds, poll_events);
    else if (request_seconds_left(request, request->query.wait_seconds) > 0)
        poll_events(request); /* more was stored during the read */
}

static void poll_events(struct request *request) {
    struct event_poll *poll = request->state;
    const struct waitlist *list = waitlist_of(request, &(bool){0});
    poll->changes = list ? list->changes : 0;
    request_read(request, poll->streams ? read_piece : read_list, list ? wait_if_empty : NULL);
}

/* Makes each piece of a stream after the first. A piece without events is a heartbeat. */
static void continue_stream(struct request *request) {
    request->query.wait_seconds = (double)request->api->client_timeout_seconds / 2;
    poll_events(request);
}

/* A browser reconnects whenever a stream ends, until it is answered with 204. */
static void end_with_204_if_empty(struct request *request) {
    if (request->reply.flow == FLOW_ENDS && *request->reply.body == ':') {
        request->reply.flow = FLOW_WHOLE;
        request->reply.status = MHD_HTTP_NO_CONTENT;
        request->reply.size_bytes = 0;
    }
}

static void begin_stream(struct request *request) {
    const char *last = request_header(request, LAST_EVENT_ID);
    if (last && !parse_whole(last, &request->query.after)) {
        struct error error;
        error_set_key(&error, "", LAST_EVENT_ID, "expected the id of an event");
        reply_refuse_with(&request->reply, REFUSE_BAD_PARAMETER, &error);
    } else if (request_take_slot(request, &request->api->streams, STREAMS_MAX, "streams")) {
        request->next_piece = continue_stream;
        request_read(request, read_piece, end_with_204_if_empty);
    }
}

void events_list(struct request *request) {
    const char *accept = request_header(request, MHD_HTTP_HEADER_ACCEPT);
    struct event_poll *poll = request_new_state(request, &event_poll_type);
    poll->streams = accept && strcasestr(accept, EVENT_STREAM);
    (poll->streams ? begin_stream : poll_events)(request);
}

/* The life of a request: its state, its slots, and parking and resuming it. Every call into
 * libmicrohttpd is made on the loop, and it leaves a suspended connection alone, so a parked
 * request cannot be freed while a pool works on it. */
#include "api/request.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "api/download.h"
#include "base/clock.h"
#include "base/memory.h"
#include "daemon/store/read_trials.h"

enum {
    POLLS_MAX = 512,
    TRIM_FROM_BYTES = 16 << 20,
    /* One in so many connections and descriptors is kept for health checks, control and queries. */
    RESERVED_SHARE = 8,
    STOP_CHECK_MS = 50,
};

static const double hang_up_check_seconds = 1;
/* A request that is answered sooner never gets an interim response. */
static const double probe_after_seconds = 1;

struct request *request_new(struct api *api, struct MHD_Connection *connection) {
    struct request *request = memory_new(1, sizeof *request);
    request->api = api;
    request->connection = connection;
    request->received_at = clock_monotonic();
    uv_timer_init(api->daemon->loop, &request->timer);
    request->timer.data = request;
    return request;
}

void *request_new_state(struct request *request, const struct state_type *type) {
    assert(!request->state_type);
    request->state_type = type;
    request->state = memory_new(1, type->size_bytes);
    return request->state;
}

static void free_state(struct request *request) {
    if (request->state && request->state_type->done)
        request->state_type->done(request->state);
    free(request->state);
    request->state = NULL;
}

static bool has_blocking_state(const struct request *request) {
    return request->state && request->state_type->blocks;
}

bool request_borrow(struct request *request, size_t bytes, const char *what, struct error *error) {
    if (!serving_borrow(request->api->daemon->serving, bytes, what, error))
        return false;
    request->borrowed_bytes += bytes;
    return true;
}

void request_release(struct request *request) {
    if (has_blocking_state(request))
        free_state(request);
    free(request->body);
    /* Parsed JSON is in small pieces, which glibc would keep for good. */
    if (request->borrowed_bytes >= TRIM_FROM_BYTES)
        memory_trim();
    if (request->borrowed_bytes)
        serving_repay(request->api->daemon->serving, request->borrowed_bytes);
    request->body = NULL;
    request->body_bytes = request->body_capacity = request->borrowed_bytes = 0;
}

static bool release_blocks(const struct request *request) {
    return has_blocking_state(request) || request->borrowed_bytes;
}

static void on_closed(uv_handle_t *handle) {
    free(handle->data);
}

static void finish_closing(struct request *request) {
    if (request->slot_count)
        --*request->slot_count;
    if (request->counts_file)
        clients_remove_file(request->api->clients);
    uv_close((uv_handle_t *)&request->timer, on_closed);
}

static void free_resources(struct request *request) {
    request_release(request);
    reply_done(&request->reply);
    download_free(request->download);
}

static void run_closing(uv_work_t *work) {
    free_resources(work->data);
}

static void on_closing_done(uv_work_t *work, int status) {
    (void)status;
    finish_closing(work->data);
}

void request_close(struct request *request) {
    assert(!request->parked);
    query_done(&request->query);
    if (!has_blocking_state(request))
        free_state(request);
    /* Closing the last descriptor of a file without a name frees its blocks, which takes time. */
    if (release_blocks(request) || request->download || reply_is_file(&request->reply)) {
        request->closing.data = request;
        uv_queue_work(request->timer.loop, &request->closing, run_closing, on_closing_done);
    } else {
        free_resources(request);
        finish_closing(request);
    }
}

const char *request_header(const struct request *request, const char *name) {
    return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

/* Whether one more long request would leave the short ones their share of the connections and
 * descriptors. A request with a file holds two descriptors. */
static bool has_room_for_long_request(const struct api *api) {
    size_t files = api->clients->files;
    size_t connections = api->polls + api->streams + api->long_replies + files;
    size_t descriptors = clients_descriptor_limit();
    return connections < CLIENTS_MAX - CLIENTS_MAX / RESERVED_SHARE &&
           connections + files < descriptors - descriptors / RESERVED_SHARE;
}

static bool refuse_long_request(struct request *request) {
    reply_refuse(&request->reply, REFUSE_BUSY,
                 "too many waits, streams, transfers and predictions are under way");
    return false;
}

bool request_take_slot(struct request *request, size_t *taken, size_t most, const char *what) {
    if (request->slot_count)
        return true;
    if (*taken >= most) {
        reply_refuse(&request->reply, REFUSE_BUSY, "there are already %zu %s", *taken, what);
        return false;
    }
    if (!has_room_for_long_request(request->api))
        return refuse_long_request(request);
    request->slot_count = taken;
    ++*taken;
    return true;
}

bool request_count_file(struct request *request) {
    request->counts_file =
        has_room_for_long_request(request->api) && clients_add_file(request->api->clients);
    return request->counts_file || refuse_long_request(request);
}

bool request_count_long_reply(struct request *request) {
    if (request->slot_count || request->counts_file)
        return true;
    if (!has_room_for_long_request(request->api))
        return false;
    request->slot_count = &request->api->long_replies;
    ++*request->slot_count;
    return true;
}

/* libmicrohttpd reads from a resumed connection before it asks for the reply, and drops a client
 * that has finished sending. It asks first only if the connection has a timeout of its own. */
static void reply_before_reading(const struct request *request) {
    MHD_set_connection_option(request->connection, MHD_CONNECTION_OPTION_TIMEOUT,
                              (unsigned)request->api->client_timeout_seconds * 2 + 1);
}

bool request_begin(struct request *request, request_step *step) {
    step(request);
    if (!request->parked)
        return true;
    request->api->parked++;
    if (request->phase == REQUEST_WHOLE)
        reply_before_reading(request);
    MHD_suspend_connection(request->connection);
    return false;
}

void request_park(struct request *request) {
    request->parked = true;
}

void request_continue(struct request *request, request_step *then) {
    uv_timer_stop(&request->timer);
    request->parked = false;
    if (then)
        then(request);
    if (!request->parked && request->reply.status && release_blocks(request))
        request_transfer(request, request_release);
    if (request->parked)
        return;
    assert(request->reply.status || request->download || request->phase != REQUEST_WHOLE);
    request->api->parked--;
    request->api->resumed = true;
    MHD_resume_connection(request->connection);
}

/* The work or the wait for which the request was parked is over. */
static void on_ready(void *context) {
    struct request *request = context;
    request_continue(request, request->then);
}

static void on_stop_check(uv_timer_t *timer) {
    struct request *request = timer->data;
    if (request->is_stoppable && !request->is_stoppable(request))
        return;
    struct client *client = client_of(request->connection);
    if (!request->http_1_0 && clock_monotonic() - request->received_at >= probe_after_seconds &&
        client_finished_sending(client))
        client_probe(client);
    if (request->api->stopping || client_gone(client)) {
        request->control.stop = true;
        uv_timer_stop(timer);
    }
}

void request_watch_client(struct request *request,
                          bool (*is_stoppable)(const struct request *request)) {
    request->is_stoppable = is_stoppable;
    uv_timer_start(&request->timer, on_stop_check, STOP_CHECK_MS, STOP_CHECK_MS);
}

/* Work on a pool */

static void run_work(void *context, size_t thread) {
    (void)thread;
    struct request *request = context;
    if (request->api->daemon->control.stop)
        reply_refuse(&request->reply, REFUSE_UNAVAILABLE, "traind is stopping");
    else if (request->control.stop)
        reply_refuse(&request->reply, REFUSE_UNAVAILABLE, "the client has gone");
    else
        request->work(request);
}

static void run_read_work(void *context, size_t thread) {
    struct request *request = context;
    request->database = request->api->daemon->databases[thread];
    database_run(request->database, "BEGIN", NULL); /* all its queries see one snapshot */
    request->work(request);
    struct error error;
    if (!database_finish(request->database, &error)) {
        reply_error(&request->reply, &error);
        request->then = NULL;
    }
    request->database = NULL;
}

static void offload(struct request *request, struct pool *pool, void (*run)(void *, size_t),
                    request_step *work, request_step *then) {
    request->work = work;
    request->then = then;
    request->task = (struct pool_task){.run = run, .on_done = on_ready, .context = request};
    request->parked = pool_submit(pool, &request->task);
    if (!request->parked)
        reply_refuse(&request->reply, REFUSE_BUSY, "too many requests are under way");
}

void request_work(struct request *request, enum pool_kind pool, request_step *work,
                  request_step *then) {
    offload(request, request->api->daemon->pools[pool], run_work, work, then);
    if (request->parked && pool != POOL_FILES)
        request_watch_client(request, NULL);
}

void request_read(struct request *request, request_step *work, request_step *then) {
    offload(request, request->api->daemon->pools[POOL_READS], run_read_work, work, then);
}

static void run_regardless(void *context, size_t thread) {
    (void)thread;
    struct request *request = context;
    request->work(request);
}

void request_transfer(struct request *request, request_step *work) {
    offload(request, request->api->transfers, run_regardless, work, NULL);
    assert(request->parked);
}

static void check_store(struct request *request) {
    struct error error;
    if (store_check(request->api->daemon->store, &error))
        return;
    reply_error(&request->reply, &error);
    request->then = NULL;
}

void request_check_store(struct request *request, request_step *then) {
    offload(request, request->api->checks, run_regardless, check_store, then);
}

json_t *request_parse_body(struct request *request, enum json_use use) {
    json_error_t syntax;
    json_t *body = json_parse(request->body, request->body_bytes, use, &syntax);
    if (!body)
        reply_bad_json(&request->reply, &syntax);
    return body;
}

bool request_read_served_job(struct request *request, struct job_record *record) {
    struct error error;
    if (!request_read_job(request, record))
        return false;
    if (read_served_job(request->database, record, &error))
        return true;
    reply_lookup_error(&request->reply, &error);
    return false;
}

bool request_read_job(struct request *request, struct job_record *record) {
    struct error error;
    if (read_job_or_fail(request->database, request->id, record, &error))
        return true;
    reply_refuse_with(&request->reply, REFUSE_NOT_FOUND, &error);
    return false;
}

/* Waiting for a job */

/* Without the check for a hang-up, a client that gave up would keep its slot until its time was
 * up. */
double request_seconds_left(const struct request *request, double seconds) {
    double left = request->received_at + seconds - clock_monotonic();
    if (left <= 0 || request->api->stopping)
        return 0;
    return client_finished_sending(client_of(request->connection)) ? 0 : left;
}

static uint64_t delay_ms(double seconds_left) {
    return (uint64_t)ceil(fmin(seconds_left, hang_up_check_seconds) * 1000);
}

static void on_wait_check(uv_timer_t *timer) {
    struct request *request = timer->data;
    double left = request_seconds_left(request, request->wait_seconds);
    if (left > 0) {
        uv_timer_start(timer, on_wait_check, delay_ms(left), 0);
        return;
    }
    waiter_remove(&request->waiter);
    on_ready(request);
}

bool request_wait(struct request *request, struct waitlist *list, double seconds,
                  request_step *then) {
    double left = request_seconds_left(request, seconds);
    if (left <= 0)
        return false;
    /* Only a wait that the client asked for needs a slot, so long polls can never keep a cancel
     * out. */
    if (request->query.wait_seconds > 0 &&
        !request_take_slot(request, &request->api->polls, POLLS_MAX, "requests waiting"))
        return true;
    request->parked = true;
    request->then = then;
    request->wait_seconds = seconds;
    request->waiter = (struct waiter){.on_change = on_ready, .context = request};
    waitlist_add(list, &request->waiter);
    uv_timer_start(&request->timer, on_wait_check, delay_ms(left), 0);
    return true;
}

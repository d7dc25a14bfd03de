/* Receiving a request's body, within its route's limits, and sending its reply. Loop thread. */
#include "api/exchange.h"

#include <stdlib.h>
#include <string.h>

#include "api/download.h"
#include "api/prometheus.h"
#include "api/routes.h"
#include "base/clock.h"
#include "base/memory.h"

enum {
    SMALL_MAX_BYTES = 1 << 20, /* and the block in which an upload is written */
    LARGE_BODIES_MAX = 4,
    /* The client's timeout restarts whenever so much more of a large body or an upload has
     * arrived. */
    PROGRESS_BYTES = 64 << 10,
    /* So much of a refused body is read and dropped. A client that is still sending would otherwise
     * see a broken connection in place of the reason. */
    DISCARD_MAX_BYTES = 64 << 20,
    NESTING_MAX = 64, /* because the code that walks JSON is recursive */
    SHORT_REPLY_BYTES = 4 << 10,
    STREAM_BLOCK_BYTES = 16 << 10,
    REQUEST_LINE_MAX_BYTES = 32 << 10, /* libmicrohttpd's */
};

/* Sending */

/* Sends a streamed reply. libmicrohttpd calls this only when the socket has room, and the next
 * piece is made only when the last is out. So a reader that stalls holds one piece and causes no
 * work. */
static ssize_t on_writable(void *context, uint64_t position, char *out, size_t size) {
    (void)position;
    struct request *request = context;
    struct reply *piece = &request->reply;
    if (request->parked)
        return 0;
    if (request->sent_bytes == piece->size_bytes) {
        request->received_at = clock_monotonic();
        if (piece->flow != FLOW_CONTINUES || request_seconds_left(request, 1) <= 0)
            return MHD_CONTENT_READER_END_OF_STREAM;
        reply_done(piece);
        request->sent_bytes = 0;
        if (!request_begin(request, request->next_piece))
            return 0;
    }
    if (piece->flow == FLOW_WHOLE) /* a refusal, but the status has been sent */
        return MHD_CONTENT_READER_END_WITH_ERROR;
    size = size_min(size, piece->size_bytes - request->sent_bytes);
    memcpy(out, piece->body + request->sent_bytes, size);
    request->sent_bytes += size;
    return (ssize_t)size;
}

static struct MHD_Response *make_response(struct request *request) {
    struct reply *reply = &request->reply;
    if (reply->flow != FLOW_WHOLE)
        return MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK_BYTES, on_writable,
                                                 request, NULL);
    if (reply->body)
        return MHD_create_response_from_buffer(reply->size_bytes, reply->body,
                                               MHD_RESPMEM_MUST_FREE);
    return download_response(request);
}

/* Whether the client may take its time to read the reply. Anybody can get a short or a public
 * reply, with or without a token, and must not be able to hold a connection by never reading it.
 * Other replies are counted, so that connections are left for short requests. */
static bool may_be_read_slowly(struct request *request) {
    return request->route->access != ACCESS_NONE && request->reply.size_bytes > SHORT_REPLY_BYTES &&
           request_count_long_reply(request);
}

static enum MHD_Result send_reply(struct request *request) {
    struct reply *reply = &request->reply;
    if (reply_is_file(reply))
        download_begin(request);
    struct MHD_Response *response = make_response(request);
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, reply->content_type);
    MHD_add_response_header(response, MHD_HTTP_HEADER_CACHE_CONTROL, "no-store");
    MHD_add_response_header(response, MHD_HTTP_HEADER_X_CONTENT_TYPE_OPTIONS, "nosniff");
    if (reply->flow != FLOW_WHOLE) /* or nginx would hold events back until its buffer is full */
        MHD_add_response_header(response, "X-Accel-Buffering", "no");
    if (reply->header_name)
        MHD_add_response_header(response, reply->header_name, reply->header_value);

    unsigned status = reply->status;
    prometheus_count(request, status);
    if (reply->flow == FLOW_WHOLE && reply->body && !may_be_read_slowly(request))
        client_await(client_of(request->connection));
    if (reply->flow == FLOW_WHOLE)
        *reply = (struct reply){0}; /* the response owns the body now */
    enum MHD_Result result = MHD_queue_response(request->connection, status, response);
    MHD_destroy_response(response);
    return result;
}

/* Receiving */

static void refuse_if_too_large(struct request *request, size_t size_bytes) {
    const size_t limits[] = {[BODY_SMALL] = SMALL_MAX_BYTES,
                             [BODY_LARGE] = LARGE_MAX_BYTES,
                             [BODY_UPLOAD] = request->api->daemon->upload_limit_bytes};
    if (request->reply.status)
        return;
    if (size_bytes > limits[request->route->body_kind])
        reply_refuse(&request->reply, REFUSE_TOO_LARGE, "the body is larger than %zu bytes",
                     limits[request->route->body_kind]);
    else if (request->route->body_kind == BODY_LARGE && size_bytes > SMALL_MAX_BYTES)
        (void)request_take_slot(request, &request->api->large_bodies, LARGE_BODIES_MAX,
                                "requests with large bodies");
}

/* Returns whether the request has been refused, here or earlier. */
static bool refuse_if_stopping(struct request *request) {
    if (request->api->stopping && !request->reply.status)
        reply_refuse(&request->reply, REFUSE_UNAVAILABLE, "traind is stopping");
    return request->reply.status;
}

/* The parser's own limit on depth cannot be lowered. Checking the syntax is left to it. */
static bool nests_too_deep(const char *json, size_t size) {
    int depth = 0;
    bool quoted = false;
    for (size_t i = 0; i < size && depth <= NESTING_MAX; i++) {
        if (json[i] == '\\')
            i++;
        else if (json[i] == '"')
            quoted = !quoted;
        else if (!quoted)
            depth += (json[i] == '[' || json[i] == '{') - (json[i] == ']' || json[i] == '}');
    }
    return depth > NESTING_MAX;
}

/* Runs once the headers have been handled. A response at this point closes the connection, so a
 * refusal is sent here only to avoid receiving the body. */
static enum MHD_Result on_opened(struct request *request) {
    request->phase = REQUEST_RECEIVING;
    bool skip = request->declared_bytes > DISCARD_MAX_BYTES ||
                request_header(request, MHD_HTTP_HEADER_EXPECT);
    if (!request->reply.status || !skip)
        return MHD_YES;
    return client_serve(client_of(request->connection)) ? send_reply(request) : MHD_NO;
}

/* libmicrohttpd passes the path as a C string, which a zero byte cuts short. 1.0 refuses one that
 * is not encoded. In 0.9.75 it shows only as a gap between the target and the version after it. */
static bool target_holds_zero(const struct raw_target *target, const char *path,
                              const char *version) {
    uintptr_t gap = (uintptr_t)version - (uintptr_t)target->end;
    return target->encodes_zero ||
           (path == target->start && gap > 1 && gap < REQUEST_LINE_MAX_BYTES && version[-1] != ' ');
}

static enum MHD_Result on_headers(struct request *request, const char *method, const char *path,
                                  const char *version) {
    struct client *client = client_of(request->connection);
    client->expects_response = true;
    request->local = client->local;
    request->http_1_0 = strcmp(version, MHD_HTTP_VERSION_1_0) == 0;
    request->head = strcmp(method, MHD_HTTP_METHOD_HEAD) == 0;
    route_request(request, method, path, target_holds_zero(&client->target, path, version));
    const char *length = request_header(request, MHD_HTTP_HEADER_CONTENT_LENGTH);
    request->declared_bytes = length ? strtoull(length, NULL, 10) : 0;
    refuse_if_too_large(request, request->declared_bytes);
    if (request->route->body_kind == BODY_UPLOAD && !refuse_if_stopping(request) &&
        !request_begin(request, uploads_begin))
        return MHD_YES;
    return on_opened(request);
}

static void restart_timeout(struct client *client) {
    (void)client_serve(client);
    client_await(client);
    client->expects_response = true;
}

static bool append_body(struct request *request, const char *data, size_t size) {
    if (request->body_bytes + size > request->body_capacity) {
        request->body_capacity = size_max(request->body_bytes + size, 2 * request->body_capacity);
        char *body = realloc(request->body, request->body_capacity);
        if (!body)
            return false;
        request->body = body;
    }
    memcpy(request->body + request->body_bytes, data, size);
    request->body_bytes += size;
    request->received_bytes += size;
    if (request->route->body_kind != BODY_SMALL && request->received_bytes % PROGRESS_BYTES < size)
        restart_timeout(client_of(request->connection));
    return true;
}

/* Takes a piece of the body, and leaves in `*size` what it has no room for. libmicrohttpd offers
 * that again after the resume. Some must be left when the connection is suspended, or else version
 * 0.9.75 goes on to the next chunk. */
static enum MHD_Result on_body(struct request *request, const char *data, size_t *size) {
    struct client *client = client_of(request->connection);
    if (client->state == CLIENT_SERVED) /* the wait for the disk is over */
        restart_timeout(client);
    refuse_if_too_large(request, request->received_bytes + *size);
    if (!refuse_if_stopping(request)) {
        size_t room = request->route->body_kind == BODY_UPLOAD
                          ? SMALL_MAX_BYTES - request->body_bytes
                          : *size;
        size_t taken = size_min(*size, room);
        if (!append_body(request, data, taken))
            return MHD_NO;
        *size -= taken;
        if (*size > 0 && !client_serve(client))
            return MHD_NO;
        if (*size == 0 || !request_begin(request, uploads_drain))
            return MHD_YES;
        restart_timeout(client);
    }
    request->discarded_bytes += *size;
    *size = 0;
    return request->discarded_bytes <= DISCARD_MAX_BYTES ? MHD_YES : MHD_NO;
}

static enum MHD_Result on_whole_request(struct request *request) {
    request->phase = REQUEST_WHOLE;
    if (!client_serve(client_of(request->connection)))
        return MHD_NO;
    if (refuse_if_stopping(request))
        return send_reply(request);
    if (request->route->body_kind == BODY_SMALL &&
        nests_too_deep(request->body, request->body_bytes))
        reply_refuse(&request->reply, REFUSE_BAD_JSON, "the body nests past a depth of %d",
                     NESTING_MAX);
    else if (!request_begin(request, route_start))
        return MHD_YES;
    return send_reply(request);
}

void *exchange_on_target(void *api, const char *target, struct MHD_Connection *connection) {
    (void)api;
    if (target) /* 0.9.75 passes NULL for a request line without one */
        client_of(connection)->target =
            (struct raw_target){target, target + strlen(target), strstr(target, "%00") != NULL};
    return NULL;
}

enum MHD_Result exchange_on_request(void *api, struct MHD_Connection *connection, const char *path,
                                    const char *method, const char *version, const char *data,
                                    size_t *size, void **state) {
    struct request *request = *state;
    if (!request) {
        *state = request_new(api, connection);
        return on_headers(*state, method, path, version);
    }
    if (request->phase == REQUEST_OPENING) /* it was suspended in the first call */
        return on_opened(request);
    return *size > 0 ? on_body(request, data, size) : on_whole_request(request);
}

void exchange_on_end(void *api, struct MHD_Connection *connection, void **state,
                     enum MHD_RequestTerminationCode why) {
    (void)api, (void)why;
    if (*state)
        request_close(*state);
    *state = NULL;
    client_await(client_of(connection));
}

/* libmicrohttpd, driven by libuv: it has no thread, and runs when its epoll descriptor is readable
 * or its own deadline has come. This file also takes in a request's body and sends its reply. */
#include "api/server.h"

#include <assert.h>
#include <errno.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "api/routes.h"
#include "base/memory.h"
#include "base/text.h"

enum {
    BODY_MAX_BYTES = 1 << 20,
    /* So much of a refused body is read and dropped. A client that is still sending would otherwise
     * see a broken connection in place of the reason. */
    DISCARD_MAX_BYTES = 64 << 20,
    CONNECTIONS_MAX = 800, /* leaves descriptors for jobs under the usual limit of 1024 */
    IDLE_TIMEOUT_SECONDS = 60,
    /* At its limit on connections, libmicrohttpd 0.9.75 can fail to ask for the run that would make
     * it accept again. */
    RUN_EVERY_MS = 1000,
};

struct server {
    struct api api;
    struct MHD_Daemon *http;
    uv_poll_t poll;
    uv_prepare_t prepare;
    uv_timer_t timer;
    int open_handles;
    char url[128];
};

/* Requests */

static enum MHD_Result send_reply(struct request *request) {
    struct reply *reply = &request->reply;
    struct MHD_Response *response =
        reply->body
            ? MHD_create_response_from_buffer(reply->size_bytes, reply->body, MHD_RESPMEM_MUST_FREE)
            : MHD_create_response_from_fd64(reply->size_bytes, reply->fd);
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, reply->content_type);
    MHD_add_response_header(response, MHD_HTTP_HEADER_CACHE_CONTROL, "no-store");
    MHD_add_response_header(response, MHD_HTTP_HEADER_X_CONTENT_TYPE_OPTIONS, "nosniff");
    if (reply->header_name)
        MHD_add_response_header(response, reply->header_name, reply->header_value);

    unsigned status = reply->status;
    *reply = (struct reply){0}; /* the response owns the body now */
    enum MHD_Result result = MHD_queue_response(request->connection, status, response);
    MHD_destroy_response(response);
    return result;
}

static void refuse_if_too_large(struct request *request, size_t size_bytes) {
    if (size_bytes > BODY_MAX_BYTES && !request->reply.status)
        reply_refuse(&request->reply, REFUSE_TOO_LARGE, "the body is larger than %d bytes",
                     BODY_MAX_BYTES);
}

static const char *header(const struct request *request, const char *name) {
    return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

static enum MHD_Result on_headers(struct request *request, const char *method, const char *path) {
    route_request(request, method, path);
    const char *length = header(request, MHD_HTTP_HEADER_CONTENT_LENGTH);
    size_t size_bytes = length ? strtoull(length, NULL, 10) : 0;
    refuse_if_too_large(request, size_bytes);

    /* An answer at this point closes the connection, so it is only for skipping a body. */
    bool skip = size_bytes > DISCARD_MAX_BYTES || header(request, MHD_HTTP_HEADER_EXPECT);
    return request->reply.status && skip ? send_reply(request) : MHD_YES;
}

static enum MHD_Result on_body(struct request *request, const char *data, size_t size) {
    size_t offset = request->body_bytes;
    request->body_bytes += size;
    refuse_if_too_large(request, request->body_bytes);
    if (request->reply.status)
        return request->body_bytes <= DISCARD_MAX_BYTES ? MHD_YES : MHD_NO;
    char *body = realloc(request->body, request->body_bytes);
    if (!body)
        return MHD_NO;
    memcpy(body + offset, data, size);
    request->body = body;
    return MHD_YES;
}

/* Called after the headers, for each piece of the body, after the body, and after a resume. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *data, size_t *size, void **state) {
    (void)version;
    struct server *server = context;
    struct request *request = *state;
    if (!request) {
        *state = request_new(&server->api, connection);
        return on_headers(*state, method, path);
    }
    if (*size > 0) {
        size_t piece = *size;
        *size = 0;
        return on_body(request, data, piece);
    }
    if (!request->reply.status && server->api.stopping)
        reply_refuse(&request->reply, REFUSE_UNAVAILABLE, "traind is stopping");
    return request->reply.status || request_begin(request) ? send_reply(request) : MHD_YES;
}

static void on_request_over(void *context, struct MHD_Connection *connection, void **state,
                            enum MHD_RequestTerminationCode why) {
    (void)context, (void)connection, (void)why;
    if (*state)
        request_close(*state);
    *state = NULL;
}

/* Driving */

static void run(struct server *server) {
    server->api.resumed = false;
    MHD_run(server->http);
}

static void on_readable(uv_poll_t *handle, int status, int events) {
    (void)status, (void)events;
    run(handle->data);
}

static void on_timer(uv_timer_t *handle) {
    run(handle->data);
}

/* Sockets that are known to be ready show only as a timeout of 0. The timer is set here, just
 * before the loop sleeps, because in libuv 1.44 one set to 0 from its own callback starves all I/O.
 */
static void on_prepare(uv_prepare_t *handle) {
    struct server *server = handle->data;
    MHD_UNSIGNED_LONG_LONG timeout_ms = RUN_EVERY_MS;
    (void)MHD_get_timeout(server->http, &timeout_ms);
    timeout_ms = server->api.resumed ? 0 : size_min(timeout_ms, RUN_EVERY_MS);
    if (!uv_is_active((uv_handle_t *)&server->timer) ||
        timeout_ms < uv_timer_get_due_in(&server->timer))
        uv_timer_start(&server->timer, on_timer, timeout_ms, 0);
}

/* Listening */

/* Returns a listening socket, or minus an errno. */
static int listen_at(const struct addrinfo *address) {
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return -errno;
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0)
        return fd;
    int errnum = errno;
    close(fd);
    return -errnum;
}

static bool open_listener(const struct config *config, int *fd, struct error *error) {
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *addresses;
    int status = getaddrinfo(config->host, config->port, &hints, &addresses);
    if (status != 0)
        return fail(error, ERROR_IO, "cannot listen on %s: %s", config->host, gai_strerror(status));
    *fd = listen_at(addresses);
    for (const struct addrinfo *next = addresses->ai_next; next && *fd < 0; next = next->ai_next)
        *fd = listen_at(next);
    freeaddrinfo(addresses);
    return *fd >= 0 ||
           fail_errno(error, -*fd, "cannot listen on %s, port %s", config->host, config->port);
}

/* A listener on every address is reached through loopback. */
static bool find_url(int fd, char *url, size_t size, struct error *error) {
    struct sockaddr_storage address = {0};
    socklen_t length = sizeof address;
    char host[NI_MAXHOST], port[NI_MAXSERV];
    if (getsockname(fd, (struct sockaddr *)&address, &length) != 0 ||
        getnameinfo((struct sockaddr *)&address, length, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return fail(error, ERROR_IO, "cannot tell the listening address");
    if (address.ss_family == AF_INET6)
        text_format(url, size, "http://[%s]:%s", strcmp(host, "::") == 0 ? "::1" : host, port);
    else
        text_format(url, size, "http://%s:%s", strcmp(host, "0.0.0.0") == 0 ? "127.0.0.1" : host,
                    port);
    return true;
}

static bool start_http(struct server *server, const struct config *config, struct error *error) {
    int fd;
    if (!open_listener(config, &fd, error))
        return false;
    if (!find_url(fd, server->url, sizeof server->url, error)) {
        close(fd);
        return false;
    }
    struct MHD_OptionItem options[] = {
        {MHD_OPTION_LISTEN_SOCKET, fd, NULL},
        {MHD_OPTION_CONNECTION_LIMIT, CONNECTIONS_MAX, NULL},
        {MHD_OPTION_CONNECTION_TIMEOUT, IDLE_TIMEOUT_SECONDS, NULL},
        {MHD_OPTION_SIGPIPE_HANDLED_BY_APP, 1, NULL}, /* which lets it use sendfile */
        {MHD_OPTION_END, 0, NULL},
    };
    server->http =
        MHD_start_daemon(MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL, on_request,
                         server, MHD_OPTION_NOTIFY_COMPLETED, on_request_over, NULL,
                         MHD_OPTION_ARRAY, options, MHD_OPTION_END);
    return server->http || fail(error, ERROR_IO, "cannot start the HTTP server");
}

struct server *server_open(struct daemon *daemon, const struct config *config,
                           struct error *error) {
    struct server *server = memory_new(1, sizeof *server);
    server->api.daemon = daemon;
    if (!start_http(server, config, error)) {
        free(server);
        return NULL;
    }
    uv_poll_init(daemon->loop, &server->poll,
                 MHD_get_daemon_info(server->http, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd);
    uv_prepare_init(daemon->loop, &server->prepare);
    uv_timer_init(daemon->loop, &server->timer);
    server->open_handles = 3;
    server->poll.data = server->prepare.data = server->timer.data = server;
    uv_poll_start(&server->poll, UV_READABLE, on_readable);
    uv_prepare_start(&server->prepare, on_prepare);
    return server;
}

const char *server_url(const struct server *server) {
    return server->url;
}

void server_stop(struct server *server) {
    server->api.stopping = true;
}

bool server_busy(const struct server *server) {
    return server->api.parked > 0;
}

static void on_closed(uv_handle_t *handle) {
    struct server *server = handle->data;
    if (--server->open_handles == 0)
        free(server);
}

void server_close(struct server *server) {
    enum {
        LAST_RUNS = 4 /* to resume a connection, call its handler, and send headers and body */
    };
    if (!server)
        return;
    assert(!server_busy(server));
    server_stop(server);
    for (int i = 0; i < LAST_RUNS; i++)
        MHD_run(server->http);
    uv_close((uv_handle_t *)&server->poll, on_closed);
    uv_close((uv_handle_t *)&server->prepare, on_closed);
    uv_close((uv_handle_t *)&server->timer, on_closed);
    MHD_stop_daemon(server->http);
}

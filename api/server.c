/* libmicrohttpd, driven by libuv. It has no thread of its own, and runs when its epoll descriptor
 * is readable or its timeout has expired. Connections are accepted here and handed to it, so that
 * there can be several listeners. One instance of it speaks either TLS or plain HTTP, so there may
 * be two. */
#include "api/server.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "api/clients.h"
#include "api/exchange.h"
#include "api/listeners.h"
#include "api/request.h"
#include "base/memory.h"

enum {
    ACCEPTS_AT_ONCE = 16,
    ACCEPT_RETRY_MS = 100,
    CONNECTIONS_MAX = 2 * CLIENTS_MAX, /* libmicrohttpd's limit; ours comes first */
    TRANSFER_THREADS = 4,
};

#define TLS_PRIORITIES "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"

enum protocol {
    PLAIN,
    SECURE,
    PROTOCOL_COUNT,
};

struct server {
    struct api api;
    struct listeners listeners;
    struct clients clients;
    struct certificate *certificate;         /* for new connections, or NULL without TLS */
    struct MHD_Daemon *http[PROTOCOL_COUNT]; /* or NULL */

    uv_poll_t http_polls[PROTOCOL_COUNT], listener_polls[LISTENERS_MAX];
    uv_prepare_t prepare;
    uv_timer_t http_timer, accept_timer, client_timer;
};

/* Driving */

static void run(struct server *server) {
    server->api.resumed = false;
    for (size_t i = 0; i < PROTOCOL_COUNT; i++)
        if (server->http[i])
            MHD_run(server->http[i]);
}

static void on_readable(uv_poll_t *handle, int status, int events) {
    (void)status, (void)events;
    run(handle->data);
}

static void on_http_timer(uv_timer_t *handle) {
    run(handle->data);
}

/* libmicrohttpd reports sockets that it knows to be ready only as a timeout of 0. The timer is set
 * here, just before the loop sleeps, because in libuv 1.44 one set to 0 from its own callback
 * starves all I/O. */
static void on_prepare(uv_prepare_t *handle) {
    struct server *server = handle->data;
    uint64_t due_ms = server->api.resumed ? 0 : UINT64_MAX;
    for (size_t i = 0; i < PROTOCOL_COUNT; i++) {
        MHD_UNSIGNED_LONG_LONG timeout_ms;
        if (server->http[i] && MHD_get_timeout(server->http[i], &timeout_ms) == MHD_YES)
            due_ms = size_min(due_ms, timeout_ms);
    }
    if (due_ms != UINT64_MAX && (!uv_is_active((uv_handle_t *)&server->http_timer) ||
                                 due_ms < uv_timer_get_due_in(&server->http_timer)))
        uv_timer_start(&server->http_timer, on_http_timer, due_ms, 0);
}

/* Accepting */

static enum protocol protocol_of(const struct server *server, bool local) {
    return server->certificate && !local ? SECURE : PLAIN;
}

static bool is_unix_socket(int fd) {
    int family = AF_UNSPEC;
    (void)getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof family});
    return family == AF_UNIX;
}

/* libmicrohttpd 0.9.75 announces a connection inside MHD_add_connection, and 1.0 in the next
 * MHD_run, so this goes by nothing but the connection itself. */
static void on_connection(void *context, struct MHD_Connection *connection, void **client,
                          enum MHD_ConnectionNotificationCode what) {
    struct server *server = context;
    if (what == MHD_CONNECTION_NOTIFY_CLOSED) {
        client_free(*client);
        return;
    }
    int fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    bool local = is_unix_socket(fd);
    gnutls_session_t session = NULL;
    struct certificate *certificate = NULL;
    if (protocol_of(server, local) == SECURE) {
        session =
            MHD_get_connection_info(connection, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session;
        certificate = certificate_present(server->certificate, session);
    }
    *client = client_new(&server->clients, fd, local, session, certificate);
}

static void add_connection(struct server *server, const struct listener *listener, int fd) {
    enum protocol protocol = protocol_of(server, listener->local);
    if (!clients_make_room(&server->clients, fd, protocol == SECURE)) {
        close(fd);
        return;
    }
    /* Nothing depends on the peer's address. A failure closes `fd`. */
    const struct sockaddr_storage no_address = {.ss_family = AF_UNSPEC};
    (void)MHD_add_connection(server->http[protocol], fd, (const struct sockaddr *)&no_address,
                             sizeof no_address);
    run(server); /* so that it is counted before the next one is accepted */
}

static void start_accepting(uv_timer_t *timer);

static void on_acceptable(uv_poll_t *handle, int status, int events) {
    (void)status, (void)events;
    struct server *server = handle->data;
    const struct listener *listener = &server->listeners.items[handle - server->listener_polls];
    for (int i = 0; i < ACCEPTS_AT_ONCE; i++) {
        int fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (fd >= 0) {
            add_connection(server, listener, fd);
        } else if (errno == EAGAIN) {
            break;
        } else if (errno != ECONNABORTED) {
            /* Out of descriptors, most likely. The listener stays readable, and would spin. */
            uv_poll_stop(handle);
            uv_timer_start(&server->accept_timer, start_accepting, ACCEPT_RETRY_MS, 0);
            break;
        }
    }
}

static void start_accepting(uv_timer_t *timer) {
    struct server *server = timer->data;
    for (size_t i = 0; i < server->listeners.count; i++)
        uv_poll_start(&server->listener_polls[i], UV_READABLE, on_acceptable);
}

/* Opening and closing */

/* libmicrohttpd 0.9.75 cannot replace its certificate, so each connection is given its own. It
 * will not start without a certificate or a way to get one, though. */
static int offer_no_certificate(void) {
    return GNUTLS_E_INSUFFICIENT_CREDENTIALS;
}

static bool start_http(struct server *server, enum protocol protocol, struct error *error) {
    struct MHD_OptionItem tls_options[] = {
        {MHD_OPTION_HTTPS_CERT_CALLBACK, 0, (void *)offer_no_certificate},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, TLS_PRIORITIES},
        {MHD_OPTION_END, 0, NULL},
    };
    struct MHD_OptionItem options[] = {
        {MHD_OPTION_NOTIFY_CONNECTION, (intptr_t)on_connection, server},
        {MHD_OPTION_URI_LOG_CALLBACK, (intptr_t)exchange_on_target, &server->api},
        {MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)exchange_on_end, &server->api},
        {MHD_OPTION_CONNECTION_LIMIT, CONNECTIONS_MAX, NULL},
        /* For a client that has stopped reading. */
        {MHD_OPTION_CONNECTION_TIMEOUT, (intptr_t)server->api.client_timeout_seconds * 2, NULL},
        /* Or 1.0 would refuse what 0.9.75 takes: no Host, a space or a bare % in the URL. */
        {MHD_OPTION_STRICT_FOR_CLIENT, -1, NULL},
        {MHD_OPTION_SIGPIPE_HANDLED_BY_APP, 1, NULL},
        {protocol == SECURE ? MHD_OPTION_ARRAY : MHD_OPTION_END, 0, tls_options},
        {MHD_OPTION_END, 0, NULL},
    };
    unsigned flags = MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME |
                     (protocol == SECURE ? MHD_USE_TLS : 0);
    server->http[protocol] =
        MHD_start_daemon(flags, 0, NULL, NULL, exchange_on_request, &server->api, MHD_OPTION_ARRAY,
                         options, MHD_OPTION_END);
    return server->http[protocol] || fail(error, ERROR_IO, "cannot start the HTTP server");
}

static bool open_pools(struct api *api, struct error *error) {
    uv_loop_t *loop = api->daemon->loop;
    size_t capacity = (size_t)PROTOCOL_COUNT * CONNECTIONS_MAX;
    api->transfers = pool_open(loop, "traind-send", TRANSFER_THREADS, capacity, error);
    if (api->transfers)
        api->checks = pool_open(loop, "traind-health", 1, capacity, error);
    return api->checks != NULL;
}

static bool open_parts(struct server *server, const struct config *config, struct error *error) {
    if (!open_pools(&server->api, error))
        return false;
    if (config->tls_cert) {
        server->certificate = certificate_open(config->tls_cert, config->tls_key, error);
        if (!server->certificate || !start_http(server, SECURE, error))
            return false;
    }
    return start_http(server, PLAIN, error) && listeners_open(&server->listeners, config, error);
}

static void close_parts(struct server *server) {
    for (size_t i = 0; i < PROTOCOL_COUNT; i++)
        if (server->http[i])
            MHD_stop_daemon(server->http[i]);
    listeners_close(&server->listeners);
    certificate_close(server->certificate);
    pool_close(server->api.transfers);
    pool_close(server->api.checks);
    json_decref(server->api.response_counts);
}

static void start_handles(struct server *server, uv_loop_t *loop) {
    for (size_t i = 0; i < PROTOCOL_COUNT && server->http[i]; i++) {
        uv_poll_init(loop, &server->http_polls[i],
                     MHD_get_daemon_info(server->http[i], MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd);
        server->http_polls[i].data = server;
        uv_poll_start(&server->http_polls[i], UV_READABLE, on_readable);
    }
    for (size_t i = 0; i < server->listeners.count; i++) {
        uv_poll_init(loop, &server->listener_polls[i], server->listeners.items[i].fd);
        server->listener_polls[i].data = server;
    }
    uv_prepare_init(loop, &server->prepare);
    uv_timer_init(loop, &server->http_timer);
    uv_timer_init(loop, &server->accept_timer);
    uv_timer_init(loop, &server->client_timer);
    server->prepare.data = server->http_timer.data = server->accept_timer.data = server;
    clients_init(&server->clients, &server->client_timer,
                 server->api.client_timeout_seconds * 1000);
    uv_prepare_start(&server->prepare, on_prepare);
    start_accepting(&server->accept_timer);
}

struct server *server_open(struct daemon *daemon, const struct config *config,
                           struct error *error) {
    struct server *server = memory_new(1, sizeof *server);
    server->api = (struct api){.daemon = daemon,
                               .clients = &server->clients,
                               .no_auth = config->no_auth,
                               .client_timeout_seconds = config->client_timeout_seconds,
                               .response_counts = json_object()};
    if (!open_parts(server, config, error)) {
        close_parts(server);
        free(server);
        return NULL;
    }
    start_handles(server, daemon->loop);
    return server;
}

const char *server_url(const struct server *server) {
    return server->listeners.url;
}

void server_set_certificate(struct server *server, struct certificate *certificate) {
    assert(server->certificate && certificate);
    certificate_close(server->certificate);
    server->certificate = certificate;
}

void server_stop(struct server *server) {
    server->api.stopping = true;
}

bool server_busy(const struct server *server) {
    return server->api.parked > 0;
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
        run(server);
    for (size_t i = 0; i < PROTOCOL_COUNT && server->http[i]; i++)
        uv_close((uv_handle_t *)&server->http_polls[i], NULL);
    for (size_t i = 0; i < server->listeners.count; i++)
        uv_close((uv_handle_t *)&server->listener_polls[i], NULL);
    close_parts(server);
    uv_close((uv_handle_t *)&server->prepare, NULL);
    uv_close((uv_handle_t *)&server->http_timer, NULL);
    uv_close((uv_handle_t *)&server->accept_timer, NULL);
    uv_close((uv_handle_t *)&server->client_timer, NULL);
}

void server_free(struct server *server) {
    free(server);
}

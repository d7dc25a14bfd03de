/* The timeout and the limit on connections are kept here, because libmicrohttpd's own timeout
 * restarts with every byte, and at its own limit it stops accepting, health checks included. A
 * client is disconnected by shutting its socket down, which libmicrohttpd takes for a hang-up. */
#include "api/clients.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "api/reply.h"
#include "base/memory.h"
#include "base/text.h"

enum {
    RESERVED_DESCRIPTORS = 256
};

/* Writes the response by hand, for a connection on which libmicrohttpd cannot be made to send
 * one. */
static void send_refusal(int fd, enum refusal refusal) {
    struct reply reply = {0};
    reply_refuse(&reply, refusal, "%s",
                 refusal == REFUSE_TOO_SLOW ? "the request did not arrive in time"
                                            : "there are too many connections");
    char text[512];
    text_format(text, sizeof text,
                "HTTP/1.1 %u %s\r\nConnection: close\r\nContent-Type: %s\r\n"
                "Content-Length: %d\r\n\r\n%.*s",
                reply.status, MHD_get_reason_phrase_for(reply.status), reply.content_type,
                (int)reply.size_bytes, (int)reply.size_bytes, reply.body);
    (void)send(fd, text, strlen(text), MSG_DONTWAIT | MSG_NOSIGNAL);
    reply_done(&reply);
}

static void stop_counting(struct client *client) {
    if (client->state == CLIENT_AWAITED)
        TAILQ_REMOVE(&client->clients->awaited, client, link);
    if (client->state != CLIENT_DISCONNECTED)
        client->clients->count--;
    client->state = CLIENT_DISCONNECTED;
}

static void disconnect(struct client *client, enum refusal refusal) {
    if (client->expects_response && !client->certificate)
        send_refusal(client->fd, refusal);
    (void)shutdown(client->fd, SHUT_RDWR);
    stop_counting(client);
}

static void on_deadline(uv_timer_t *timer) {
    struct clients *clients = timer->data;
    uint64_t now_ms = uv_now(timer->loop);
    struct client *client;
    while ((client = TAILQ_FIRST(&clients->awaited)) && client->deadline_ms <= now_ms)
        disconnect(client, REFUSE_TOO_SLOW);
    if (client)
        uv_timer_start(timer, on_deadline, client->deadline_ms - now_ms, 0);
}

void clients_init(struct clients *clients, uv_timer_t *timer, uint64_t timeout_ms) {
    *clients = (struct clients){.timeout_ms = timeout_ms, .timer = timer};
    TAILQ_INIT(&clients->awaited);
    timer->data = clients;
}

/* The limit is read each time, because prlimit can change it. */
size_t clients_descriptor_limit(void) {
    struct rlimit limit = {0};
    (void)getrlimit(RLIMIT_NOFILE, &limit);
    return limit.rlim_cur - size_min(RESERVED_DESCRIPTORS, limit.rlim_cur / 2);
}

/* Disconnects awaited clients until one more descriptor fits and fewer than `most` are left. */
static bool make_room(struct clients *clients, size_t most) {
    size_t limit = clients_descriptor_limit();
    while (clients->count >= most || clients->count + clients->files >= limit) {
        if (TAILQ_EMPTY(&clients->awaited))
            return false;
        disconnect(TAILQ_FIRST(&clients->awaited), REFUSE_UNAVAILABLE);
    }
    return true;
}

bool clients_add_file(struct clients *clients) {
    if (!make_room(clients, SIZE_MAX))
        return false;
    clients->files++;
    return true;
}

void clients_remove_file(struct clients *clients) {
    clients->files--;
}

bool clients_make_room(struct clients *clients, int fd, bool secure) {
    if (make_room(clients, CLIENTS_MAX))
        return true;
    if (!secure)
        send_refusal(fd, REFUSE_UNAVAILABLE);
    return false;
}

struct client *client_new(struct clients *clients, int fd, bool local, gnutls_session_t session,
                          struct certificate *certificate) {
    struct client *client = memory_new(1, sizeof *client);
    *client = (struct client){.clients = clients,
                              .fd = fd,
                              .local = local,
                              .session = session,
                              .certificate = certificate,
                              .state = CLIENT_SERVED};
    clients->count++;
    client_await(client);
    client->expects_response = true;
    return client;
}

void client_free(struct client *client) {
    stop_counting(client);
    certificate_close(client->certificate);
    free(client);
}

struct client *client_of(struct MHD_Connection *connection) {
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

bool client_serve(struct client *client) {
    if (client->state == CLIENT_AWAITED) {
        TAILQ_REMOVE(&client->clients->awaited, client, link);
        client->state = CLIENT_SERVED;
    }
    return client->state == CLIENT_SERVED;
}

void client_await(struct client *client) {
    if (client->state != CLIENT_SERVED)
        return;
    struct clients *clients = client->clients;
    client->state = CLIENT_AWAITED;
    client->expects_response = false;
    client->deadline_ms = uv_now(clients->timer->loop) + clients->timeout_ms;
    TAILQ_INSERT_TAIL(&clients->awaited, client, link);
    if (!uv_is_active((uv_handle_t *)clients->timer))
        uv_timer_start(clients->timer, on_deadline, clients->timeout_ms, 0);
}

/* Hanging up */

bool client_finished_sending(const struct client *client) {
    return poll(&(struct pollfd){.fd = client->fd, .events = POLLRDHUP}, 1, 0) > 0;
}

/* POLLHUP and POLLERR are reported without being asked for. */
bool client_gone(const struct client *client) {
    return poll(&(struct pollfd){.fd = client->fd}, 1, 0) > 0;
}

void client_probe(struct client *client) {
    static const char interim[] = "HTTP/1.1 100 Continue\r\n\r\n";
    /* A socket that is writable takes so few bytes whole. */
    if (client->local || client->probed ||
        poll(&(struct pollfd){.fd = client->fd, .events = POLLOUT}, 1, 0) <= 0)
        return;
    client->probed = true;
    if (client->session)
        (void)gnutls_record_send(client->session, interim, sizeof interim - 1);
    else
        (void)send(client->fd, interim, sizeof interim - 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* The open connections, and what keeps slow or idle ones from crowding out the rest. Loop thread.
 */
#pragma once

#include <sys/queue.h>
#include <uv.h>

#include "api/certificate.h"

enum {
    CLIENTS_MAX = 800 /* leaves descriptors for jobs under the usual limit of 1024 */
};

struct client {
    struct clients *clients;
    int fd;                          /* borrowed */
    bool local;                      /* on a Unix socket */
    struct certificate *certificate; /* or NULL without TLS */
    bool owed_answer;                /* it is new, or has begun another request */
    enum {
        CLIENT_AWAITED, /* it has yet to send a whole request */
        CLIENT_SERVED,
        CLIENT_DISMISSED,
    } state;
    uint64_t deadline_ms;
    TAILQ_ENTRY(client) link;
};

struct clients {
    TAILQ_HEAD(, client) awaited; /* by deadline */
    size_t count;                 /* without the dismissed */
    uint64_t timeout_ms;
    uv_timer_t *timer;
};

/* Uses `timer` until the last client is freed. */
void clients_init(struct clients *clients, uv_timer_t *timer, uint64_t timeout_ms);

/* Finds room for the connection `fd`, if need be by dismissing the client that has been awaited
 * longest. Where there is none it returns false, having said so unless the connection is `secure`.
 */
bool clients_make_room(struct clients *clients, int fd, bool secure);

/* Takes `certificate`. The client is awaited. */
struct client *client_new(struct clients *clients, int fd, bool local,
                          struct certificate *certificate);
void client_free(struct client *client);

/* Its request is all there. Returns false if that is too late. */
bool client_serve(struct client *client);
/* It has its answer, and its time for the next request starts, unless it has started already. */
void client_await(struct client *client);

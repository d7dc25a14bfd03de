/* The open connections, with the timeouts and limits that keep slow or idle clients from shutting
 * the others out. Loop thread. */
#pragma once

#include <microhttpd.h>
#include <sys/queue.h>
#include <uv.h>

#include "api/certificate.h"

enum {
    CLIENTS_MAX = 800
};

/* A request's path and query as they were sent, before libmicrohttpd decodes them in place. */
struct raw_target {
    const char *start, *end;
    bool encodes_zero;
};

struct client {
    struct clients *clients;
    int fd;                          /* borrowed */
    bool local;                      /* on a Unix socket */
    gnutls_session_t session;        /* borrowed, or NULL without TLS */
    struct certificate *certificate; /* likewise NULL */
    bool probed;
    struct raw_target target; /* of the request that is arriving */
    bool expects_response;    /* it is new, or has begun another request */
    enum {
        CLIENT_AWAITED, /* its timeout runs: it has yet to send a whole request */
        CLIENT_SERVED,
        CLIENT_DISCONNECTED,
    } state;
    uint64_t deadline_ms;
    TAILQ_ENTRY(client) link;
};

struct clients {
    TAILQ_HEAD(, client) awaited; /* by deadline */
    size_t count;                 /* without those that were disconnected */
    size_t files;                 /* that requests hold open, beside their connections */
    uint64_t timeout_ms;
    uv_timer_t *timer;
};

/* Uses `timer` until the last client is freed. */
void clients_init(struct clients *clients, uv_timer_t *timer, uint64_t timeout_ms);

/* How many descriptors connections and their files may take together. The rest of the process's
 * limit is for jobs and the store. */
size_t clients_descriptor_limit(void);

/* Counts a file that a request is about to open, and disconnects an awaited client if that makes
 * room for it. Returns false if there is no room. */
bool clients_add_file(struct clients *clients);
void clients_remove_file(struct clients *clients);

/* Makes room for the connection `fd`, if need be by disconnecting the client that has been awaited
 * longest. If there is no room it returns false, and sends a refusal unless the connection is
 * `secure`. */
bool clients_make_room(struct clients *clients, int fd, bool secure);

/* Takes `certificate`. The new client is awaited. */
struct client *client_new(struct clients *clients, int fd, bool local, gnutls_session_t session,
                          struct certificate *certificate);
void client_free(struct client *client);

struct client *client_of(struct MHD_Connection *connection);

/* Stops the client's timeout, because it is the server's turn. Returns false if the client has
 * already been disconnected. */
bool client_serve(struct client *client);
/* Starts the client's timeout, as for its next request, unless that is running already. */
void client_await(struct client *client);

/* libmicrohttpd does not watch a suspended connection, so these look at its socket. */

/* Whether the client will send no more. It may have gone, or may still wait for its response, as nc
 * does. */
bool client_finished_sending(const struct client *client);
/* Whether it is certain that no response can reach the client. */
bool client_gone(const struct client *client);
/* TCP does not show whether such a client has gone until it is sent something. This sends an
 * interim response, once, and a client that has gone resets the connection. Only for a request in
 * HTTP/1.1 whose response has not begun. */
void client_probe(struct client *client);

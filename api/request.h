/* A request on its way to an answer.
 *
 * A route's handler is a chain of steps on the loop. A step either fills in the reply, or parks the
 * request and names the step that follows: after some work on a pool, or after a wait for a job. */
#pragma once

#include <microhttpd.h>

#include "api/clients.h"
#include "api/query.h"
#include "api/reply.h"
#include "base/json.h"
#include "daemon/daemon.h"
#include "daemon/files/uploads.h"

/* What all requests share. The loop's, but for `daemon`, which never changes. */
struct api {
    struct daemon *daemon;
    struct clients *clients;
    /* Each has room for a task from every request. One reads the files that are being sent, and
     * the other looks for the store's. */
    struct pool *transfers, *checks;
    bool no_auth;
    size_t client_timeout_seconds;
    bool stopping;
    /* Without a thread of its own, libmicrohttpd 0.9.75 has no way to wake itself after a resume.
     */
    bool resumed;
    size_t parked; /* requests */
    size_t polls, streams, uploads, downloads, large_bodies,
        long_replies;        /* places that are taken */
    json_t *response_counts; /* counts, by their Prometheus labels */
};

struct request;
struct route;
typedef void request_step(struct request *request);

enum {
    SEGMENT_MAX = 64
};

enum request_phase {
    REQUEST_OPENING, /* it has its headers */
    REQUEST_RECEIVING,
    REQUEST_WHOLE,
};

/* Describes the state that a route's steps pass on to each other. See request_new_state. */
struct state_type {
    size_t size_bytes;
    /* Frees what the state holds, however far the steps got. It may be NULL. */
    void (*done)(void *state);
    /* Whether `done` can block, as closing a file or freeing a large JSON tree does. If so it never
     * runs on the loop, and if not it runs only there. */
    bool blocks;
};

/* It belongs to the loop, except while its work is on a pool. */
struct request {
    struct api *api;

    /* What the client sent. */
    const struct route *route;
    char id[SEGMENT_MAX + 1], checkpoint[SEGMENT_MAX + 1]; /* from the path */
    char name[UPLOAD_NAME_MAX + 2]; /* likewise; one that is too long stays too long */
    struct query query;
    bool local;            /* it came through a Unix socket */
    bool read_only;        /* it came with the read-only token */
    size_t declared_bytes; /* its Content-Length, or 0 */
    char *body;
    size_t body_bytes, body_capacity; /* of the part that is in memory */

    /* What the route's steps work with. */
    void *state;                /* see request_new_state */
    struct database *database;  /* during the work of request_read */
    struct run_control control; /* during that of request_work, which should obey its `stop` */
    struct reply reply;
    request_step *next_piece; /* of a streamed reply: makes each piece after the first */

    /* The rest is for the server, and no route touches it. */
    struct MHD_Connection *connection;
    enum request_phase phase;
    bool http_1_0, head;
    double received_at; /* for a stream, when its last piece went out */
    size_t received_bytes, discarded_bytes;
    size_t sent_bytes;         /* of a stream's piece */
    struct download *download; /* once a file is being sent */

    const struct state_type *state_type;
    size_t borrowed_bytes; /* of the daemon's memory budget */
    size_t *slot_count;    /* the count that it is in, or NULL */
    bool counts_file;      /* among the clients' */

    bool parked;
    request_step *work, *then;
    bool (*is_stoppable)(const struct request *request); /* see request_watch_client */
    struct pool_task task;
    struct waiter waiter;
    double wait_seconds; /* from `received_at` */
    uv_timer_t timer;
    uv_work_t closing;
};

struct request *request_new(struct api *api, struct MHD_Connection *connection);
/* Not while it is parked. Its files are closed on libuv's pool, and the loop frees it later. */
void request_close(struct request *request);

/* Allocates the route's state, zeroed, and returns it. Later steps find it in `request->state`. A
 * request has at most one, and the route does not free it:
 *
 * - A state that does not block is freed on the loop when the request is closed.
 * - One that blocks is freed on a pool once the steps have ended in a reply, before that is sent.
 *   If the request is closed first, as when a client hangs up during its upload, it is freed on
 *   libuv's pool.
 *
 * A parked request is never closed, not even when its client hangs up or the daemon stops, so work
 * on a pool cannot lose the state under it. */
void *request_new_state(struct request *request, const struct state_type *type);

/* For work on a pool: frees the body and a state that blocks, and repays what was borrowed. The
 * last step may call it to spare the request another turn on a pool. */
void request_release(struct request *request);

/* A header's value, or NULL. On the loop. */
const char *request_header(const struct request *request, const char *name);

/* Counts a request that may last long in `*taken` until it ends, unless it has a place already. If
 * `most` are taken it replies that there are so many `what`, and returns false. It also refuses one
 * that would leave too few connections or descriptors for brief requests. */
bool request_take_slot(struct request *request, size_t *taken, size_t most, const char *what);
/* The same for a request that will hold a file open. */
bool request_count_file(struct request *request);
/* The same for a reply that its client may be slow to read, except that it refuses nothing. */
bool request_count_long_reply(struct request *request);

/* Runs a step inside libmicrohttpd's callback. Returns false if that parked the request, whose
 * connection is then suspended until the chain ends. Once the request is whole, it ends in a reply.
 */
bool request_begin(struct request *request, request_step *step);

/* Runs `work` on a pool's thread, unless the request is stopped by then, or on a reader's with
 * `database` set. Then it runs `then`, which may be NULL, on the loop. An error in the database
 * replaces the reply and ends the chain.
 *
 * request_work sets `control.stop` when the daemon stops or the client has gone. Work on POOL_FILES
 * stores or deletes what the client asked for, so it goes on without the client. */
void request_work(struct request *request, enum pool_kind pool, request_step *work,
                  request_step *then);
void request_read(struct request *request, request_step *work, request_step *then);

/* Runs `work` on a thread of `transfers`, whatever has become of the client or the daemon. */
void request_transfer(struct request *request, request_step *work);
/* Runs `then`, unless the store's files are no longer in place, which it replies. */
void request_check_store(struct request *request, request_step *then);

/* For work on a pool: counts `bytes` for `what` in the memory budget, until request_release. */
bool request_borrow(struct request *request, size_t bytes, const char *what, struct error *error);

/* How much is left of `seconds` since the request came. None is once the daemon is stopping or the
 * client has hung up. */
double request_seconds_left(const struct request *request, double seconds);

/* Runs `then` when something about `job` is stored or that time is up. Returns false, having done
 * nothing, if it is up already. */
bool request_wait(struct request *request, struct job *job, double seconds, request_step *then);

/* For a wait of another kind: parks the request until request_continue runs the next step. */
void request_park(struct request *request);
void request_continue(struct request *request, request_step *then);
/* Until the parked request continues, sets `control.stop` if the daemon stops or the client has
 * gone. It looks only while `is_stoppable` returns true, or all the time if that is NULL. */
void request_watch_client(struct request *request,
                          bool (*is_stoppable)(const struct request *request));

/* For work on a pool: returns the body as a new reference, or else replies and returns NULL. */
json_t *request_parse_body(struct request *request, enum json_use use);

/* For request_read's work: reads the job in the path, or else replies that there is none. */
bool request_read_job(struct request *request, struct job_record *record);

/* An HTTP request, from its headers until its response has been sent, and what routes can do with
 * it.
 *
 * A route's handler is a chain of steps that run on the loop. A step either fills in the reply, or
 * parks the request and names the step that follows some work on a pool or a wait for a job. What
 * the steps pass on to each other is the route's own state, which is private to its file. */
#pragma once

#include <microhttpd.h>

#include "api/clients.h"
#include "api/query.h"
#include "api/reply.h"
#include "base/json.h"
#include "daemon/daemon.h"
#include "daemon/files/uploads.h"

/* What all requests share. It belongs to the loop, except that any thread may read `daemon`. */
struct api {
    struct daemon *daemon;
    struct clients *clients;
    /* Each pool has room for a task from every request. `transfers` reads the files that are being
     * sent and releases requests, and `checks` verifies that the store's files are in place. */
    struct pool *transfers, *checks;
    bool no_auth;
    size_t client_timeout_seconds;
    bool stopping;
    /* A connection was resumed, so the server must run libmicrohttpd again. Without a thread of its
     * own, version 0.9.75 has no way to wake itself. */
    bool resumed;
    size_t parked; /* the number of parked requests */
    /* How many slots of each kind are taken. See request_take_slot. */
    size_t polls, streams, uploads, downloads, large_bodies, long_replies;
    json_t *response_counts; /* by their Prometheus labels */
};

struct request;
struct route;
typedef void request_step(struct request *request);

enum {
    SEGMENT_MAX = 64
};

enum request_phase {
    REQUEST_OPENING, /* only its headers have arrived */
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
    char model[SEGMENT_MAX + 2];    /* likewise; one that is too long stays too long */
    char name[UPLOAD_NAME_MAX + 2]; /* likewise */
    struct query query;
    bool local;            /* it came through a Unix socket */
    bool read_only;        /* it came with the read-only token */
    size_t declared_bytes; /* its Content-Length, or 0 */
    char *body;
    size_t body_bytes, body_capacity; /* of the part that is in memory */

    /* What the route's steps work with. */
    void *state;                /* see request_new_state */
    struct database *database;  /* during the work of request_read */
    struct run_control control; /* the work of request_work should obey its `stop` */
    struct reply reply;
    bool parked;              /* it waits for a pool or a job, and its connection is suspended */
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
    size_t *slot_count;    /* the count of slots that includes it, or NULL */
    bool counts_file;      /* it is counted in `clients->files` */

    request_step *work, *then;
    bool (*is_stoppable)(const struct request *request); /* see request_watch_client */
    struct pool_task task;
    struct waiter waiter;
    double wait_seconds; /* from `received_at` */
    uv_timer_t timer;
    uv_work_t closing;
};

struct request *request_new(struct api *api, struct MHD_Connection *connection);
/* Ends a request that is not parked. Whatever can block is freed on libuv's pool, and the loop
 * frees the request itself later. */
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

/* Returns a header's value, or NULL. On the loop. */
const char *request_header(const struct request *request, const char *name);

/* Gives a request that may last long one of `most` slots, unless it has a slot already. It is
 * counted in `*taken` until it ends. If all are taken, this replies that there are already so many
 * `what`, and returns false. It also refuses a request that would leave too few connections or
 * descriptors for short ones. */
bool request_take_slot(struct request *request, size_t *taken, size_t most, const char *what);
/* Counts a file that the request will hold open, or else refuses it in the same way. */
bool request_count_file(struct request *request);
/* Counts a reply that its client may be slow to read. If there is no room it returns false, and
 * leaves the reply as it is. */
bool request_count_long_reply(struct request *request);

/* Starts a chain with `step`, inside a callback of libmicrohttpd. Returns false if the step parked
 * the request, whose connection is then suspended until the chain ends. Once the whole request has
 * arrived, a chain must end in a reply. */
bool request_begin(struct request *request, request_step *step);

/* Parks the request, runs `work` on a thread of `pool`, and then runs `then`, which may be NULL, on
 * the loop. If the pool is full, it replies so, and neither of the two runs.
 *
 * It sets `control.stop` when the daemon stops or the client has gone. Work that has not begun by
 * then is replaced by a refusal. Work on POOL_FILES stores or deletes what the client asked for, so
 * it goes on without the client. */
void request_work(struct request *request, enum pool_kind pool, request_step *work,
                  request_step *then);
/* The same on a reader's thread, with `database` set and one transaction around the work. An error
 * in the database replaces the reply, and `then` is skipped. */
void request_read(struct request *request, request_step *work, request_step *then);

/* Runs `work` on a thread of `transfers`, even if the client has gone or the daemon is stopping. */
void request_transfer(struct request *request, request_step *work);
/* Runs `then` if the store's files are still in place, and otherwise replies with the error. */
void request_check_store(struct request *request, request_step *then);

/* For work on a pool: counts `bytes` for `what` in the memory budget, until request_release. */
bool request_borrow(struct request *request, size_t bytes, const char *what, struct error *error);

/* Returns how much is left of `seconds` since the request arrived. That is 0 once the daemon is
 * stopping or the client has hung up. */
double request_seconds_left(const struct request *request, double seconds);

/* Parks the request, and runs `then` when the list is woken or `seconds` have passed
 * since the request arrived. Returns false, having done nothing, if no time is left. A long poll
 * that finds no free slot is refused instead, and the result is true. */
bool request_wait(struct request *request, struct waitlist *list, double seconds,
                  request_step *then);

/* Parks the request for a wait of another kind, which the caller ends with request_continue. */
void request_park(struct request *request);
/* Runs `then`, which may be NULL, and resumes the connection unless that parks the request again.
 */
void request_continue(struct request *request, request_step *then);
/* Until the parked request continues, sets `control.stop` if the daemon stops or the client has
 * gone. It looks only while `is_stoppable` returns true, or all the time if that is NULL. */
void request_watch_client(struct request *request,
                          bool (*is_stoppable)(const struct request *request));

/* For work on a pool: returns the body as a new reference, or else replies and returns NULL. */
json_t *request_parse_body(struct request *request, enum json_use use);

/* For request_read's work: reads the job in the path, or else replies that there is none. */
bool request_read_job(struct request *request, struct job_record *record);
/* The same, but for a sweep it reads its best trial so far. */
bool request_read_served_job(struct request *request, struct job_record *record);

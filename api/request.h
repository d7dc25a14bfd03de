/* A request on its way to an answer.
 *
 * A route's handler is a chain of steps on the loop. A step either fills in the reply, or parks the
 * request and names the step that follows: after some work on a pool, or after a wait for a job. */
#pragma once

#include <microhttpd.h>

#include "api/clients.h"
#include "api/query.h"
#include "api/reply.h"
#include "daemon/daemon.h"
#include "daemon/jobs/submission.h"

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
        long_replies; /* places that are taken */
    json_t *answers;  /* counts, by their Prometheus labels */
};

struct request;
typedef void request_step(struct request *request);

enum {
    SEGMENT_MAX = 64,
    LARGE_MAX_BYTES = 64 << 20, /* of a BODY_LARGE */
};

enum body_kind {
    BODY_SMALL,  /* JSON, such as a spec */
    BODY_LARGE,  /* examples */
    BODY_UPLOAD, /* never all in memory */
};

/* What a route's requests need before their handler runs. */
enum need {
    NEEDS_NOTHING,
    NEEDS_STORE,    /* its files are in place, so a change will be there at the next start */
    NEEDS_FILE,     /* a descriptor beside that of the connection */
    NEEDS_DOWNLOAD, /* the same, and a place among the downloads */
};

enum request_phase {
    REQUEST_OPENING, /* it has its headers */
    REQUEST_RECEIVING,
    REQUEST_WHOLE,
};

/* It belongs to the loop, except while its work is on a pool. */
struct request {
    struct api *api;
    struct MHD_Connection *connection;
    bool local; /* it came through a Unix socket */
    bool http_1_0, head;
    bool for_anyone;            /* its route needs no token */
    bool read_only;             /* it came with the read-only token */
    double received_at;         /* for a stream, when its last piece went out */
    const char *method, *route; /* as in the route table, or NULL */
    request_step *handler;
    enum need need;
    char id[SEGMENT_MAX + 1], checkpoint[SEGMENT_MAX + 1]; /* from the path */
    char name[UPLOAD_NAME_MAX + 2]; /* likewise; one that is too long stays too long */
    struct query query;
    enum request_phase phase;
    enum body_kind body_kind;
    size_t declared_bytes, received_bytes, discarded_bytes;
    char *body;
    size_t body_bytes, body_capacity; /* of what is held */
    struct reply reply;
    size_t sent_bytes;         /* of a stream's piece */
    struct download *download; /* once a file is being sent */
    bool counts_file;          /* among the clients' */
    size_t *place;             /* the count that it is in, or NULL */

    /* For work on a pool, which should end soon after `stop` is set. See request_work. */
    struct run_control control;

    /* What steps pass on to each other. */
    struct database *database; /* during request_read's work */
    struct submission submission;
    struct error error;
    json_t *running_jobs;
    struct queue_place *queue; /* the queued jobs, for a list */
    size_t queue_length;
    uint64_t job_changes;
    bool found_nothing;
    uint64_t departures; /* the scheduler's, before a read */
    struct job_record record;
    json_t *parsed; /* the body */
    const char *media_type;
    char *found_path;       /* of a checkpoint that is yet to be read, or NULL */
    int found_fd;           /* open while there is that path */
    uint64_t expected_step; /* the job's best, if it is done and no checkpoint was named; or 0 */
    struct checkpoint *opened;
    size_t borrowed_bytes;
    struct upload *upload;
    struct job *deleted;
    bool accepted; /* its change was made, whatever has become of the job since */

    /* Parking. */
    bool parked;
    request_step *work, *then;
    struct task task;
    struct waiter waiter;
    double wait_seconds; /* from `received_at` */
    uv_timer_t deadline;
    uv_work_t closing;
};

struct request *request_new(struct api *api, struct MHD_Connection *connection);
/* Not while it is parked. Its files are closed on libuv's pool, and the loop frees it later. */
void request_close(struct request *request);

/* A header's value, or NULL. On the loop. */
const char *request_header(const struct request *request, const char *name);

/* Counts a request that may last long in `*taken` until it ends, unless it has a place already. If
 * `most` are taken it replies that there are so many `what`, and returns false. It also refuses one
 * that would leave too few connections or descriptors for brief requests. */
bool request_take_place(struct request *request, size_t *taken, size_t most, const char *what);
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

/* For work on a pool: counts `bytes` for `what` in the budget, or else sets the request's error. */
bool request_borrow(struct request *request, size_t bytes, const char *what);
/* Frees the body and the checkpoint, and repays what was borrowed. It can block. If the steps leave
 * that undone, it is done on a pool before the reply is sent. */
void request_let_go(struct request *request);

/* How much is left of `seconds` since the request came. None is once the daemon is stopping or the
 * client has hung up. */
double request_seconds_left(const struct request *request, double seconds);

/* Runs `then` when something about `job` is stored or that time is up. Returns false, having done
 * nothing, if it is up already. */
bool request_wait(struct request *request, struct job *job, double seconds, request_step *then);

/* For a wait of another kind: parks the request until request_continue runs the next step. */
void request_park(struct request *request);
void request_continue(struct request *request, request_step *then);

/* For work on a pool: the body as a new reference, or else NULL and a reply. Only examples
 * may hold a zero in a string, so everything else can be used as C strings. */
json_t *request_parse_body(struct request *request);

/* For request_read's work: reads the job in the path, or else replies that there is none. */
bool request_read_job(struct request *request, struct job_record *record);

/* Finding and opening one of a job's checkpoints or a model's versions, for the routes that use it.
 */
#pragma once

#include "api/request.h"
#include "checkpoint/checkpoint.h"

/* It starts zeroed, as part of a route's state. */
struct requested_checkpoint {
    bool of_any_job; /* a route may set it; see struct checkpoint_query */
    size_t version;  /* of a named model, or 0 */
    char *path;      /* of the file between finding and opening it, or else NULL */
    int fd;          /* open as long as there is that path */
    /* The job's best step, if the job is done and the query names no checkpoint; otherwise 0. */
    uint64_t expected_step;
    struct checkpoint *opened;
};

/* For request_read's work: finds the checkpoint that the query chooses, or else replies. It holds
 * the file open, so that the job cannot remove it, but does not read it. The header can be large,
 * and is read only once the request's turn has come. */
void requested_checkpoint_find(struct requested_checkpoint *checkpoint, struct request *request);

/* For work on a pool, after that: sets `opened`, and borrows its memory for the request. */
bool requested_checkpoint_open(struct requested_checkpoint *checkpoint, struct request *request,
                               struct error *error);

/* It can block. */
void requested_checkpoint_done(struct requested_checkpoint *checkpoint);

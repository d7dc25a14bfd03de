/* A job's private copy of its `init_from` file, kept in STATE/pins from its submission until it is
 * done, so that the original may be replaced or pruned in the meantime. */
#pragma once

#include <uv.h>

#include "daemon/record.h"
#include "daemon/roots.h"

/* The path in the record's spec that would be pinned, or NULL. */
const char *pin_source(const struct job_record *record);

/* Copies the open file durably, and leaves nothing if it fails. Blocks. */
bool pin_make(const struct roots *roots, const char *job_id, int source_fd, struct error *error);

/* Removes the copy, if there is one, on libuv's pool. */
void pin_release(uv_loop_t *loop, const struct roots *roots, const char *job_id);

/* Removes the copies of the jobs that `is_needed` does not know. Blocks. */
void pins_sweep(const struct roots *roots, bool (*is_needed)(void *context, const char *job_id),
                void *context);

/* An opener that serves the copy in place of its source, and leaves all else to the roots. */
struct pin {
    struct opener opener;
    const struct roots *roots;
    char *source, *copy;
};

void pin_init(struct pin *pin, const struct roots *roots, const struct job_record *record);
void pin_done(struct pin *pin);

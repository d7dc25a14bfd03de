/* Removing what one run wrote from a model directory that others may have used too. */
#pragma once

#include <jansson.h>

#include "base/error.h"

struct purge {
    const char *model_dir;
    const char *owner;
    const json_t *spec; /* as the run had it */
    /* Unix times between which no other run trained there. */
    double from, until;
};

/* Removes the run's files, and then the folders that this leaves empty. For a run that trained, it
 * is ERROR_CONFLICT if another is training there now. After any failure it can be called again.
 * Blocks. */
bool purge_run(const struct purge *purge, struct error *error);

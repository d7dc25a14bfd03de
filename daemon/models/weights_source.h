/* Opening the weights that a reference names, for work that has no connection to the store. It
 * blocks, and any thread but the loop's may call it. */
#pragma once

#include "daemon/files/roots.h"
#include "daemon/models/registry.h"
#include "spec/scoring_spec.h"

/* It starts zeroed, and needs weights_source_close even if opening fails. */
struct weights_source {
    struct checkpoint *checkpoint;
    size_t version;  /* of a named model */
    json_t *metrics; /* of a job's checkpoint, by split */
};

/* Whatever is not there is ERROR_NOT_FOUND. */
bool weights_source_open(struct weights_source *source, const struct model_reference *reference,
                         const struct roots *roots, const struct registry *registry,
                         struct error *error);
void weights_source_close(struct weights_source *source);

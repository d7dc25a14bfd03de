/* The model that a checkpoint or an export describes, which needs no data to go with it. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "spec/spec.h"

struct stored_model {
    struct spec *spec;
    struct engine *engine; /* built, and not yet planned */
    struct preprocessor *preprocessor;
};

/* Reads no weights, but checks that the file has them. Needs stored_model_done even if it fails. */
bool stored_model_read(struct stored_model *model, const struct checkpoint *checkpoint,
                       const struct extension *extensions, struct error *error);
void stored_model_done(struct stored_model *model);

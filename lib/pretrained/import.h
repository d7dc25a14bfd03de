/* Giving a model the weights of its pretrained folder. It runs on the thread that uses the engine.
 */
#pragma once

#include "data/preprocessor.h"
#include "engine/engine.h"
#include "pretrained/pretrained.h"

struct weight_import;

/* Finds each of a built engine's weights in the folder, and checks its type and its shape. It reads
 * no values. It borrows its arguments, and adds to the array `warnings`. A model that is used
 * `as_is`, without training, needs the folder's whole head. */
struct weight_import *weight_import_new(const struct pretrained *pretrained, struct engine *engine,
                                        const struct preprocessor *preprocessor, bool as_is,
                                        json_t *warnings, struct error *error);
void weight_import_free(struct weight_import *import);

/* The memory that loading takes besides the engine's. */
size_t weight_import_memory_bytes(const struct weight_import *import);

/* {"architecture", "loaded", "fresh"}, for the plan: how many weights come from the folder, and the
 * names of the others. A new reference. */
json_t *weight_import_describe(const struct weight_import *import);

/* Overwrites the weights of the engine, which is started and initialised. It may be abandoned. */
bool weight_import_load(const struct weight_import *import, struct error *error);

/* The outputs of a model's frozen part (nn/frozen.h), kept by example so that each is computed only
 * once. A row whose example has no place here is computed each time, with the same bits. It belongs
 * to the engine's thread. */
#pragma once

#include "base/memory.h"
#include "nn/model.h"

/* Zeroed, it is that of a model without a frozen part, and does nothing. */
struct frozen_cache {
    size_t width; /* the floats of an example */
    size_t rows;  /* the most in a batch */
    struct arena batch_memory;

    size_t capacity;     /* it keeps the examples whose numbers are below this */
    struct arena memory; /* their values, and then whether each is there */
    uint64_t computed_rows, reused_rows;
};

void frozen_cache_plan(struct frozen_cache *cache, const struct model *model, size_t rows);
/* What it needs whatever its capacity, and what each example adds to that. */
size_t frozen_cache_memory_bytes(const struct frozen_cache *cache);
size_t frozen_cache_example_bytes(const struct frozen_cache *cache);

/* Allocates the former, with which it keeps nothing. */
bool frozen_cache_start(struct frozen_cache *cache, struct error *error);
/* Allocates the latter if it can. Once at most. */
void frozen_cache_reserve(struct frozen_cache *cache, size_t capacity);
void frozen_cache_done(struct frozen_cache *cache);

/* Forgets every example, as it must when a frozen weight changes. */
void frozen_cache_clear(struct frozen_cache *cache);

/* Sets the batch's `frozen_outputs`, and computes those that are missing. They are valid until the
 * next call. If it is abandoned, they are undefined and none of them is kept. */
void frozen_cache_supply(struct frozen_cache *cache, struct model *model, struct batch *batch,
                         struct team *team);

/* For the profile, as a new reference. */
json_t *frozen_cache_describe(const struct frozen_cache *cache);

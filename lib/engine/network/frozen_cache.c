/* An example's number is its place, so nothing is looked up and nothing is evicted. Every epoch
 * reads each example once, and no choice of which to keep would be hit more often. */
#include "engine/network/frozen_cache.h"

#include <string.h>

#include "base/json.h"

/* The parts of `batch_memory`. Each has room for all the rows of a batch. */
struct batch_tables {
    size_t *examples, *missing_rows;
    float **outputs, **missing_outputs;
    float *spare; /* for the outputs that are not kept */
};

enum {
    TABLE_BYTES_PER_ROW = 2 * sizeof(size_t) + 2 * sizeof(float *)
};

static struct batch_tables tables_of(const struct frozen_cache *cache) {
    const size_t rows = cache->rows;
    size_t *numbers = (size_t *)cache->batch_memory.base;
    float **pointers = (float **)(numbers + 2 * rows);
    return (struct batch_tables){numbers, numbers + rows, pointers, pointers + rows,
                                 (float *)(pointers + 2 * rows)};
}

static float *values_of(const struct frozen_cache *cache, size_t example) {
    return (float *)cache->memory.base + example * cache->width;
}

static bool *presence(const struct frozen_cache *cache) {
    return (bool *)values_of(cache, cache->capacity);
}

void frozen_cache_plan(struct frozen_cache *cache, const struct model *model, size_t rows) {
    *cache = (struct frozen_cache){.width = model_frozen_width(model), .rows = rows};
}

size_t frozen_cache_memory_bytes(const struct frozen_cache *cache) {
    const size_t row_bytes = TABLE_BYTES_PER_ROW + cache->width * sizeof(float);
    return cache->width ? size_mul(cache->rows, row_bytes) : 0;
}

size_t frozen_cache_example_bytes(const struct frozen_cache *cache) {
    return cache->width ? cache->width * sizeof(float) + sizeof(bool) : 0;
}

bool frozen_cache_start(struct frozen_cache *cache, struct error *error) {
    return !cache->width ||
           arena_init(&cache->batch_memory, frozen_cache_memory_bytes(cache), "a batch", error);
}

void frozen_cache_reserve(struct frozen_cache *cache, size_t capacity) {
    const size_t bytes = size_mul(capacity, frozen_cache_example_bytes(cache));
    struct error ignored;
    if (arena_init(&cache->memory, bytes, "the frozen layers' outputs", &ignored))
        cache->capacity = capacity;
}

void frozen_cache_done(struct frozen_cache *cache) {
    arena_done(&cache->batch_memory);
    arena_done(&cache->memory);
}

/* A run sets all its weights before it computes anything, and should not pay for each of them. */
void frozen_cache_clear(struct frozen_cache *cache) {
    if (cache->capacity && cache->computed_rows)
        memset(presence(cache), 0, cache->capacity * sizeof(bool));
}

static void identify_rows(const struct batch *batch, size_t *examples) {
    if (batch->feed.identify) {
        batch->feed.identify(batch->feed.context, 0, batch->rows, examples);
        return;
    }
    for (size_t row = 0; row < batch->rows; row++)
        examples[row] = NO_EXAMPLE;
}

/* Gives each row its place, and returns how many are missing from there. Those count as present
 * from now on, so an example that a batch has twice is computed once. */
static size_t place_rows(const struct frozen_cache *cache, const struct batch_tables *tables,
                         size_t rows) {
    size_t missing = 0;
    for (size_t row = 0; row < rows; row++) {
        const size_t example = tables->examples[row];
        const bool kept = example < cache->capacity;
        tables->outputs[row] =
            kept ? values_of(cache, example) : tables->spare + missing * cache->width;
        if (kept && presence(cache)[example])
            continue;
        if (kept)
            presence(cache)[example] = true;
        tables->missing_rows[missing] = row;
        tables->missing_outputs[missing++] = tables->outputs[row];
    }
    return missing;
}

static void forget_missing(const struct frozen_cache *cache, const struct batch_tables *tables,
                           size_t missing) {
    for (size_t i = 0; i < missing; i++) {
        const size_t example = tables->examples[tables->missing_rows[i]];
        if (example < cache->capacity)
            presence(cache)[example] = false;
    }
}

void frozen_cache_supply(struct frozen_cache *cache, struct model *model, struct batch *batch,
                         struct team *team) {
    if (!cache->width)
        return;
    const struct batch_tables tables = tables_of(cache);
    identify_rows(batch, tables.examples);
    struct chosen_rows chosen = {&batch->feed, tables.missing_rows};
    const struct batch missing = {
        .rows = place_rows(cache, &tables, batch->rows),
        .feed = feed_of_rows(&chosen),
        .frozen_outputs = tables.missing_outputs,
        .profile = batch->profile,
    };
    if (missing.rows > 0 && !model_compute_frozen(model, &missing, team))
        forget_missing(cache, &tables, missing.rows);
    batch->frozen_outputs = tables.outputs;
    cache->computed_rows += missing.rows;
    cache->reused_rows += batch->rows - missing.rows;
}

json_t *frozen_cache_describe(const struct frozen_cache *cache) {
    return json_pack("{s:o, s:o, s:o, s:o}", "capacity", json_size(cache->capacity), "bytes",
                     json_size(cache->memory.size_bytes), "computed",
                     json_size(cache->computed_rows), "reused", json_size(cache->reused_rows));
}

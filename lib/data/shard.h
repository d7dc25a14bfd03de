/* Running a function that wants batches of one fixed size on a batch of any size: pad the batch
 * with rows of zeros, cut it into equal shards, and drop the padding from the result. */
#pragma once

#include "base/shape.h"

enum {
    SHARD_ARGUMENTS_MAX = 4
};

/* An array with a row for each example. With a `width` of 0 it is static: no rows, and passed to
 * every shard as it is. */
struct shard_array {
    void *data;
    enum dtype dtype;
    size_t width; /* elements a row */
};

struct sharded_call {
    size_t rows, shards;
    /* Shards are never smaller, so that batches of many sizes need buffers of only one. */
    size_t min_shard_rows;

    struct shard_array arguments[SHARD_ARGUMENTS_MAX];
    size_t argument_count;
    struct shard_array result; /* static if there is none */

    /* Gets `shard_rows` rows in each array, of which the first `real_rows` are not padding. */
    void (*function)(void *result, void *const *arguments, size_t shard_rows, size_t real_rows);
};

size_t shard_rows(const struct sharded_call *call);

/* The memory that pad_shard_unpad needs for a shard with padding. */
size_t shard_room_bytes(const struct sharded_call *call);

/* Calls the function on each shard in turn. `room` starts on a cache line. */
void pad_shard_unpad(const struct sharded_call *call, void *room);

/* How a training batch is cut up: into passes (micro-batches), which run one after another, and
 * each pass into a shard for each worker. The slices' sizes differ by one at most. Buffers and
 * messages are padded to the largest. */
#pragma once

#include "base/collective.h"
#include "base/memory.h"

struct partition {
    size_t rows, passes, workers;
    struct collective *collective; /* NULL in a plan that is not run */
};

struct slice {
    size_t first, count;
};

static inline struct slice slice_of(struct slice whole, size_t index, size_t count) {
    size_t least = whole.count / count, larger = whole.count % count;
    return (struct slice){whole.first + index * least + size_min(index, larger),
                          least + (index < larger)};
}

static inline struct slice partition_pass(const struct partition *partition, size_t pass) {
    return slice_of((struct slice){0, partition->rows}, pass, partition->passes);
}

/* This worker's rows of a pass. */
static inline struct slice partition_shard(const struct partition *partition, size_t pass) {
    return slice_of(partition_pass(partition, pass), collective_rank(partition->collective),
                    partition->workers);
}

static inline size_t partition_largest_shard(const struct partition *partition) {
    return size_div_up(size_div_up(partition->rows, partition->passes), partition->workers);
}

static inline bool partition_is_whole(const struct partition *partition) {
    return partition->passes == 1 && partition->workers == 1;
}

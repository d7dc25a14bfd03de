/* A plan says where a program's instructions run and where its buffers lie. It follows from shapes
 * alone.
 *
 * The instructions are cut into phases, with a barrier after each. A tiled instruction is a phase
 * of its own, with the tiles that its layer chooses. In any other phase a tile is a shard: a fixed
 * range of the batch's rows, or of its positions. It takes one group of those at a time through all
 * of the phase's instructions, while they are in cache.
 *
 * Each shard has its own partial gradients, which are added in the shards' order. Which thread runs
 * a shard therefore cannot change a bit. */
#pragma once

#include "base/partition.h"
#include "base/team.h"
#include "nn/program.h"

/* A phase's units are its rows, or its positions if it is cut by those. */
struct phase {
    const struct instruction *first, *end;
    size_t group_units;                  /* 0 if it is tiled */
    const struct instruction *reduction; /* the one that gathers sums over the batch, or NULL */
    size_t threads; /* that can take part: no more than it has tiles in a full batch */
    /* A thread's memory holds its scratch, and then its local buffers. */
    size_t locals_offset, thread_bytes;
    /* Those that add up the gradients which only it adds to, if that follows it at once. The next
     * phase's then take their place in the shards. */
    struct slice sum_tiles;
};

/* The shards' gradients are added up in tiles of this many elements of one parameter. */
enum {
    GRADIENT_TILE_FLOATS = 2048
};

/* The memory of all the shards of rows, or of positions. */
struct shard_memory {
    size_t count;
    size_t offset, bytes; /* of the first, and of each */
    size_t sums_offset;   /* within each; one phase's at a time */
};

/* Where a parameter's gradient is gathered. */
struct gradient_place {
    const struct phase *phase; /* the first that adds to it; NULL if the shards have no copies */
    size_t offset;             /* within each of that phase's shards */
    bool has_later_phases;     /* that add to it too */
    struct slice sum_tiles;    /* that add up its copies */
};

struct plan {
    struct program_options options; /* for one wave */
    struct program program;
    bool training, wide;
    /* A batch of up to `batch_rows` goes through the phases in waves. Each has at most `rows` rows,
     * whose packed positions fill at most `packed_rows` padded ones. */
    size_t batch_rows, rows, packed_rows;
    size_t shard_rows;
    struct phase *phases;
    size_t phase_count;
    /* The nodes whose PASS_PREPARE is needed. The first `frozen_count` need it only once. */
    const struct node **prepared;
    size_t prepared_count, frozen_count;
    size_t useful_threads;

    /* Offsets into one block of memory. Sizes saturate. */
    size_t lasting_bytes;   /* at its start; they must stay as they are from step to step */
    size_t *shared_offsets; /* by node */
    size_t buffers_offset, buffers_bytes, workspace_offset;
    size_t marks_offset, lists_offsets[COVERAGE_COUNT]; /* see coverage.h */
    struct shard_memory shards[CUT_TILES];              /* by cut */
    struct gradient_place *gradients;                   /* by parameter */
    struct slice sum_tiles;                             /* that follow the last phase */
    /* By thread, and one past the last. Each has room only for the phases that it takes part in. */
    size_t thread_offsets[TEAM_MAX + 1];
};

/* Plans batches of up to the options' `rows`, and chooses the waves of a wide plan itself unless
 * `packed_rows` is given. Borrows the graph. Allocates nothing that is sized by the batch. */
void plan_init(struct plan *plan, const struct graph *graph, const struct program_options *options);
void plan_done(struct plan *plan);

/* Makes a plan for training recompute activations; see recompute.h. It stays as it is, and the
 * result is false, if that would save no memory. */
bool plan_recompute(struct plan *plan, const struct graph *graph);

/* For a phase that is not tiled: the units of a full wave, how many shards so many units make, and
 * the units of one. */
size_t phase_max_units(const struct plan *plan, const struct phase *phase);
size_t phase_shards(const struct plan *plan, const struct phase *phase, size_t units);
struct slice phase_shard(const struct plan *plan, const struct phase *phase, size_t units,
                         size_t shard);

/* The bytes of a buffer for each of the phase's units. */
static inline size_t phase_unit_bytes(const struct phase *phase,
                                      const struct program_buffer *buffer) {
    return buffer->row_bytes / (phase->first->cut == CUT_POSITIONS ? phase->first->length : 1);
}

static inline bool plan_has_waves(const struct plan *plan) {
    return plan->packed_rows < plan->batch_rows;
}

static inline size_t plan_memory_bytes(const struct plan *plan, size_t threads) {
    return plan->thread_offsets[threads];
}

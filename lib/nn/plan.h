/* A plan says where a program's instructions run and where its buffers lie. It follows from shapes
 * alone.
 *
 * The batch is cut into shards: fixed ranges of rows, each with its own partial gradients, which
 * are added in the shards' order. Which thread runs a shard therefore cannot change a bit.
 *
 * The instructions are cut into phases, with a barrier after each. In most phases a tile is a
 * shard, which takes one group of its rows at a time through all of the phase's instructions, while
 * they are in cache. A weight-tiled instruction is a phase of its own, with the tiles that its
 * layer chooses. */
#pragma once

#include "base/team.h"
#include "nn/program.h"

struct phase {
    const struct instruction *first, *end;
    size_t group_rows; /* 0 for a weight-tiled instruction, which is alone in its phase */
    const struct instruction *reduction; /* the one that gathers sums over the batch, or NULL */
    size_t threads; /* that can take part: no more than it has tiles in a full batch */
    /* A thread's memory holds its scratch, and then its local buffers. */
    size_t locals_offset, thread_bytes;
};

/* The shards' gradients are added up in tiles of this many elements of one parameter. */
enum {
    GRADIENT_TILE_FLOATS = 2048
};

struct plan {
    struct program program;
    bool training;
    size_t rows, shard_rows, shards;
    struct phase *phases;
    size_t phase_count;
    const struct node **prepared; /* the nodes whose PASS_PREPARE is needed */
    size_t prepared_count;
    size_t *gradient_tiles_before; /* by parameter, and one past the last */
    size_t useful_threads;

    /* Offsets into one block of memory, which starts with the batch's buffers. Sizes saturate. */
    size_t *shared_offsets; /* by node */
    size_t shards_offset, shard_bytes;
    size_t *gradient_offsets; /* by parameter, within a shard; SIZE_MAX for none */
    size_t sums_offset;       /* within a shard; one phase's at a time */
    /* By thread, and one past the last. Each has room only for the phases that it takes part in. */
    size_t thread_offsets[TEAM_MAX + 1];
};

/* Plans batches of up to `rows`. Borrows the graph. Allocates nothing that is sized by them. */
void plan_init(struct plan *plan, const struct graph *graph, size_t rows,
               const struct program_options *options);
void plan_done(struct plan *plan);

size_t phase_tiles(const struct plan *plan, const struct phase *phase, size_t rows);

size_t plan_memory_bytes(const struct plan *plan, size_t threads);

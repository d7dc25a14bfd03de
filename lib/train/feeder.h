/* What brings a stage's examples to its model: as they are for evaluation, and drawn, augmented and
 * weighted for training. A batch may go through the model in several passes. */
#pragma once

#include "base/memory.h"
#include "data/augment.h"
#include "data/dataset.h"
#include "data/sampler.h"
#include "nn/graph.h"

enum {
    PREFETCH_ROWS_MAX = 64
};

struct feeder {
    struct augment augment;
    struct field augmented[FIELD_COUNT]; /* what it delivers with that on, which is all numbers */
    size_t batch_size, pass_rows;
    size_t classes;  /* unless 0, the data's class ids are fed as rows of this many weights */
    size_t mix_size; /* with mixup, the floats of a row's second example */
    struct arena memory;

    /* A small batch is drawn a step early, so that its examples can be fetched meanwhile. */
    bool has_next;
    uint64_t next_position;
    size_t next[PREFETCH_ROWS_MAX];
};

/* For a graph that is built and not yet fused. With mixup, a graph that takes class ids is changed
 * to take rows of weights. `path` is that of `augment` in the spec. */
bool feeder_augment(struct feeder *feeder, const struct augment *augment, struct graph *graph,
                    const char *path, struct error *error);
void feeder_plan(struct feeder *feeder, size_t batch_size, size_t pass_rows);
size_t feeder_memory_bytes(const struct feeder *feeder);
bool feeder_start(struct feeder *feeder, struct error *error);
void feeder_done(struct feeder *feeder);

/* Room for the indices of a batch, and as much again, on a cache line, to pad them in. */
size_t *feeder_indices(const struct feeder *feeder);
void *feeder_spare(const struct feeder *feeder);

/* The order in which a stage trains on its examples. */
struct order {
    const struct subset *subset;
    bool shuffled;
    uint64_t seed;
};

/* Fills the indices with the training batch at `position`. Returns the tiles that it took. */
size_t feeder_draw(struct feeder *feeder, const struct order *order, uint64_t position,
                   struct team *team);

/* The examples of one batch. It must stay in place while a feed of it is read. */
struct selection {
    const struct feeder *feeder;
    const struct dataset *dataset;
    size_t *indices;
    const struct batch *training; /* the pass in hand; NULL in evaluation */
};

struct feed selection_feed(struct selection *selection);

/* The weights of a whole training batch's rows, in the spare room, or NULL if it has none. */
const float *selection_weigh(const struct selection *selection);

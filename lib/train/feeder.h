/* A feeder makes the feeds through which a stage's engine reads its examples. For training it
 * draws, augments and weights them; for evaluation it passes them on as they are. A batch may go
 * through the engine in several passes. */
#pragma once

#include "base/memory.h"
#include "data/augment.h"
#include "data/dataset.h"
#include "data/sampler.h"
#include "engine/engine.h"

enum {
    PREFETCH_ROWS_MAX = 64
};

struct feeder {
    struct augment augment;
    struct field augmented[FIELD_COUNT]; /* what it delivers with that on, which is all numbers */
    size_t batch_rows, pass_rows; /* the most in a batch, and in a part that is read at once */
    size_t classes;  /* unless 0, the data's class ids are fed as rows of this many weights */
    size_t mix_size; /* with mixup, the floats of a row's second example */
    struct arena memory;

    /* A small batch is drawn a step early, so that its examples can be fetched meanwhile. */
    bool has_next;
    uint64_t next_position;
    size_t next[PREFETCH_ROWS_MAX];
};

/* Checks `augment`, which is at `path` in the spec, and turns it on for an engine that is built for
 * the data's `fields`. */
bool feeder_augment(struct feeder *feeder, const struct augment *augment,
                    const struct field *fields, const struct engine *engine, const char *path,
                    struct error *error);
void feeder_plan(struct feeder *feeder, size_t batch_rows, size_t pass_rows);
size_t feeder_memory_bytes(const struct feeder *feeder);
bool feeder_start(struct feeder *feeder, struct error *error);
void feeder_done(struct feeder *feeder);

/* Room for the indices of a batch, and as much again, on a cache line, to pad them in. */
size_t *feeder_indices(const struct feeder *feeder);
void *feeder_spare(const struct feeder *feeder);

/* The order in which a stage trains on its examples. */
struct sample_order {
    const struct subset *subset;
    bool shuffled;
    uint64_t seed;
    size_t rows; /* in a batch */
};

/* Fills the indices with the training batch at `position`. Returns the tiles that it took. */
size_t feeder_draw(struct feeder *feeder, const struct sample_order *order, uint64_t position,
                   struct team *team);

/* The examples of one batch. It must stay in place while a feed of it is read. */
struct batch_selection {
    const struct feeder *feeder;
    const struct dataset *dataset;
    size_t *indices;

    /* How they were drawn. Any rows after the order's own are padding, and repeat the first. */
    struct sample_order order;
    uint64_t position;
    struct slice numbers; /* of the subset's first examples, in order; see recurrence.h */
    size_t fold;          /* as in struct feed */

    bool training;    /* the members below are only for training */
    uint64_t random;  /* the step's stream */
    size_t first_row; /* of the pass in hand, which is row 0 of the feed */
};

struct feed selection_feed(struct batch_selection *selection);

/* The weights of a whole training batch's rows, in the spare room, or NULL if it has none. */
const float *selection_weigh(const struct batch_selection *selection);

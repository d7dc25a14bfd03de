/* A batch as the caller hands it to a model: where its rows come from and, in training, how they
 * count and where their gradients go. A row is one example. */
#pragma once

#include <stdint.h>

#include "base/collective.h"
#include "base/feed.h"
#include "params/param.h"

struct batch {
    size_t rows;
    struct feed feed;
    /* For a model that is split: where each row's frozen outputs lie; see frozen.h. */
    float *const *frozen_outputs;

    /* The rest is for training only. */
    size_t first_row;  /* where it starts in the step's whole batch, on which random draws depend */
    float loss_weight; /* of each row's loss in what is minimised: 1 / rows gives their mean */
    const float *row_weights; /* a further factor for each row, or NULL */
    /* With labels that are tokens: the mean number that count in a row, over all the rows whose
     * losses are averaged together. If it is left at 0, it is worked out from this batch. */
    float labels_per_row;
    uint64_t random; /* the step's random stream */
    struct gradient_sink sink;
    /* Unless it is NULL, these rows are one worker process's part of `shared_rows`, and a layer's
     * sums over the batch are taken over all of those. */
    struct collective *collective;
    size_t shared_rows;
    struct profile *profile; /* NULL unless the step is timed */
};

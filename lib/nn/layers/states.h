/* The states of the layers whose arithmetic does not follow from their shapes and parameters alone,
 * for an engine that computes them elsewhere than on the CPU. Each layer's own file says what the
 * members mean. The state of a layer_norm or an rms_norm is its epsilon, as a double. */
#pragma once

#include "base/random.h"
#include "nn/batch.h"
#include "nn/node.h"

struct batch_norm_state {
    double momentum, epsilon;
    bool unbiased;

    size_t channels;
};

struct dropout {
    double rate;
    uint64_t name_hash;
};

/* The key of the mask for the batch's row number `row`. */
static inline uint64_t dropout_key(const struct dropout *dropout, const struct batch *batch,
                                   size_t row) {
    return random_bits(random_bits(batch->random, dropout->name_hash), batch->first_row + row);
}

/* An l2_norm divides a shorter vector by this instead, as PyTorch does. */
#define L2_NORM_LENGTH_MIN 1e-12F

/* The inputs of a lora node. */
enum {
    DENSE_Y,
    DENSE_X
};

enum {
    PROJECTIONS_MAX = NODE_PARAMS_MAX / 2
};

struct lora {
    size_t rank;
    float factor;
    size_t shares; /* that the dense layer's units are divided into */
    struct adapter {
        struct key_path name;
        struct slice shares;
        struct slice units; /* the same, once it is built */
    } adapters[PROJECTIONS_MAX];
    size_t count;

    size_t features;
};

struct piecewise_linear {
    size_t bins;
    double scale;

    /* For each segment: y = clip((x[source] - middle) * slope, ±scale / 2). */
    int64_t *sources;
    float *middles, *slopes;
};

struct position_embedding {
    size_t length, offset;
    double deviation;
};

struct sequence_pool {
    bool mask_padding;
    size_t skip;
};

enum {
    STANDARDIZE_CHANNELS_MAX = 16
};

struct standardize {
    json_t *mean_list, *deviation_list;

    size_t channels; /* 1 if all are treated alike */
    float means[STANDARDIZE_CHANNELS_MAX], factors[STANDARDIZE_CHANNELS_MAX];
};

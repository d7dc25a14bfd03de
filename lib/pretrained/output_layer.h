/* The last layer of a model differs from theirs by more than its layout. It has the data's classes
 * in the data's order, it may read a scaled embedding, and it gives a number in standard units. Any
 * thread. */
#pragma once

#include <string.h>

#include "data/preprocessor.h"
#include "pretrained/blueprint.h"

static inline bool link_is_of_output_layer(const struct weight_link *link) {
    return strncmp(link->ours.text, OUTPUT_LAYER "/", strlen(OUTPUT_LAYER "/")) == 0;
}

/* theirs = factor * ours + shift, for each value of the weight. */
struct weight_scaling {
    double factor, shift;
};

struct weight_scaling output_layer_scaling(const struct weight_link *link,
                                           const struct blueprint *blueprint,
                                           const struct preprocessor *preprocessor);

/* What config.json says of their `count` outputs. The caller releases the names. */
struct model_outputs output_layer_describe(const json_t *config, size_t count);

/* For each of our `outputs`, the one of their `count` that means the same, going by config.json.
 * The caller frees it. NULL unless all have one. */
size_t *output_layer_match(const json_t *config, size_t count,
                           const struct preprocessor *preprocessor, size_t outputs);

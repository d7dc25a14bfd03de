/* The network of the preset `mlp`, which the preset `auto` has among its members too. */
#pragma once

#include "spec/preset.h"

struct mlp_settings {
    size_t bins; /* 0 for no piecewise-linear encoding */
    size_t embedding_width, text_width;
    struct shape hidden;
    double dropout;
};

void mlp_add_layers(const struct draft *draft, const struct mlp_settings *settings);

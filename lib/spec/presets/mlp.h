/* The network of the preset `mlp`, which the preset `auto` has among its members too. */
#pragma once

#include "spec/preset.h"

struct mlp_settings {
    size_t bins; /* 0 for no piecewise-linear encoding */
    size_t embedding_width;
    struct shape hidden;    /* of rank 0 for a linear model */
    double dropout;         /* for classes; it would bias a number */
    const char *activation; /* NULL for ReLU */
    size_t text_width;      /* 0 for the usual */
};

void mlp_add_layers(const struct draft *draft, const struct mlp_settings *settings);

/* The training that suits such a network and the table: the most epochs, for a run that stops
 * early. The optimizer has no schedule, and is a new reference. */
size_t mlp_batch_size(const struct data_facts *facts);
double mlp_epochs(const struct data_facts *facts);
json_t *mlp_optimizer(double learning_rate);

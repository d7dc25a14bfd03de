/* A moving average of a network's trained weights, for `optimizer.average`. The average is what the
 * network evaluates, exports and predicts with, so it counts as the weights, and those that the
 * optimizer updates count as the optimizer's state. Sparse tables are not averaged, since a step
 * would then have to touch all of their rows. */
#pragma once

#include "base/memory.h"
#include "params/param.h"
#include "params/tensor_list.h"

/* Zeroed, it averages nothing. */
struct weight_average {
    const struct param_list *params;
    double decay;
    float **values; /* for each parameter; NULL for one that has no average, or before the start */
    struct arena memory;
};

/* Borrows `params`, which have their final roles. Returns the memory that it will take. */
size_t weight_average_plan(struct weight_average *average, const struct param_list *params,
                           double decay);
bool weight_average_start(struct weight_average *average, struct error *error);
void weight_average_done(struct weight_average *average);

bool weight_average_covers(const struct weight_average *average, const struct param *param);
/* Where the values of a parameter are that count as the weight. */
float *weight_average_of(const struct weight_average *average, const struct param *param);
/* Adds the updated weights, as the optimizer's state. */
void weight_average_list_updated(const struct weight_average *average, struct tensor_list *list);

/* If `values` is an average that has just been set, training goes on from it. */
void weight_average_adopt(const struct weight_average *average, const float *values);
/* Starts the averages at the parameters' values. */
void weight_average_reset(const struct weight_average *average);
/* How far the update with that index moves an average towards its parameter. */
float weight_average_share(const struct weight_average *average, uint64_t index);
/* After the update with that index. */
void weight_average_update(const struct weight_average *average, uint64_t index, struct team *team);
/* Exchanges the parameters' values with their averages, for a forward pass, and back. */
void weight_average_swap(const struct weight_average *average);

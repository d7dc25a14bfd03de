/* The three products of a layer that multiplies its input by a matrix of weights. */
#pragma once

#include "engine/cuda/operator.h"

enum {
    KERNEL,
    BIAS
};

/* y[rows, units] = factor * x[rows, features] kernel[features, units], and then the epilogue. */
struct projection {
    size_t rows, features, units;
    struct device_array x, kernel;
    bool is_transposed; /* the kernel is stored as [units, features] */
    float factor;
    struct device_epilogue epilogue;
};

/* That of a node's kernel and bias, with the ReLU that it has absorbed. */
struct projection projection_of(const struct node *node, const struct operator_call *call,
                                struct device_array x);

void project(const struct operator_call *call, struct device_matrix y, const struct projection *p);
/* Writes those of dx and the kernel's gradient that are wanted, from a dy in which the epilogue is
 * undone. */
void project_back(const struct operator_call *call, struct device_array dx,
                  struct device_array dkernel, struct device_matrix dy, const struct projection *p);

/* The backward pass of a projection_of. It undoes the epilogue's ReLU in `dy`, by the call's y. */
void projection_backward(const struct operator_call *call, struct device_array dx,
                         struct device_array dy, const struct projection *p);

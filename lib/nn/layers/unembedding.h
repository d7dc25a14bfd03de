/* The arithmetic of a built `unembedding`, for the loss that takes it over and for prediction. */
#pragma once

#include "base/partition.h"
#include "nn/layer.h"

/* Some positions of a batch's sequences, with the layer's input and output for them. */
struct positions {
    size_t count;
    const float *x; /* [count, width] */
    float *logits;  /* [count, vocabulary], or their gradients */
    size_t stride;  /* between rows of `logits` */
};

/* The product that writes the logits. */
struct matmul unembedding_logits(const struct node *node, const struct positions *at);

/* From the gradients of the logits of `ids`, the products for dx[count, width], which the
 * vocabulary's first ids overwrite, and for the kernel's gradient, which is added to. */
struct matmul unembedding_dx(const struct node *node, float *dx, const struct positions *at,
                             struct slice ids);
struct matmul unembedding_dkernel(const struct node *node, float *gradient,
                                  const struct positions *at, struct slice ids);

/* From the logits' gradients, overwrites dx[count, width] unless it is NULL, and adds to the call's
 * `gradients`. Uses the start of its scratch for matmuls. */
void unembedding_differentiate(const struct node *node, float *dx, const struct positions *at,
                               const struct call *call);

/* The arithmetic of a built `unembedding`, for the loss that takes it over and for prediction. */
#pragma once

#include "nn/layer.h"

/* Some positions of a batch's sequences, with the layer's input and output for them. */
struct positions {
    size_t count;
    const float *x; /* [count, width] */
    float *logits;  /* [count, vocabulary], or their gradients */
    size_t stride;  /* between rows of `logits` */
};

/* Writes the logits. `scratch` is a matmul's. */
void unembedding_project(const struct node *node, const struct positions *at,
                         const struct kernels *kernels, float *scratch);

/* From the logits' gradients, overwrites dx[count, width] unless it is NULL, and adds to the call's
 * `gradients`. Uses the start of its scratch for matmuls. */
void unembedding_differentiate(const struct node *node, float *dx, const struct positions *at,
                               const struct call *call);

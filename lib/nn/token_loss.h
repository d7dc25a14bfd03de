/* The end of a model of tokens: an unembedding and softmax cross-entropy as one node, whose output
 * is a verdict on each position. */
#pragma once

#include "nn/loss.h"

/* How the model did at a position. It is all zeros if the position does not count. */
struct token_result {
    float loss; /* as it is minimised */
    float nll;  /* -log p(label): the loss without smoothing */
    /* Of the ids that the label is ranked against, those with a higher logit, and those with the
     * same, itself included. */
    uint32_t above, tied;
};

/* How many positions of labels[rows] count. */
size_t token_loss_count(const struct loss *loss, const float *labels, size_t rows);

/* Whether the built `output` is an unembedding that gives one vector for each of the labels. */
bool token_loss_suits(const struct loss *loss, const struct node *output,
                      const struct field *fields);

/* Stands in for `loss_layer`, with the same inputs. Its state starts with a struct loss. Once it is
 * built, the unembedding is a view of its own input. */
extern const struct layer_type token_loss_layer;

/* The end of a model of tokens: an unembedding and softmax cross-entropy as one node, whose output
 * is a verdict on each position. */
#pragma once

#include "metrics/batch_result.h"
#include "metrics/loss.h"
#include "nn/layer.h"

/* How many positions of labels[rows] count. */
size_t token_loss_count(const struct loss *loss, const int32_t *labels, size_t rows);

/* Whether the built `output` is an unembedding that gives one vector for each of the labels. */
bool token_loss_suits(const struct loss *loss, const struct node *output,
                      const struct field *fields);

/* Stands in for `loss_layer`, with the same inputs. Its state starts with a struct loss. Once it is
 * built, the unembedding is a view of its own input. */
extern const struct layer_type token_loss_layer;

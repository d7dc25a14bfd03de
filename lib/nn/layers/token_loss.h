/* The end of a model of tokens. `token_loss_layer` does the work of an unembedding and of softmax
 * cross-entropy in one node, whose output is a struct token_result for each position.
 *
 * The graph adds it in place of `loss_layer`, with the same inputs, and its state starts with a
 * struct loss too. Once it is built, it reads the unembedding's input and borrows its parameters.
 */
#pragma once

#include "metrics/loss.h"
#include "nn/node.h"

/* How many positions of labels[rows] count towards the loss. */
size_t token_loss_count(const struct loss *loss, const int32_t *labels, size_t rows);

/* Whether the built `output` is an unembedding that gives one vector for each of the labels. */
bool token_loss_suits(const struct loss *loss, const struct node *output,
                      const struct field *fields);

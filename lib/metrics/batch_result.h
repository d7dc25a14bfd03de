/* What a model gives for one batch, as the metrics and predictions read it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* How the model did at a position. It is all zeros if the position does not count. */
struct token_result {
    float loss; /* as it is minimised */
    float nll;  /* -log p(label): the loss without smoothing */
    /* Of the ids that the label is ranked against, those with a higher logit, and those with the
     * same, itself included. */
    uint32_t above, tied;
};

/* How much each row counts in training. */
struct row_weights {
    double (*of)(const void *context, size_t row);
    const void *context;
};

/* The results of a batch, row by row. They are valid until the model's next call. */
struct batch_result {
    size_t rows;
    const float *inputs; /* NULL without `keep_inputs` */
    const float *labels, *outputs, *losses;
    const float *embeddings;    /* only in a prediction, from an engine with an `embedding_size` */
    struct row_weights weights; /* only in an evaluation, which sets them itself */
    /* Where the labels are tokens, there is one result for each, in place of `labels` and `losses`.
     * The `outputs` are then the unembedding's inputs, since its logits are never all in memory at
     * once. */
    const struct token_result *token_results;
    size_t positions; /* the token results of a row */

    bool abandoned; /* see base/abandon.h; the arrays are then undefined */
    /* Whether the step sent gradients or changed running statistics before the point from which it
     * can no longer be abandoned. */
    bool sent_gradients, changed_statistics;
};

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

/* What a batch gave, row by row. It is good until the model's next call. */
struct batch_result {
    size_t rows;
    const float *inputs; /* NULL without `keep_inputs` */
    const float *labels, *outputs, *losses;
    /* With labels that are tokens, one for each of them, in place of `labels` and `losses`. The
     * `outputs` are then what the unembedding reads, since its logits are never all there. */
    const struct token_result *token_results;
    size_t positions; /* the token results of a row */

    bool abandoned; /* see base/abandon.h; the arrays are then undefined */
    /* What it did before the point from which it is no longer abandoned. */
    bool sent_gradients, changed_statistics;
};

/* The loss and the metrics of a run of batches: a training loop, or an evaluation. */
#pragma once

#include "metrics/metric.h"
#include "params/tensor_list.h"

struct tally {
    const struct metric_list *metrics;
    const struct loss *loss;
    /* The loss's total and the number of examples, then each metric's sums. */
    double sums[1 + METRICS_MAX][METRIC_SUMS];
};

/* Borrows both. */
void tally_init(struct tally *tally, const struct metric_list *metrics, const struct loss *loss);
void tally_clear(struct tally *tally);

void tally_add(struct tally *tally, const struct outcome *outcome);

static inline double tally_total_loss(const struct tally *tally) {
    return tally->sums[0][0];
}

static inline size_t tally_examples(const struct tally *tally) {
    return (size_t)tally->sums[0][1];
}

/* {"loss": ..., and each metric by name}. A new reference. */
json_t *tally_values(const struct tally *tally);

/* Adds the arrays that let a loop go on from a checkpoint. */
void tally_list_state(struct tally *tally, struct tensor_list *list);

/* A tally accumulates the loss and the metrics over a run of batches: a training loop, or an
 * evaluation. */
#pragma once

#include "base/memory.h"
#include "base/partition.h"
#include "metrics/metric.h"
#include "params/tensor_list.h"

struct tally {
    const struct metric_list *metrics;
    const struct loss *loss;
    size_t input_count; /* of one example */

    size_t first_sums[METRICS_MAX], sum_count;
    size_t binary_tasks, capacity; /* both 0 unless a metric ranks scores */
    struct arena memory; /* the sums, scores[capacity, binary_tasks], and room for one column */

    /* With several workers, `memory` ends with a small tally for each, of one shard. */
    struct collective *collective;
    size_t shard_count, shard_rows;
};

/* Plans for up to `examples` between two clearings. Borrows the metrics and the loss. An example
 * has `input_count` inputs. */
void tally_init(struct tally *tally, const struct metric_list *metrics, const struct loss *loss,
                size_t input_count, size_t examples);
/* Call this after tally_init to make the tally cover the results of all workers. */
void tally_partition(struct tally *tally, const struct partition *partition);
size_t tally_memory_bytes(const struct tally *tally);
bool tally_start(struct tally *tally, struct error *error);
void tally_done(struct tally *tally);

void tally_clear(struct tally *tally);
/* All workers call this together, each with its own shard, which may have no rows, and all get the
 * same tally. If any of them has abandoned its shard, none adds anything, and all get false. */
bool tally_add(struct tally *tally, const struct batch_result *result);

double tally_total_loss(const struct tally *tally);
size_t tally_examples(const struct tally *tally);

/* {"loss": ..., and each metric by name}. A new reference. */
json_t *tally_values(const struct tally *tally);

/* Add the arrays that let a loop go on from a checkpoint. The sums tell how many scores there are,
 * so they are restored first. */
void tally_list_sums(const struct tally *tally, struct tensor_list *list);
void tally_list_scores(const struct tally *tally, struct tensor_list *list);

/* The metrics' formulas, for the table in metric.c. They agree with scikit-learn's, ties included.
 */
#pragma once

#include "metrics/metric.h"

typedef void metric_adder(double *sums, const struct example *example, const struct metric *metric);
typedef double metric_reader(const double *sums, const struct loss *loss);

/* classes.c */
enum {
    CONFUSION_SUMS = 3
};
metric_adder add_accuracy, add_top_k, add_ndcg, add_confusion, add_nll;
metric_reader read_precision, read_recall, read_f1, read_perplexity;

/* NDCG's sums, for a label that shares the `tied` places after the first `above`. */
void add_discounted_gain(double *sums, size_t above, size_t tied, size_t k);

/* The number of binary tasks that a model's outputs make: one for each output, one class against
 * the rest, except that two classes make the single task "is it class 1?". */
size_t binary_task_count(const struct loss *loss);
void score_binary_tasks(struct score *scores, const struct example *example);

/* tokens.c */
typedef void token_adder(double *sums, const struct token_result *result,
                         const struct metric *metric);
token_adder add_token_accuracy, add_token_top_k, add_token_ndcg, add_token_nll;

/* ranking.c */
double area_under_roc(const struct score *scores, size_t count);
double average_precision(const struct score *scores, size_t count);

/* values.c */
enum {
    R2_SUMS = 3,
    WEIGHTED_LOSS_SUMS = 4
};
metric_adder add_squared_error, add_absolute_error, add_r2, add_inputs, add_weighted_loss;
metric_reader read_root, read_r2, read_weighted_loss;

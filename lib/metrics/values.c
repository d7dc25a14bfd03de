/* Metrics of models that predict numbers, and of the inputs. Any thread. */
#include <math.h>

#include "metrics/formulas.h"

static double error_at(const struct example *example, size_t output) {
    return (double)example->outputs[output] - example->labels[output];
}

void add_squared_error(double *sums, const struct example *example, const struct metric *metric) {
    (void)metric;
    for (size_t i = 0; i < example->loss->outputs; i++)
        sums[0] += error_at(example, i) * error_at(example, i);
    sums[1] += (double)example->loss->outputs;
}

double read_root(const double *sums, const struct loss *loss) {
    return sqrt(metric_ratio(sums, loss));
}

void add_absolute_error(double *sums, const struct example *example, const struct metric *metric) {
    (void)metric;
    for (size_t i = 0; i < example->loss->outputs; i++)
        sums[0] += fabs(error_at(example, i));
    sums[1] += (double)example->loss->outputs;
}

/* The sums that each output has, after the count of examples. The labels' variance is kept by
 * Welford's method, which stays accurate where it is small beside their mean. */
enum {
    ERRORS,
    MEAN,
    SPREAD
};

void add_r2(double *sums, const struct example *example, const struct metric *metric) {
    (void)metric;
    double count = ++*sums++;
    for (size_t i = 0; i < example->loss->outputs; i++, sums += R2_SUMS) {
        double label = example->labels[i], offset = label - sums[MEAN];
        sums[ERRORS] += error_at(example, i) * error_at(example, i);
        sums[MEAN] += offset / count;
        sums[SPREAD] += offset * (label - sums[MEAN]);
    }
}

double read_r2(const double *sums, const struct loss *loss) {
    double count = *sums++, total = 0;
    for (size_t i = 0; i < loss->outputs; i++, sums += R2_SUMS)
        total += sums[SPREAD] > 0 ? 1 - sums[ERRORS] / sums[SPREAD] : sums[ERRORS] == 0;
    return count > 1 ? total / (double)loss->outputs : NAN;
}

void add_inputs(double *sums, const struct example *example, const struct metric *metric) {
    (void)metric;
    for (size_t i = 0; i < example->input_count; i++)
        sums[0] += example->inputs[i];
    sums[1] += (double)example->input_count;
}

/* The second pair of sums is the plain mean, for examples whose weights are all 0. */
void add_weighted_loss(double *sums, const struct example *example, const struct metric *metric) {
    (void)metric;
    if (isnan(example->weight))
        return;
    sums[0] += example->weight * example->loss_value;
    sums[1] += example->weight;
    sums[2] += example->loss_value;
    sums[3] += 1;
}

double read_weighted_loss(const double *sums, const struct loss *loss) {
    return metric_ratio(sums[1] > 0 ? sums : sums + 2, loss);
}

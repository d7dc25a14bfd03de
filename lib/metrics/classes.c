/* The metrics of multi-class and binary classification. Any thread. */
#include <math.h>

#include "metrics/formulas.h"

enum {
    TRUE_POSITIVES,
    PREDICTED,
    ACTUAL
};

/* Returns the index of the largest value, and the first one in a tie. */
static size_t argmax(const float *values, size_t count) {
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        if (values[i] > values[best])
            best = i;
    return best;
}

static size_t true_class(const struct example *example) {
    return loss_takes_class_ids(example->loss) ? (size_t)example->labels[0]
                                               : argmax(example->labels, example->loss->labels);
}

static bool has_two_classes(const struct loss *loss) {
    return loss->type->kind == OUTPUT_CLASSES && loss->outputs == 2;
}

static bool has_many_classes(const struct loss *loss) {
    return loss->type->kind == OUTPUT_CLASSES && loss->outputs > 2;
}

size_t binary_task_count(const struct loss *loss) {
    return has_two_classes(loss) ? 1 : loss->outputs;
}

/* With binary outputs or two classes, the score is the logit of the positive answer. */
static struct score binary_score(const struct example *example, size_t task) {
    if (has_two_classes(example->loss))
        return (struct score){example->outputs[1] - example->outputs[0],
                              (float)(true_class(example) == 1)};
    return (struct score){example->outputs[task], (float)(example->labels[task] > 0.5F)};
}

void score_binary_tasks(struct score *scores, const struct example *example) {
    size_t count = binary_task_count(example->loss);
    if (!has_many_classes(example->loss)) {
        for (size_t i = 0; i < count; i++)
            scores[i] = binary_score(example, i);
        return;
    }
    /* Log-probabilities keep apart scores whose probabilities would all round to 1. */
    size_t top = argmax(example->outputs, count), label = true_class(example);
    double others = 0;
    for (size_t i = 0; i < count; i++)
        others += i == top ? 0 : exp((double)example->outputs[i] - example->outputs[top]);
    for (size_t i = 0; i < count; i++) {
        double shifted = (double)example->outputs[i] - example->outputs[top];
        scores[i] = (struct score){(float)(shifted - log1p(others)), (float)(i == label)};
    }
}

void add_accuracy(double *sums, const struct example *example, const struct metric *metric) {
    (void)metric;
    if (example->loss->type->kind == OUTPUT_CLASSES) {
        sums[0] += argmax(example->outputs, example->loss->outputs) == true_class(example);
        sums[1] += 1;
        return;
    }
    for (size_t i = 0; i < example->loss->outputs; i++) {
        struct score score = binary_score(example, i);
        sums[0] += (score.value > 0) == (score.positive > 0);
        sums[1] += 1;
    }
}

struct class_rank {
    size_t above;      /* classes with a higher logit than the true one */
    size_t tied;       /* with the same, itself included */
    size_t tied_later; /* of those, with a higher number */
};

static struct class_rank rank_true_class(const struct example *example) {
    size_t label = true_class(example);
    float own = example->outputs[label];
    struct class_rank rank = {0};
    for (size_t i = 0; i < example->loss->outputs; i++) {
        bool tied = i == label || example->outputs[i] == own;
        rank.above += !tied && !(example->outputs[i] < own);
        rank.tied += tied;
        rank.tied_later += tied && i > label;
    }
    return rank;
}

void add_top_k(double *sums, const struct example *example, const struct metric *metric) {
    struct class_rank rank = rank_true_class(example);
    sums[0] += rank.above + rank.tied_later < metric->k;
    sums[1] += 1;
}

void add_discounted_gain(double *sums, size_t above, size_t tied, size_t k) {
    for (size_t place = above; place < above + tied && place < k; place++)
        sums[0] += 1 / log2((double)place + 2) / (double)tied;
    sums[1] += 1;
}

void add_ndcg(double *sums, const struct example *example, const struct metric *metric) {
    struct class_rank rank = rank_true_class(example);
    add_discounted_gain(sums, rank.above, rank.tied, metric->k);
}

void add_confusion(double *sums, const struct example *example, const struct metric *metric) {
    const struct loss *loss = example->loss;
    if (has_many_classes(loss)) {
        size_t predicted = argmax(example->outputs, loss->outputs), actual = true_class(example);
        sums[CONFUSION_SUMS * actual + TRUE_POSITIVES] += predicted == actual;
        sums[CONFUSION_SUMS * predicted + PREDICTED] += 1;
        sums[CONFUSION_SUMS * actual + ACTUAL] += 1;
        return;
    }
    double cut = log(metric->threshold / (1 - metric->threshold));
    for (size_t i = 0; i < binary_task_count(loss); i++, sums += CONFUSION_SUMS) {
        struct score score = binary_score(example, i);
        sums[TRUE_POSITIVES] += score.value > cut && score.positive;
        sums[PREDICTED] += score.value > cut;
        sums[ACTUAL] += score.positive;
    }
}

/* Returns the macro average over the binary tasks of TP / (w * predicted + (1 - w) * actual), where
 * w is `predicted_weight` and 0 / 0 is 0. A class that was neither seen nor predicted does not
 * count. */
static double mean_share(const double *sums, const struct loss *loss, double predicted_weight) {
    double total = 0, counted = 0;
    for (size_t i = 0; i < binary_task_count(loss); i++, sums += CONFUSION_SUMS) {
        double whole = predicted_weight * sums[PREDICTED] + (1 - predicted_weight) * sums[ACTUAL];
        total += whole > 0 ? sums[TRUE_POSITIVES] / whole : 0;
        counted += !has_many_classes(loss) || sums[PREDICTED] + sums[ACTUAL] > 0;
    }
    return total / counted;
}

double read_precision(const double *sums, const struct loss *loss) {
    return mean_share(sums, loss, 1);
}

double read_recall(const double *sums, const struct loss *loss) {
    return mean_share(sums, loss, 0);
}

double read_f1(const double *sums, const struct loss *loss) {
    return mean_share(sums, loss, 0.5);
}

static double cross_entropy(const struct example *example) {
    const size_t count = example->loss->outputs;
    const float *logits = example->outputs;
    double top = logits[argmax(logits, count)], sum = 0, value = 0;
    for (size_t i = 0; i < count; i++)
        sum += exp(logits[i] - top);
    double log_sum = top + log(sum);
    if (loss_takes_class_ids(example->loss))
        return log_sum - logits[true_class(example)];
    for (size_t i = 0; i < count; i++)
        value += example->labels[i] * (log_sum - logits[i]);
    return value;
}

void add_nll(double *sums, const struct example *example, const struct metric *metric) {
    (void)metric;
    sums[0] += example->loss->label_smoothing > 0 ? cross_entropy(example) : example->loss_value;
    sums[1] += 1;
}

double read_perplexity(const double *sums, const struct loss *loss) {
    return exp(metric_ratio(sums, loss));
}

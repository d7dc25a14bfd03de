/* The table of the losses that trees can fit. Any thread. */
#include "trees/objective.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"

static void derive_logistic(struct derivatives *out, float *scores, const float *labels,
                            size_t rows, const struct tree_objective *objective,
                            const struct kernels *kernels) {
    const float kept = 1 - objective->smoothing, spread = objective->smoothing / 2;
    kernels->activation_forward(scores, scores, rows, ACTIVATION_SIGMOID);
    for (size_t i = 0; i < rows; i++)
        out[i] = (struct derivatives){scores[i] - (kept * labels[i] + spread),
                                      scores[i] * (1 - scores[i])};
}

static void derive_softmax(struct derivatives *out, float *scores, const float *labels, size_t rows,
                           const struct tree_objective *objective, const struct kernels *kernels) {
    const size_t classes = objective->outputs;
    const float spread = objective->smoothing / (float)classes;
    for (size_t row = 0; row < rows; row++, out += classes, scores += classes) {
        kernels->softmax(scores, scores, classes);
        for (size_t k = 0; k < classes; k++)
            out[k] = (struct derivatives){scores[k] - spread, scores[k] * (1 - scores[k])};
        out[(size_t)labels[row]].gradient -= 1 - objective->smoothing;
    }
}

/* Squared error is Huber's loss with an infinite `delta`. */
static void derive_huber(struct derivatives *out, float *scores, const float *labels, size_t rows,
                         const struct tree_objective *objective, const struct kernels *kernels) {
    (void)kernels;
    const float delta = objective->delta;
    for (size_t i = 0; i < rows; i++) {
        const float miss = scores[i] - labels[i];
        out[i] = (struct derivatives){miss > delta ? delta : miss < -delta ? -delta : miss, 1};
    }
}

/* Absolute error is twice the loss of the quantile 0.5. */
static void derive_quantile(struct derivatives *out, float *scores, const float *labels,
                            size_t rows, const struct tree_objective *objective,
                            const struct kernels *kernels) {
    (void)kernels;
    for (size_t i = 0; i < rows; i++)
        out[i] = (struct derivatives){
            scores[i] == labels[i] ? 0 : (float)(scores[i] > labels[i]) - objective->quantile, 1};
}

static void swap(struct residual *a, struct residual *b) {
    const struct residual kept = *a;
    *a = *b;
    *b = kept;
}

/* Quickselect: the least value such that `quantile` of the weight lies at or below it. */
static double find_quantile(struct residual *residuals, size_t count,
                            const struct tree_objective *objective) {
    double wanted = 0;
    for (size_t i = 0; i < count; i++)
        wanted += (double)residuals[i].weight * objective->quantile;
    while (count > 0 && wanted > 0) {
        const float pivot = residuals[random_bits(0, count) % count].value;
        size_t less = 0, greater = count;
        double weight_less = 0, weight_equal = 0;
        for (size_t i = 0; i < greater;) {
            if (residuals[i].value < pivot) {
                weight_less += residuals[i].weight;
                swap(&residuals[less++], &residuals[i++]);
            } else if (residuals[i].value > pivot) {
                swap(&residuals[--greater], &residuals[i]);
            } else {
                weight_equal += residuals[i++].weight;
            }
        }
        if (wanted <= weight_less) {
            count = less;
            continue;
        }
        wanted -= weight_less + weight_equal;
        if (wanted <= 0 || greater == count)
            return pivot;
        residuals += greater;
        count -= greater;
    }
    return 0;
}

/* Iteratively reweighted means, from the median. */
static double find_huber_center(struct residual *residuals, size_t count,
                                const struct tree_objective *objective) {
    enum {
        ITERATIONS_MAX = 30
    };
    const double delta = objective->delta, tolerance = 1e-4 * fmin(delta, 1);
    double center = find_quantile(residuals, count, objective), change = INFINITY;
    for (size_t i = 0; i < ITERATIONS_MAX && fabs(change) > tolerance; i++) {
        double sum = 0, total = 0;
        for (const struct residual *own = residuals; own < residuals + count; own++) {
            const double miss = own->value - center;
            const double weight = own->weight * (fabs(miss) > delta ? delta / fabs(miss) : 1);
            sum += weight * miss;
            total += weight;
        }
        center += change = total > 0 ? sum / total : 0;
    }
    return center;
}

static const struct objective_type objective_types[] = {
    {"sigmoid_cross_entropy", derive_logistic, .has_logits = true},
    {"softmax_cross_entropy", derive_softmax, .has_logits = true},
    {"mse", derive_huber},
    {"huber", derive_huber, find_huber_center},
    {"mae", derive_quantile, find_quantile},
    {"quantile", derive_quantile, find_quantile},
};

bool objective_init(struct tree_objective *objective, const struct loss *loss, double spread,
                    struct error *error) {
    for (size_t i = 0; i < COUNT_OF(objective_types); i++) {
        if (strcmp(objective_types[i].loss, loss->type->name) != 0)
            continue;
        *objective = (struct tree_objective){
            .type = &objective_types[i],
            .outputs = loss->outputs,
            .smoothing = (float)loss->label_smoothing,
            .delta = loss->delta > 0 ? (float)(loss->delta / spread) : INFINITY,
            .quantile = loss->quantile > 0 ? (float)loss->quantile : 0.5F,
        };
        return true;
    }
    return fail_key(error, "", "loss", "trees cannot be fitted to \"%s\"", loss->type->name);
}

/* A class without rows counts as a small part of one, so that its score is finite. */
static const double least_class_weight = 0.1;

static void fit_classes(float *scores, size_t classes, const float *labels, const float *weights,
                        size_t rows) {
    for (size_t k = 0; k < classes; k++) {
        double weight = 0;
        for (size_t row = 0; row < rows; row++)
            weight += labels[row] == (float)k ? weights[row] : 0;
        scores[k] = (float)log(fmax(weight, least_class_weight) / (double)rows);
    }
}

void objective_fit_constant(float *scores, const struct tree_objective *objective,
                            const float *labels, const float *weights, size_t rows,
                            struct residual *room) {
    double sum = 0, total = 0;
    for (size_t row = 0; row < rows; row++) {
        room[row] = (struct residual){labels[row], weights[row]};
        sum += (double)weights[row] * labels[row];
        total += weights[row];
    }
    if (objective->type->minimise)
        *scores = (float)objective->type->minimise(room, rows, objective);
    else if (objective->type->derive == derive_softmax)
        fit_classes(scores, objective->outputs, labels, weights, rows);
    else if (objective->type->derive == derive_logistic)
        *scores = (float)log(fmax(sum, least_class_weight) / fmax(total - sum, least_class_weight));
    else
        *scores = total > 0 ? (float)(sum / total) : 0;
}

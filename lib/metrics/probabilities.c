/* Softmax and the logistic function. */
#include "metrics/probabilities.h"

#include <math.h>

#include "base/memory.h"

size_t probabilities_count(const struct loss *loss) {
    const enum output_kind kind = loss->type->kind;
    return kind == OUTPUT_VALUES ? 0 : size_max(loss->outputs, kind == OUTPUT_BINARY ? 2 : 1);
}

size_t probabilities_of(double *probabilities, const float *outputs, const struct loss *loss) {
    const size_t count = probabilities_count(loss);
    const float pair[] = {0, *outputs}, *logits = count > loss->outputs ? pair : outputs;
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        best = logits[i] > logits[best] ? i : best;
    if (loss_is_multilabel(loss)) {
        for (size_t i = 0; i < count; i++)
            probabilities[i] = 1 / (1 + exp(-(double)logits[i]));
        return best;
    }
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += probabilities[i] = exp((double)logits[i] - logits[best]);
    for (size_t i = 0; i < count; i++)
        probabilities[i] /= sum;
    return best;
}

/* Sampling with a temperature, from all tokens or from the nucleus (Holtzman et al., 2020). */
#include "generate/sampling.h"

#include <stdlib.h>

#include "kernels/kernels.h"

size_t logits_find_largest(const float *logits, size_t count) {
    size_t best = 0;
    float largest = logits[0];
    for (size_t i = 1; i < count; i++) {
        if (logits[i] > largest) {
            largest = logits[i];
            best = i;
        }
    }
    return best;
}

static int compare_odds(const void *left, const void *right) {
    const struct token_odds *a = left, *b = right;
    if (a->probability != b->probability)
        return a->probability > b->probability ? -1 : 1;
    return a->id < b->id ? -1 : 1;
}

/* Lists the tokens that take part, and returns how many. Those that are below an even share of
 * what the nucleus leaves out cannot be in it, which spares most of the sorting. */
static size_t list_candidates(struct token_odds *odds, const float *probabilities, size_t count,
                              double top_p) {
    const float least = (float)((1 - top_p) / (double)count);
    size_t listed = 0, kept = 0;
    for (size_t i = 0; i < count; i++) {
        odds[listed] = (struct token_odds){probabilities[i], (uint32_t)i};
        listed += probabilities[i] >= least;
    }
    if (top_p == 1)
        return listed;
    qsort(odds, listed, sizeof *odds, compare_odds);
    for (double sum = 0; kept < listed && sum < top_p; kept++)
        sum += odds[kept].probability;
    return kept;
}

size_t sampling_choose(const struct sampling *sampling, float *logits, size_t count, double uniform,
                       struct token_odds *room) {
    static const double exponent_min = -100;
    const size_t best = logits_find_largest(logits, count);
    if (sampling->temperature == 0)
        return best;
    const double largest = logits[best];
    for (size_t i = 0; i < count; i++) {
        const double exponent = (logits[i] - largest) / sampling->temperature;
        logits[i] = (float)(exponent < exponent_min ? exponent_min : exponent);
    }
    kernels_best()->softmax(logits, logits, count);
    const size_t candidates = list_candidates(room, logits, count, sampling->top_p);
    double left = 0;
    for (size_t i = 0; i < candidates; i++)
        left += room[i].probability;
    left *= uniform;
    for (size_t i = 0; i < candidates; i++) {
        left -= room[i].probability;
        if (left < 0)
            return room[i].id;
    }
    return best;
}

/* Computes the exact areas under the ROC and precision-recall curves, with every distinct score as
 * a threshold. Any thread. */
#include <math.h>

#include "metrics/formulas.h"

/* The examples that share one score, and those that score higher. */
struct score_tie {
    double positives, negatives;
    double positives_above, negatives_above;
};

/* Moves on to the next score. After the last, the counts above are the totals. */
static bool next_tie(struct score_tie *tie, const struct score *scores, size_t count) {
    *tie = (struct score_tie){.positives_above = tie->positives_above + tie->positives,
                              .negatives_above = tie->negatives_above + tie->negatives};
    size_t first = (size_t)(tie->positives_above + tie->negatives_above);
    for (size_t i = first; i < count && scores[i].value == scores[first].value; i++) {
        tie->positives += scores[i].positive > 0;
        tie->negatives += !(scores[i].positive > 0);
    }
    return first < count;
}

double area_under_roc(const struct score *scores, size_t count) {
    struct score_tie tie = {0};
    double pairs_in_order = 0;
    while (next_tie(&tie, scores, count))
        pairs_in_order += tie.negatives * (tie.positives_above + tie.positives / 2);
    double pairs = tie.positives_above * tie.negatives_above;
    return pairs > 0 ? pairs_in_order / pairs : NAN;
}

double average_precision(const struct score *scores, size_t count) {
    struct score_tie tie = {0};
    double total = 0;
    while (next_tie(&tie, scores, count)) {
        double hits = tie.positives_above + tie.positives;
        total += tie.positives * hits / (hits + tie.negatives_above + tie.negatives);
    }
    return tie.positives_above > 0 ? total / tie.positives_above : NAN;
}

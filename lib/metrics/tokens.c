/* Metrics of models that choose a token at each position. A label that ties with other ids takes
 * each of their places in equal part, so a model that tells nothing apart scores as a guess would.
 * Any thread. */
#include "base/memory.h"
#include "metrics/formulas.h"

static void add_share_of_first(double *sums, const struct verdict *verdict, size_t k) {
    size_t places = k > verdict->above ? size_min(k - verdict->above, verdict->tied) : 0;
    sums[0] += (double)places / verdict->tied;
    sums[1] += 1;
}

void add_token_accuracy(double *sums, const struct verdict *verdict, const struct metric *metric) {
    (void)metric;
    add_share_of_first(sums, verdict, 1);
}

void add_token_top_k(double *sums, const struct verdict *verdict, const struct metric *metric) {
    add_share_of_first(sums, verdict, metric->k);
}

void add_token_ndcg(double *sums, const struct verdict *verdict, const struct metric *metric) {
    add_discounted_gain(sums, verdict->above, verdict->tied, metric->k);
}

void add_token_surprise(double *sums, const struct verdict *verdict, const struct metric *metric) {
    (void)metric;
    sums[0] += verdict->surprise;
    sums[1] += 1;
}

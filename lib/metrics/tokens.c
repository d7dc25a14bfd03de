/* Metrics of models that choose a token at each position. A label that ties with other ids takes
 * each of their places in equal part, so a model that tells nothing apart scores as a guess would.
 * Any thread. */
#include "base/memory.h"
#include "metrics/formulas.h"

static void add_share_of_first(double *sums, const struct token_result *result, size_t k) {
    size_t places = k > result->above ? size_min(k - result->above, result->tied) : 0;
    sums[0] += (double)places / result->tied;
    sums[1] += 1;
}

void add_token_accuracy(double *sums, const struct token_result *result,
                        const struct metric *metric) {
    (void)metric;
    add_share_of_first(sums, result, 1);
}

void add_token_top_k(double *sums, const struct token_result *result, const struct metric *metric) {
    add_share_of_first(sums, result, metric->k);
}

void add_token_ndcg(double *sums, const struct token_result *result, const struct metric *metric) {
    add_discounted_gain(sums, result->above, result->tied, metric->k);
}

void add_token_nll(double *sums, const struct token_result *result, const struct metric *metric) {
    (void)metric;
    sums[0] += result->nll;
    sums[1] += 1;
}

/* The metrics of models that predict a token at each position. A label that ties with other ids
 * counts equally at each of the tied ranks, so a model whose logits are all equal scores as random
 * guessing would. Any thread. */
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

/* Accumulates the loss and the metrics, example by example in batch order, on the job's thread. */
#include "metrics/tally.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/abandon.h"
#include "base/json.h"
#include "base/text.h"
#include "metrics/formulas.h"

/* The sums before the metrics' own. */
enum {
    TOTAL_LOSS,
    EXAMPLES,
    TOKENS, /* that count; only where the labels are tokens */
};

static double *sums_of(const struct tally *tally) {
    return (double *)tally->memory.base;
}

static struct score *scores_of(const struct tally *tally) {
    return (struct score *)(sums_of(tally) + tally->sum_count);
}

/* A loop has more examples than the tally's capacity only if it was resumed under other
 * settings. */
static size_t scored_examples(const struct tally *tally) {
    return size_min(tally_examples(tally), tally->capacity);
}

void tally_init(struct tally *tally, const struct metric_list *metrics, const struct loss *loss,
                size_t input_count, size_t examples) {
    *tally = (struct tally){metrics, loss, input_count};
    tally->sum_count = TOKENS + (loss->vocabulary > 0);
    for (size_t i = 0; i < metrics->count; i++) {
        const struct metric_type *type = metrics->items[i].type;
        tally->first_sums[i] = tally->sum_count;
        tally->sum_count += type->sums + type->sums_per_output * loss->outputs;
        if (type->of_ranking) {
            tally->binary_tasks = binary_task_count(loss);
            tally->capacity = examples;
        }
    }
}

void tally_partition(struct tally *tally, const struct partition *partition) {
    tally->collective = partition->collective;
    tally->shard_count = partition->workers > 1 ? partition->workers : 0;
    tally->shard_rows = tally->binary_tasks ? partition_largest_shard(partition) : 0;
}

static size_t own_bytes(const struct tally *tally) {
    return size_add(tally->sum_count * sizeof(double),
                    size_mul(tally->capacity, (tally->binary_tasks + 1) * sizeof(struct score)));
}

static size_t shard_bytes(const struct tally *tally) {
    return size_add(tally->sum_count * sizeof(double),
                    size_mul(tally->shard_rows, tally->binary_tasks * sizeof(struct score)));
}

static size_t arena_bytes(const struct tally *tally) {
    return size_add(own_bytes(tally), size_mul(shard_bytes(tally), tally->shard_count));
}

/* Includes the copy that glibc's qsort allocates of what it sorts. */
size_t tally_memory_bytes(const struct tally *tally) {
    return size_add(arena_bytes(tally), size_mul(tally->capacity, sizeof(struct score)));
}

bool tally_start(struct tally *tally, struct error *error) {
    return arena_init(&tally->memory, arena_bytes(tally), "the metrics", error);
}

void tally_done(struct tally *tally) {
    arena_done(&tally->memory);
}

void tally_clear(struct tally *tally) {
    memset(sums_of(tally), 0, tally->sum_count * sizeof(double));
}

static void add_tokens(struct tally *tally, const struct batch_result *result) {
    double *sums = sums_of(tally);
    sums[EXAMPLES] += (double)result->rows;
    for (size_t place = 0; place < result->rows * result->positions; place++) {
        const struct token_result *token = &result->token_results[place];
        if (!token->tied)
            continue;
        sums[TOTAL_LOSS] += token->loss;
        sums[TOKENS] += 1;
        for (size_t i = 0; i < tally->metrics->count; i++) {
            const struct metric *metric = &tally->metrics->items[i];
            metric->type->add_token(sums + tally->first_sums[i], token, metric);
        }
    }
}

static void add_examples(struct tally *tally, const struct batch_result *result) {
    double *sums = sums_of(tally);
    for (size_t row = 0; row < result->rows; row++) {
        struct example example = {
            .loss = tally->loss,
            .outputs = result->outputs + row * tally->loss->outputs,
            .labels = result->labels + row * tally->loss->labels,
            .loss_value = result->losses[row],
            .weight = result->weights.of ? result->weights.of(result->weights.context, row) : NAN,
            .inputs = result->inputs ? result->inputs + row * tally->input_count : NULL,
            .input_count = tally->input_count,
        };
        if (tally_examples(tally) < tally->capacity)
            score_binary_tasks(scores_of(tally) + tally_examples(tally) * tally->binary_tasks,
                               &example);
        sums[TOTAL_LOSS] += example.loss_value;
        sums[EXAMPLES] += 1;
        for (size_t i = 0; i < tally->metrics->count; i++) {
            const struct metric *metric = &tally->metrics->items[i];
            if (metric->type->add)
                metric->type->add(sums + tally->first_sums[i], &example, metric);
        }
    }
}

static void add_outcome(struct tally *tally, const struct batch_result *result) {
    (result->token_results ? add_tokens : add_examples)(tally, result);
}

static struct tally shard_of(const struct tally *tally, size_t rank) {
    struct tally shard = *tally;
    shard.capacity = tally->shard_rows;
    shard.memory.base += own_bytes(tally) + rank * shard_bytes(tally);
    return shard;
}

static void add_tally(struct tally *tally, const struct tally *other) {
    size_t scored = scored_examples(tally);
    memcpy(scores_of(tally) + scored * tally->binary_tasks, scores_of(other),
           size_min(scored_examples(other), tally->capacity - scored) * tally->binary_tasks *
               sizeof(struct score));
    for (size_t i = 0; i < tally->sum_count; i++)
        sums_of(tally)[i] += sums_of(other)[i];
}

/* A negative count of examples marks an abandoned shard, which saves the workers a separate
 * exchange in each step. */
static bool add_shards(struct tally *tally, const struct batch_result *result) {
    struct tally shard = shard_of(tally, collective_rank(tally->collective));
    tally_clear(&shard);
    if (result->abandoned)
        sums_of(&shard)[EXAMPLES] = -1;
    else
        add_outcome(&shard, result);
    collective_all_gather(tally->collective, shard_of(tally, 0).memory.base, shard_bytes(tally));
    for (size_t rank = 0; rank < tally->shard_count; rank++) {
        shard = shard_of(tally, rank);
        if (sums_of(&shard)[EXAMPLES] < 0)
            return false;
    }
    for (size_t rank = 0; rank < tally->shard_count; rank++) {
        shard = shard_of(tally, rank);
        add_tally(tally, &shard);
    }
    return true;
}

bool tally_add(struct tally *tally, const struct batch_result *result) {
    if (tally->shard_count > 0)
        return add_shards(tally, result);
    if (!result->abandoned)
        add_outcome(tally, result);
    return !result->abandoned;
}

double tally_total_loss(const struct tally *tally) {
    return sums_of(tally)[TOTAL_LOSS];
}

size_t tally_examples(const struct tally *tally) {
    /* The count is clamped because it may have come from a file. */
    return (size_t)fmin(fmax(sums_of(tally)[EXAMPLES], 0), 0x1p62);
}

static int highest_first(const void *a, const void *b) {
    float first = ((const struct score *)a)->value, second = ((const struct score *)b)->value;
    return (first < second) - (first > second);
}

/* A binary task for which the metric is NaN, such as one without positives, does not count. */
static double mean_over_binary_tasks(const struct tally *tally, const struct metric_type *type) {
    size_t count = scored_examples(tally);
    struct score *column = scores_of(tally) + tally->capacity * tally->binary_tasks;
    double total = 0, counted = 0;
    for (size_t task = 0; task < tally->binary_tasks && !abandon_is_due(); task++) {
        for (size_t i = 0; i < count; i++) {
            column[i] = scores_of(tally)[i * tally->binary_tasks + task];
            if (isnan(column[i].value))
                return NAN;
        }
        qsort(column, count, sizeof *column, highest_first);
        double value = type->of_ranking(column, count);
        total += isnan(value) ? 0 : value;
        counted += !isnan(value);
    }
    return counted > 0 ? total / counted : NAN;
}

json_t *tally_values(const struct tally *tally) {
    const double *sums = sums_of(tally);
    double terms = tally->loss->vocabulary ? fmax(sums[TOKENS], 1) : sums[EXAMPLES];
    json_t *values = json_pack("{s:o}", "loss", json_measure(sums[TOTAL_LOSS] / terms));
    for (size_t i = 0; i < tally->metrics->count; i++) {
        const struct metric *metric = &tally->metrics->items[i];
        double value = metric->type->of_ranking
                           ? mean_over_binary_tasks(tally, metric->type)
                           : metric->type->value(sums + tally->first_sums[i], tally->loss);
        json_object_set_new(values, metric->name, json_measure(value));
    }
    return values;
}

void tally_list_sums(const struct tally *tally, struct tensor_list *list) {
    tensor_list_add(list, text_new("loop/sums"), DTYPE_F64, (struct shape){1, {tally->sum_count}},
                    sums_of(tally));
}

void tally_list_scores(const struct tally *tally, struct tensor_list *list) {
    if (tally->memory.base && scored_examples(tally) > 0)
        tensor_list_add(list, text_new("loop/scores"), DTYPE_F32,
                        (struct shape){3, {scored_examples(tally), tally->binary_tasks, 2}},
                        scores_of(tally));
}

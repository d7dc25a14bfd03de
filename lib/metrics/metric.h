/* The definition of a metric. A metric is computed either from sums over examples or from the
 * examples' scores, so its value does not depend on the batch size or on how the examples are
 * divided among workers. */
#pragma once

#include "base/extension.h"
#include "metrics/batch_result.h"
#include "metrics/loss.h"

enum {
    METRICS_MAX = 16
};

/* The metric that takes the place of the loss in choosing the best step, if a spec has it. */
#define WEIGHTED_LOSS "weighted_loss"

enum goal {
    GOAL_MIN,
    GOAL_MAX
};

enum {
    ALL_OUTPUT_KINDS = 1 << OUTPUT_CLASSES | 1 << OUTPUT_BINARY | 1 << OUTPUT_VALUES
};

struct metric {
    const struct metric_type *type;
    const char *name; /* in logs */
    struct key_path path;
    size_t k;
    double threshold;
};

/* One example, as a metric sees it. */
struct example {
    const struct loss *loss;
    const float *outputs, *labels;
    float loss_value;
    double weight;       /* NaN in training */
    const float *inputs; /* only for a metric that `reads_inputs` */
    size_t input_count;
};

/* An example's score in one binary task, and its label: `positive` is 1 or 0. */
struct score {
    float value, positive;
};

struct metric_type {
    const char *name;
    const struct key *keys; /* offsets into struct metric; may be NULL */
    enum goal goal;
    unsigned kinds; /* a bit for each enum output_kind that it can read */
    bool reads_inputs;

    /* Most metrics keep `sums` sums, and `sums_per_output` more for each of the model's outputs. */
    size_t sums, sums_per_output;
    void (*add)(double *sums, const struct example *example, const struct metric *metric);
    double (*value)(const double *sums, const struct loss *loss);
    /* A ranking metric is instead the mean of this function over the binary tasks. It gets a task's
     * scores in descending order, and may return NaN. */
    double (*of_ranking)(const struct score *scores, size_t count);
    /* Takes the place of `add` where the labels are tokens, for each one that counts. May be NULL.
     */
    void (*add_token)(double *sums, const struct token_result *result, const struct metric *metric);
};

/* sums[0] / sums[1], the `value` of a mean. */
double metric_ratio(const double *sums, const struct loss *loss);

struct metric_list {
    struct metric items[METRICS_MAX];
    size_t count;
};

/* Reads the list at `path`: names, or objects with a `type`. The metrics borrow from it. */
bool metric_list_read(struct metric_list *metrics, json_t *list, const char *path,
                      const struct extension *extensions, struct error *error);

/* Checks that each can read what a model with this loss gives. */
bool metric_list_check(const struct metric_list *metrics, const struct loss *loss,
                       struct error *error);

/* The goal of the metric of that name in a spec's `list`, which may be NULL, or else of the
 * built-in one. Any other figure, such as the loss, is better low. */
enum goal metric_goal_of(json_t *list, const char *name);

bool metric_list_reads_inputs(const struct metric_list *metrics);

/* The JSON Schema of a metric; see base/schema.h. */
json_t *metric_schema(void);

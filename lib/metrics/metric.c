/* The table of built-in metrics, and reading them from a spec. Any thread. */
#include "metrics/metric.h"

#include <string.h>

#include "base/memory.h"
#include "base/schema.h"
#include "metrics/formulas.h"

enum {
    CLASSES = 1 << OUTPUT_CLASSES,
    CHOICES = CLASSES | 1 << OUTPUT_BINARY,
    VALUES = 1 << OUTPUT_VALUES,
};

double metric_ratio(const double *sums, const struct loss *loss) {
    (void)loss;
    return sums[0] / sums[1];
}

static const struct key common_keys[] = {
    {"type", KEY_PICKED},
    {"name", KEY_NAME, offsetof(struct metric, name), "what to call it in the logs"},
    {0},
};

static const struct key top_5_keys[] = {
    {"k", KEY_SIZE, offsetof(struct metric, k), "how many of the first guesses count",
     .fallback = "5", .min = 1, .max = 1e9},
    {0},
};

static const struct key top_10_keys[] = {
    {"k", KEY_SIZE, offsetof(struct metric, k), "how many of the first guesses count",
     .fallback = "10", .min = 1, .max = 1e9},
    {0},
};

static const struct key threshold_keys[] = {
    {"threshold", KEY_NUMBER, offsetof(struct metric, threshold),
     "the probability above which the answer is yes", .fallback = "0.5", .max = 1},
    {0},
};

static const struct metric_type metric_types[] = {
    {"accuracy", NULL, GOAL_MAX, CHOICES, .sums = 2, 0, add_accuracy, metric_ratio,
     .add_token = add_token_accuracy},
    {"top_k_accuracy", top_5_keys, GOAL_MAX, CLASSES, .sums = 2, 0, add_top_k, metric_ratio,
     .add_token = add_token_top_k},
    {"hit_rate", top_10_keys, GOAL_MAX, CLASSES, .sums = 2, 0, add_top_k, metric_ratio,
     .add_token = add_token_top_k},
    {"ndcg", top_10_keys, GOAL_MAX, CLASSES, .sums = 2, 0, add_ndcg, metric_ratio,
     .add_token = add_token_ndcg},
    {"perplexity", NULL, GOAL_MIN, CLASSES, .sums = 2, 0, add_nll, read_perplexity,
     .add_token = add_token_nll},
    {"precision", threshold_keys, GOAL_MAX, CHOICES, .sums = 0, CONFUSION_SUMS, add_confusion,
     read_precision},
    {"recall", threshold_keys, GOAL_MAX, CHOICES, .sums = 0, CONFUSION_SUMS, add_confusion,
     read_recall},
    {"f1", threshold_keys, GOAL_MAX, CHOICES, .sums = 0, CONFUSION_SUMS, add_confusion, read_f1},
    {"auc", NULL, GOAL_MAX, CHOICES, .of_ranking = area_under_roc},
    {"auc_pr", NULL, GOAL_MAX, CHOICES, .of_ranking = average_precision},
    {"rmse", NULL, GOAL_MIN, VALUES, .sums = 2, 0, add_squared_error, read_root},
    {"mae", NULL, GOAL_MIN, VALUES, .sums = 2, 0, add_absolute_error, metric_ratio},
    {"r2", NULL, GOAL_MAX, VALUES, .sums = 1, R2_SUMS, add_r2, read_r2},
    {"mean_input", NULL, GOAL_MIN, ALL_OUTPUT_KINDS, .reads_inputs = true, 2, 0, add_inputs,
     metric_ratio},
    {WEIGHTED_LOSS, NULL, GOAL_MIN, ALL_OUTPUT_KINDS, .sums = WEIGHTED_LOSS_SUMS, 0,
     add_weighted_loss, read_weighted_loss},
};

static const char *metric_name_at(size_t index) {
    return index < COUNT_OF(metric_types) ? metric_types[index].name : NULL;
}

static const struct key type_key = {"type",       KEY_CHOICE,       0,
                                    "the metric", .required = true, .choice_at = metric_name_at};

static bool read_metric(struct metric *metric, json_t *value, const struct extension *extensions,
                        struct error *error) {
    int index;
    metric->type = extension_find(extensions, EXTENSION_METRIC, value, type_key.name);
    if (!metric->type && !keys_read_type(value, metric->path.text, &type_key, &index, error))
        return false;
    metric->type = metric->type ? metric->type : &metric_types[index];
    metric->name = metric->type->name;
    struct key_set sets[] = {{common_keys, metric}, {metric->type->keys, metric}};
    return keys_read_options(value, metric->path.text, sets, COUNT_OF(sets), error);
}

static bool is_taken(const struct metric_list *metrics, const char *name) {
    static const char *const reported[] = {"loss", "examples", "learning_rate", "steps_per_second",
                                           "loss_scale"};
    for (size_t i = 0; i < COUNT_OF(reported); i++)
        if (strcmp(reported[i], name) == 0)
            return true;
    for (size_t i = 0; i < metrics->count; i++)
        if (strcmp(metrics->items[i].name, name) == 0)
            return true;
    return false;
}

bool metric_list_read(struct metric_list *metrics, json_t *list, const char *path,
                      const struct extension *extensions, struct error *error) {
    for (metrics->count = 0; metrics->count < json_array_size(list); metrics->count++) {
        struct metric *metric = &metrics->items[metrics->count];
        *metric = (struct metric){.path = key_path("%s[%zu]", path, metrics->count)};
        if (!read_metric(metric, json_array_get(list, metrics->count), extensions, error))
            return false;
        if (is_taken(metrics, metric->name)) {
            error_set_key(error, metric->path.text, "", "the name \"%s\" is taken", metric->name);
            return fail_hint(error, "write the metric as an object with a type and another name");
        }
    }
    return true;
}

static bool check_reads_tokens(const struct metric_list *metrics, struct error *error) {
    for (size_t i = 0; i < metrics->count; i++) {
        const struct metric *metric = &metrics->items[i];
        if (metric->type->add_token)
            continue;
        error_set_key(error, metric->path.text, "", "%s does not go with a label at each position",
                      metric->type->name);
        return fail_hint(error, "use accuracy, top_k_accuracy, hit_rate, ndcg or perplexity");
    }
    return true;
}

bool metric_list_check(const struct metric_list *metrics, const struct loss *loss,
                       struct error *error) {
    if (loss->vocabulary)
        return check_reads_tokens(metrics, error);
    bool comparable = loss->labels == loss->outputs || loss_takes_class_ids(loss);
    for (size_t i = 0; i < metrics->count; i++) {
        const struct metric *metric = &metrics->items[i];
        bool reads_anything = metric->type->kinds == ALL_OUTPUT_KINDS;
        if (!reads_anything && !(comparable && metric->type->kinds >> loss->type->kind & 1))
            return fail_key(error, metric->path.text, "", "%s does not go with the loss %s",
                            metric->type->name, loss->type->name);
        if (metric->type->keys == threshold_keys && metric->threshold != 0.5 &&
            loss->type->kind == OUTPUT_CLASSES && loss->outputs > 2)
            return fail_key(error, metric->path.text, "threshold",
                            "applies to yes-or-no answers, and the model has %zu classes",
                            loss->outputs);
    }
    return true;
}

enum goal metric_goal_of(json_t *list, const char *name) {
    struct metric_list metrics = {0};
    struct error unreadable;
    if (list && metric_list_read(&metrics, list, "", NULL, &unreadable))
        for (size_t i = 0; i < metrics.count; i++)
            if (strcmp(metrics.items[i].name, name) == 0)
                return metrics.items[i].type->goal;
    for (size_t i = 0; i < COUNT_OF(metric_types); i++)
        if (strcmp(metric_types[i].name, name) == 0)
            return metric_types[i].goal;
    return GOAL_MIN;
}

bool metric_list_reads_inputs(const struct metric_list *metrics) {
    for (size_t i = 0; i < metrics->count; i++)
        if (metrics->items[i].type->reads_inputs)
            return true;
    return false;
}

static json_t *variant_schema(size_t index) {
    return SCHEMA_OBJECT(common_keys, metric_types[index].keys);
}

json_t *metric_schema(void) {
    return schema_name_or_variants(&type_key, variant_schema);
}

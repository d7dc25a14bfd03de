/* The table of metrics. Any thread. */
#include "metrics/metric.h"

#include <string.h>

#include "base/memory.h"

enum {
    CLASSES = 1 << OUTPUT_CLASSES
};

/* The first of the largest. */
static size_t argmax(const float *values, size_t count) {
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        if (values[i] > values[best])
            best = i;
    return best;
}

static size_t true_class(const struct example *example) {
    return loss_takes_class_ids(example->loss) ? (size_t)example->labels[0]
                                               : argmax(example->labels, example->loss->labels);
}

static double ratio(const double *sums) {
    return sums[0] / sums[1];
}

static void add_accuracy(double *sums, const struct example *example, const struct metric *metric) {
    (void)metric;
    sums[0] += argmax(example->outputs, example->loss->outputs) == true_class(example);
    sums[1] += 1;
}

static const struct metric_type metric_types[] = {
    {"accuracy", NULL, GOAL_MAX, CLASSES, add_accuracy, ratio},
};

static const char *metric_name_at(size_t index) {
    return index < COUNT_OF(metric_types) ? metric_types[index].name : NULL;
}

static bool read_metric(struct metric *metric, json_t *value, struct error *error) {
    static const struct key type_keys[] = {
        {"type", KEY_CHOICE, 0, "the metric", .required = true, .choice_at = metric_name_at},
        {0},
    };
    int index;
    if (!keys_read_type(value, metric->path.text, type_keys, &index, error))
        return false;
    metric->type = &metric_types[index];
    metric->name = metric->type->name;
    struct key_set sets[] = {{type_keys, &index}, {metric->type->keys, metric}};
    return keys_read_options(value, metric->path.text, sets, COUNT_OF(sets), error);
}

bool metric_list_read(struct metric_list *metrics, json_t *list, const char *path,
                      struct error *error) {
    metrics->count = json_array_size(list);
    for (size_t i = 0; i < metrics->count; i++) {
        struct metric *metric = &metrics->items[i];
        *metric = (struct metric){.path = key_path("%s[%zu]", path, i)};
        if (!read_metric(metric, json_array_get(list, i), error))
            return false;
        for (size_t j = 0; j < i; j++)
            if (strcmp(metrics->items[j].name, metric->name) == 0)
                return fail_key(error, metric->path.text, "", "\"%s\" is listed twice",
                                metric->name);
    }
    return true;
}

bool metric_list_check(const struct metric_list *metrics, const struct loss *loss,
                       struct error *error) {
    for (size_t i = 0; i < metrics->count; i++) {
        const struct metric *metric = &metrics->items[i];
        if (!(metric->type->kinds >> loss->type->kind & 1))
            return fail_key(error, metric->path.text, "", "%s does not go with the loss %s",
                            metric->type->name, loss->type->name);
    }
    return true;
}

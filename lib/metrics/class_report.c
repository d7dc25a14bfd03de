/* Every curve is that of a binary task: the second of two classes against the first, or else all
 * pairs of an example and a class taken together. */
#include "metrics/class_report.h"

#include <math.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/memory.h"

enum {
    CURVE_POINTS = 200, /* about */
    CALIBRATION_BINS = 10,
};

/* A case of a binary task. */
struct ranked_case {
    double probability;
    bool is_positive;
};

struct binary_task {
    struct ranked_case *cases; /* by falling probability */
    size_t count, positives;
};

static int compare_cases(const void *a, const void *b) {
    const double x = ((const struct ranked_case *)a)->probability;
    const double y = ((const struct ranked_case *)b)->probability;
    return (x < y) - (x > y);
}

/* Takes every `stride`th of the predictions' cells, from `first` on. */
static struct binary_task rank_cases(struct ranked_case *room,
                                     const struct class_predictions *predictions, size_t first,
                                     size_t stride) {
    struct binary_task task = {room};
    for (size_t at = first; at < predictions->examples * predictions->classes; at += stride) {
        room[task.count++] =
            (struct ranked_case){predictions->probabilities[at], predictions->is_true[at]};
        task.positives += predictions->is_true[at];
    }
    qsort(room, task.count, sizeof *room, compare_cases);
    return task;
}

/* What a threshold makes of a task: all cases before `taken` are predicted to be positive. */
struct operating_point {
    size_t taken, hits;
};

/* Moves past the cases that share the next probability. Returns false at the end. */
static bool lower_threshold(struct operating_point *point, const struct binary_task *task) {
    if (point->taken == task->count)
        return false;
    const double threshold = task->cases[point->taken].probability;
    while (point->taken < task->count && task->cases[point->taken].probability == threshold)
        point->hits += task->cases[point->taken++].is_positive;
    return true;
}

/* As in scikit-learn, 0 / 0 is 0. */
static double share(size_t part, size_t whole) {
    return whole ? (double)part / (double)whole : 0;
}

static json_t *describe_scores(size_t hits, size_t predicted, size_t actual) {
    return json_pack("{s:f, s:f, s:f}", "precision", share(hits, predicted), "recall",
                     share(hits, actual), "f1", share(2 * hits, predicted + actual));
}

/* The areas are null for a task whose cases are all alike. */
static json_t *describe_areas(const struct binary_task *task) {
    const double positives = (double)task->positives, negatives = (double)task->count - positives;
    double roc = 0, precision = 0;
    for (struct operating_point point = {0}, last = {0}; lower_threshold(&point, task);
         last = point) {
        const size_t misses = point.taken - point.hits - (last.taken - last.hits);
        roc += (double)misses * (double)(point.hits + last.hits) / 2;
        precision += (double)(point.hits - last.hits) * share(point.hits, point.taken);
    }
    return json_pack("{s:o, s:o}", "auc", json_measure(roc / (positives * negatives)),
                     "average_precision", json_measure(precision / positives));
}

/* Classes */

static json_t *describe_class(const struct class_predictions *predictions, size_t index,
                              struct ranked_case *room) {
    const struct binary_task task = rank_cases(room, predictions, index, predictions->classes);
    size_t hits = 0, predicted = 0;
    for (size_t at = index; at < task.count * predictions->classes; at += predictions->classes) {
        predicted += predictions->is_predicted[at];
        hits += predictions->is_predicted[at] && predictions->is_true[at];
    }
    json_t *row = json_pack("{s:O, s:o}", "label", json_array_get(predictions->labels, index),
                            "support", json_size(task.positives));
    json_object_update_new(row, describe_scores(hits, predicted, task.positives));
    json_object_update_new(row, describe_areas(&task));
    return row;
}

static size_t find_class(const bool *row) {
    size_t index = 0;
    while (!row[index])
        index++;
    return index;
}

static json_t *describe_confusion(const struct class_predictions *predictions) {
    const size_t classes = predictions->classes;
    size_t *counts = memory_new(classes * classes, sizeof *counts);
    for (size_t at = 0; at < predictions->examples * classes; at += classes)
        counts[find_class(predictions->is_true + at) * classes +
               find_class(predictions->is_predicted + at)]++;
    json_t *rows = json_array();
    for (size_t i = 0; i < classes * classes; i++) {
        if (i % classes == 0)
            json_array_append_new(rows, json_array());
        json_array_append_new(json_array_get(rows, i / classes), json_size(counts[i]));
    }
    free(counts);
    return json_pack("{s:O, s:o}", "labels", predictions->labels, "counts", rows);
}

/* Curves */

static void append(json_t *curve, const char *name, json_t *value) {
    if (!json_object_get(curve, name))
        json_object_set_new(curve, name, json_array());
    json_array_append_new(json_object_get(curve, name), value);
}

/* It keeps the first and the last threshold, and one at each step along the ROC curve. */
static void add_ranking_curves(json_t *curves, const struct binary_task *task) {
    const size_t negatives = task->count - task->positives;
    if (task->positives == 0 || negatives == 0)
        return;
    json_t *roc = json_object(), *precision = json_object();
    double next_length = 0;
    for (struct operating_point point = {0}; lower_threshold(&point, task);) {
        const double recall = share(point.hits, task->positives);
        const double fallout = share(point.taken - point.hits, negatives);
        if (recall + fallout < next_length && point.taken < task->count)
            continue;
        next_length = recall + fallout + 2.0 / CURVE_POINTS;
        const double threshold = task->cases[point.taken - 1].probability;
        append(roc, "threshold", json_real(threshold));
        append(roc, "false_positive_rate", json_real(fallout));
        append(roc, "true_positive_rate", json_real(recall));
        append(precision, "threshold", json_real(threshold));
        append(precision, "recall", json_real(recall));
        append(precision, "precision", json_real(share(point.hits, point.taken)));
    }
    json_object_set_new(curves, "roc", roc);
    json_object_set_new(curves, "precision_recall", precision);
}

/* A bin includes its upper edge, and one without cases is left out. */
static json_t *describe_calibration(const struct binary_task *task) {
    json_t *curve = json_object();
    size_t end = task->count;
    for (size_t bin = 1; bin <= CALIBRATION_BINS; bin++) {
        const double edge = bin < CALIBRATION_BINS ? (double)bin * (1.0 / CALIBRATION_BINS) : 1;
        size_t count = 0, positives = 0;
        double sum = 0;
        for (; end > 0 && task->cases[end - 1].probability <= edge; end--, count++) {
            sum += task->cases[end - 1].probability;
            positives += task->cases[end - 1].is_positive;
        }
        if (count == 0)
            continue;
        append(curve, "predicted", json_real(sum / (double)count));
        append(curve, "observed", json_real(share(positives, count)));
        append(curve, "count", json_size(count));
    }
    return curve;
}

static json_t *describe_thresholds(const struct binary_task *task) {
    static const int percents[] = {99, 98, 95, 90, 85, 80, 75, 70, 65, 60, 55, 50,
                                   45, 40, 35, 30, 25, 20, 15, 10, 5,  2,  1};
    json_t *rows = json_array();
    struct operating_point point = {0};
    for (size_t i = 0; i < COUNT_OF(percents); i++) {
        const double threshold = percents[i] / 100.0;
        while (point.taken < task->count && task->cases[point.taken].probability >= threshold)
            point.hits += task->cases[point.taken++].is_positive;
        const size_t missed = task->positives - point.hits;
        const size_t rejected = task->count - point.taken - missed;
        json_t *row = json_pack("{s:f}", "threshold", threshold);
        json_object_update_new(row, describe_scores(point.hits, point.taken, task->positives));
        json_object_update_new(row,
                               json_pack("{s:f, s:o, s:o, s:o, s:o}", "accuracy",
                                         share(point.hits + rejected, task->count),
                                         "true_positives", json_size(point.hits), "false_positives",
                                         json_size(point.taken - point.hits), "false_negatives",
                                         json_size(missed), "true_negatives", json_size(rejected)));
        json_array_insert_new(rows, 0, row);
    }
    return rows;
}

bool class_report_add(json_t *report, const struct class_predictions *predictions,
                      struct error *error) {
    const size_t classes = predictions->classes;
    const bool is_binary = classes == 2 && !predictions->is_multilabel;
    struct arena memory;
    if (!arena_init(&memory,
                    predictions->examples * (is_binary ? 1 : classes) * sizeof(struct ranked_case),
                    "the report", error))
        return false;
    struct ranked_case *room = (struct ranked_case *)memory.base;
    if (!predictions->is_multilabel && classes <= CONFUSION_CLASSES_MAX)
        json_object_set_new(report, "confusion", describe_confusion(predictions));
    for (size_t i = 0; i < classes; i++)
        append(report, "classes", describe_class(predictions, i, room));

    const struct binary_task task = rank_cases(room, predictions, is_binary, is_binary ? 2 : 1);
    json_t *curves =
        json_pack("{s:O?}", "positive", is_binary ? json_array_get(predictions->labels, 1) : NULL);
    json_object_update_new(curves, describe_areas(&task));
    add_ranking_curves(curves, &task);
    json_object_set_new(curves, "calibration", describe_calibration(&task));
    json_object_set_new(report, "curves", curves);
    if (is_binary)
        json_object_set_new(report, "thresholds", describe_thresholds(&task));
    arena_done(&memory);
    return true;
}

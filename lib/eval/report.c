/* The examples are predicted in a random order until all are done or the time is up, so a report of
 * a slow model or of a huge set is that of a fair sample. The speed that this shows then sizes the
 * work for the importance of columns. */
#include "eval/report.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/warnings.h"
#include "eval/importance.h"
#include "metrics/class_report.h"
#include "metrics/probabilities.h"
#include "metrics/residuals.h"

enum {
    OUTPUTS_MAX = 1 << 21, /* over all examples */
    FIRST_ROWS = 16,
    WORST_COUNT = 20,
};

static const double predicting_seconds = 15, importance_seconds = 10;

struct reporting {
    struct held_out set;
    struct deciding_metric metric;
    struct predictions predictions;
    size_t count; /* of the examples that have been predicted */
    double seconds;
    json_t *report;
    json_t *labels;
    struct arena class_memory;
    struct class_predictions classes; /* zeroed for a regressor */
};

static json_t *warnings_of(const struct reporting *reporting) {
    return json_object_get(reporting->report, "warnings");
}

/* Each round takes as many as all before it, or as many as there is time left for. */
static bool predict_in_time(struct reporting *reporting, struct error *error) {
    struct held_out *set = &reporting->set;
    const size_t most = size_min(set->count, size_div_up(OUTPUTS_MAX, set->loss->outputs));
    if (!predictions_init(&reporting->predictions, set->loss, most, error))
        return false;
    const double start = clock_monotonic();
    for (size_t next = size_min(FIRST_ROWS, most); next > 0;) {
        if (!held_out_predict(set, &reporting->predictions, reporting->count,
                              set->indices + reporting->count, next, NULL, error))
            return false;
        const double done = (double)(reporting->count += next);
        reporting->seconds = fmax(clock_monotonic() - start, 1e-6);
        const double affordable = done * fmax(predicting_seconds / reporting->seconds - 1, 0);
        next = size_min((size_t)fmin(done, affordable), most - reporting->count);
    }
    if (reporting->count < set->count)
        warnings_add(warnings_of(reporting),
                     "the report is of a random %zu of the %zu examples, to keep it quick",
                     reporting->count, set->count);
    for (size_t i = 0; i < reporting->count * set->loss->outputs; i++)
        if (!isfinite(reporting->predictions.outputs[i]))
            return fail(error, ERROR_BAD_DATA, "the model's output for example %zu is not finite",
                        set->indices[i / set->loss->outputs]);
    return true;
}

/* Classifiers */

static void mark_truth(bool *is_true, const float *labels, const struct loss *loss) {
    if (loss_takes_class_ids(loss)) {
        is_true[(size_t)*labels] = true;
    } else if (loss_is_multilabel(loss)) {
        for (size_t i = 0; i < loss->labels; i++)
            is_true[i] = labels[i] > 0.5F;
    } else if (loss->type->kind == OUTPUT_BINARY) {
        is_true[*labels > 0.5F] = true;
    } else {
        size_t best = 0;
        for (size_t i = 1; i < loss->labels; i++)
            best = labels[i] > labels[best] ? i : best;
        is_true[best] = true;
    }
}

static bool add_classes(struct reporting *reporting, struct error *error) {
    const struct loss *loss = reporting->set.loss;
    const struct predictions *predictions = &reporting->predictions;
    const size_t classes = probabilities_count(loss), cells = reporting->count * classes;
    if (!arena_init(&reporting->class_memory, cells * (sizeof(double) + 2 * sizeof(bool)),
                    "the report", error))
        return false;
    double *probabilities = (double *)reporting->class_memory.base;
    bool *is_true = (bool *)(probabilities + cells), *is_predicted = is_true + cells;
    for (size_t row = 0; row < reporting->count; row++) {
        const float *outputs = predictions->outputs + row * loss->outputs;
        const size_t best = probabilities_of(probabilities + row * classes, outputs, loss);
        for (size_t i = 0; i < classes; i++)
            is_predicted[row * classes + i] = loss_is_multilabel(loss) ? outputs[i] > 0 : i == best;
        mark_truth(is_true + row * classes, predictions->labels + row * loss->labels, loss);
    }
    reporting->labels = held_out_labels(&reporting->set);
    reporting->classes = (struct class_predictions){
        reporting->count, classes,     loss_is_multilabel(loss), reporting->labels, probabilities,
        is_true,          is_predicted};
    if (classes > CONFUSION_CLASSES_MAX && !loss_is_multilabel(loss))
        warnings_add(warnings_of(reporting),
                     "the confusion matrix is left out, since there are more than %d classes",
                     CONFUSION_CLASSES_MAX);
    return class_report_add(reporting->report, &reporting->classes, error);
}

/* The class that `marks` has for a row, or all of them as an array if it is multilabel. */
static json_t *describe_marked(const struct class_predictions *classes, const bool *marks,
                               size_t row, double *probability) {
    json_t *list = json_array();
    for (size_t i = 0, at = row * classes->classes; i < classes->classes; i++, at++) {
        if (marks[at]) {
            json_array_append(list, json_array_get(classes->labels, i));
            *probability = classes->probabilities[at];
        }
    }
    json_t *marked = json_incref(classes->is_multilabel ? list : json_array_get(list, 0));
    json_decref(list);
    return marked;
}

/* Regressors */

static double offset_of(const struct reporting *reporting) {
    return dataset_preprocessor(reporting->set.dataset)->labels.offset;
}

static bool add_residuals(const struct reporting *reporting, struct error *error) {
    const struct predictions *predictions = &reporting->predictions;
    json_t *residuals = residuals_describe(predictions->labels, predictions->outputs,
                                           reporting->count * reporting->set.loss->outputs,
                                           offset_of(reporting), error);
    return json_object_set_new(reporting->report, "residuals", residuals) == 0;
}

static json_t *describe_values(const struct reporting *reporting, const float *values, size_t row) {
    enum {
        SHOWN_MAX = 100
    };
    const size_t count = reporting->set.loss->outputs;
    if (count == 1)
        return json_measure(offset_of(reporting) + values[row]);
    json_t *list = json_array();
    for (size_t i = 0; i < size_min(count, SHOWN_MAX); i++)
        json_array_append_new(list, json_measure(offset_of(reporting) + values[row * count + i]));
    return list;
}

/* The worst examples */

static json_t *describe_example(const struct reporting *reporting, size_t row) {
    const struct class_predictions *classes = &reporting->classes;
    const struct predictions *predictions = &reporting->predictions;
    const size_t index = reporting->set.indices[row];
    double probability = NAN;
    json_t *actual = classes->classes
                         ? describe_marked(classes, classes->is_true, row, &probability)
                         : describe_values(reporting, predictions->labels, row);
    json_t *predicted = classes->classes
                            ? describe_marked(classes, classes->is_predicted, row, &probability)
                            : describe_values(reporting, predictions->outputs, row);
    json_t *example =
        json_pack("{s:o, s:o, s:o, s:o}", "example", json_size(index), "actual", actual,
                  "predicted", predicted, "loss", json_measure(predictions->losses[row]));
    if (classes->classes && !classes->is_multilabel)
        json_object_set_new(example, "probability", json_measure(probability));
    json_object_update_new(example, dataset_describe_example(reporting->set.dataset, index));
    return example;
}

/* Of equal losses, the earlier example comes first. */
static bool is_worse(const struct reporting *reporting, size_t row, size_t other) {
    const float *losses = reporting->predictions.losses;
    return losses[row] > losses[other] ||
           (losses[row] == losses[other] &&
            reporting->set.indices[row] < reporting->set.indices[other]);
}

static json_t *list_worst(const struct reporting *reporting) {
    size_t worst[WORST_COUNT + 1], count = 0;
    for (size_t row = 0; row < reporting->count; row++) {
        size_t at = count;
        for (; at > 0 && is_worse(reporting, row, worst[at - 1]); at--)
            worst[at] = worst[at - 1];
        worst[at] = row;
        count = size_min(count + 1, WORST_COUNT);
    }
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, describe_example(reporting, worst[i]));
    return list;
}

/* The whole */

static bool fill(struct reporting *reporting, uint64_t step, struct error *error) {
    struct held_out *set = &reporting->set;
    reporting->report = json_pack("{s:o, s:s, s:n, s:o, s:n, s:[]}", "step", json_size(step),
                                  "split", set->spec->split.text, "examples", "split_examples",
                                  json_size(set->count), "metrics", "warnings");
    if (!predict_in_time(reporting, error))
        return false;
    json_object_set_new(reporting->report, "examples", json_size(reporting->count));
    json_object_set_new(
        reporting->report, "metrics",
        held_out_score(set, &reporting->predictions, set->indices, reporting->count));
    if (!(probabilities_count(set->loss) ? add_classes(reporting, error)
                                         : add_residuals(reporting, error)))
        return false;
    json_object_set_new(reporting->report, "worst", list_worst(reporting));
    const struct importance_setup importance = {
        set, &reporting->predictions, reporting->count, &reporting->metric,
        importance_seconds * (double)reporting->count / reporting->seconds};
    return importance_add(reporting->report, &importance, error);
}

/* The spec of a training job is in its checkpoints, but an evaluation has data of its own. */
static json_t *evaluation_of(const json_t *job_spec) {
    json_t *copy = json_deep_copy(job_spec), *spec = json_pack("{s:s}", "mode", "eval");
    struct job_spec job;
    struct error unreadable;
    static const char *const own[] = {"data", "metrics"};
    if (job_spec_read(&job, copy, &unreadable) && !mode_trains(job.mode))
        for (size_t i = 0; i < COUNT_OF(own); i++)
            (void)json_object_set(spec, own[i], json_object_get(copy, own[i]));
    json_decref(copy);
    return spec;
}

json_t *report_make(const struct run_setup *setup, const struct checkpoint *checkpoint,
                    const char *split, struct error *error) {
    struct reporting reporting = {0};
    deciding_metric_read(&reporting.metric, setup->spec);
    json_t *spec = evaluation_of(setup->spec);
    struct run_setup evaluation = *setup;
    evaluation.spec = spec;
    const bool ok = held_out_open(&reporting.set, &evaluation, checkpoint,
                                  split ? split : reporting.metric.split, error) &&
                    fill(&reporting, checkpoint->step, error);
    json_t *report = ok ? json_incref(reporting.report) : NULL;
    arena_done(&reporting.class_memory);
    json_decref(reporting.labels);
    json_decref(reporting.report);
    predictions_done(&reporting.predictions);
    held_out_close(&reporting.set);
    json_decref(spec);
    return report;
}

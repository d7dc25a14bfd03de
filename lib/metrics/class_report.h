/* The figures of a classifier's report, from its probabilities. docs/reference/report.md defines
 * each of them. Any thread. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

enum {
    CONFUSION_CLASSES_MAX = 256
};

struct class_predictions {
    size_t examples, classes;
    bool is_multilabel;
    const json_t *labels;        /* an array with each class as predictions name it */
    const double *probabilities; /* [examples, classes]; all are finite */
    const bool *is_true;         /* likewise; exactly one of a row, unless it is multilabel */
    const bool *is_predicted;    /* likewise */
};

/* Adds "classes" and "curves" to `report`, and "confusion" and "thresholds" where they apply. */
bool class_report_add(json_t *report, const struct class_predictions *predictions,
                      struct error *error);

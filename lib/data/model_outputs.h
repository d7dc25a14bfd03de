/* The outputs of a trained model that is evaluated as it is. They are the classes then, in the
 * model's order, and the data may lack some. Any thread. */
#pragma once

#include <jansson.h>

#include "base/error.h"

enum output_meaning {
    OUTPUTS_ONE_CLASS,
    OUTPUTS_ANY_LABELS,
    OUTPUTS_A_NUMBER,
};

struct model_outputs {
    enum output_meaning meaning;
    json_t *names; /* a string for each output; its number, unless they are `named` */
    bool named;
};

/* Finds the output of each class that the data has. `labels` are their spellings, in sorted order,
 * and `values` their numbers, or NULL for text. Returns {"labels", "values"} with an item for each
 * output, and fills `places` with one for each class. It fails for a class without an output. */
json_t *model_outputs_match(const struct model_outputs *outputs, const json_t *labels,
                            const json_t *values, size_t *places, json_t *warnings,
                            struct error *error);

/* Labels in lists are spelled exactly as the outputs are. `labels` is an object with a member for
 * each that the data has. */
bool model_outputs_check_labels(const struct model_outputs *outputs, json_t *labels,
                                struct error *error);

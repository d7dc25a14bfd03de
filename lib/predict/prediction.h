/* What one example's outputs say, as the route's JSON and a job's CSV both give it. Any thread. */
#pragma once

#include "predict/predictor.h"

#define NO_CLASS SIZE_MAX

enum {
    NUMBER_TEXT_BYTES = 32
};

struct prediction_format {
    const struct loss *loss;
    size_t classes;      /* 0 for a model of values */
    const json_t *names; /* of the classes, or NULL if they are only numbered */
    double offset;       /* which the model's values lack */
    double threshold;    /* on the probability of the second of two classes; NaN for none */
};

/* Fails for a `threshold` unless the model has two classes. It borrows from the predictor. */
bool prediction_format_init(struct prediction_format *format, const struct predictor *predictor,
                            double threshold, struct error *error);

/* Appends a warning if the threshold is on a class that was only guessed to be the positive one. */
void prediction_format_warn(const struct prediction_format *format,
                            const struct predictor *predictor, json_t *warnings);

/* Overwrites probabilities[classes], and returns the predicted class, or NO_CLASS if the outputs
 * are no numbers. Of several labels, those whose outputs are above 0 are predicted. */
size_t prediction_classify(double *probabilities, const float *outputs,
                           const struct prediction_format *format);

/* These write enough digits to read the number back exactly, and return their count. That is 0 if
 * it is not finite. `text` has NUMBER_TEXT_BYTES. */
size_t prediction_print_probability(char *text, double probability);
size_t prediction_print_value(char *text, float output, double offset);

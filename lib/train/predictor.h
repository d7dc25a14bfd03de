/* Predicting with the weights of a checkpoint or an export, which need no data to go with them. */
#pragma once

#include "base/extension.h"
#include "nn/graph.h"

struct predictor;

/* Loads the model into memory. One thread at a time may use it; it starts `threads` - 1 more. */
struct predictor *predictor_open(const char *path, const struct extension *extensions,
                                 size_t threads, struct error *error);
void predictor_close(struct predictor *predictor);

/* Of one example. */
const struct shape *predictor_input_shape(const struct predictor *predictor);
const struct shape *predictor_output_shape(const struct predictor *predictor);

/* outputs[rows] = probabilities or values for inputs[rows], which are raw, as in the data file. */
void predictor_run(struct predictor *predictor, float *outputs, const float *inputs, size_t rows);

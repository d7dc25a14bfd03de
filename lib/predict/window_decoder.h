/* The decoder of a model that has none of its own. It keeps only the tokens, and runs the model on
 * its whole window for each new one. */
#pragma once

#include "predict/predictor.h"

struct decoder *window_decoder_new(struct predictor *predictor, const struct decoder_size *size);

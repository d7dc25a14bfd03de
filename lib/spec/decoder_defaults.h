/* What the spec of a pretrained language model may leave out. Any thread. */
#pragma once

#include "pretrained/pretrained.h"

/* Writes the sources' formats and length, and the model's `frozen_dtype`, into `spec`. */
void decoder_defaults_fill(json_t *spec, const struct pretrained *pretrained);

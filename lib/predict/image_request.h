/* Image files as the examples to predict: two rows of `forms` in question.c. */
#pragma once

#include "predict/request_format.h"

/* Whether the inputs are grey or RGB pixels from 0 to 255, whatever format they came from. */
bool takes_images(const struct predictor *predictor);

bool read_image_body(const struct reading *reading, struct error *error);
bool read_image_list(const struct reading *reading, struct error *error);

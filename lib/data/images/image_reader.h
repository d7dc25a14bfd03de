/* The reader of the image files that a user sends for prediction. */
#pragma once

#include "data/preprocessor_type.h"

/* For RAW_IMAGES and RAW_IMAGE_FILE. It suits any model whose inputs are grey or RGB pixels from 0
 * to 255, whatever format it was trained on. */
extern const struct raw_reader image_reader;

/* Whether it was fitted on a folder of images. Accepts NULL. */
bool preprocessor_is_of_images(const struct preprocessor *preprocessor);

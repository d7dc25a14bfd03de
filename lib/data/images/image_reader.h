/* The reader of the image files that a user sends for prediction. */
#pragma once

#include "data/images/image.h"
#include "data/preprocessor_type.h"

/* For RAW_IMAGES and RAW_IMAGE_FILE. It suits any model whose inputs are grey or RGB pixels from 0
 * to 255, whatever format it was trained on. */
extern const struct raw_reader image_reader;

/* How files become such a model's pixels. One that was trained on arrays gets the default. */
struct conversion image_reader_conversion(const struct preprocessor *preprocessor);

/* Makes `encoded` feed `count` images, and returns their zeroed pixels for the caller to fill.
 * `encoded` needs encoded_examples_done even if this fails. */
unsigned char *image_reader_make_room(struct encoded_examples *encoded,
                                      const struct preprocessor *preprocessor, size_t count,
                                      struct error *error);

/* Whether it was fitted on a folder of images. Accepts NULL. */
bool preprocessor_is_of_images(const struct preprocessor *preprocessor);

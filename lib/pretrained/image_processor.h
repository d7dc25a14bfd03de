/* An image model's own preprocessing, as transformers' or timm's settings describe it. Any thread.
 */
#pragma once

#include "data/images/conversion.h"
#include "pretrained/architecture.h"

#define PROCESSOR_FILE "preprocessor_config.json"

struct image_processor {
    struct conversion conversion;
    double mean[3], deviation[3]; /* by channel, of pixels from 0 to 1 */
};

/* From PROCESSOR_FILE. `usual` is the type of a processor that names none. */
bool image_processor_read(struct image_processor *processor, const json_t *json, const char *usual,
                          struct error *error);
/* From timm's config.json. */
bool image_processor_read_timm(struct image_processor *processor, const json_t *config,
                               struct error *error);

/* Adds the layer that brings pixels to the model's scale. */
void image_processor_add_layer(struct blueprint *blueprint,
                               const struct image_processor *processor);

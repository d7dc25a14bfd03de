/* The `post_processor` of a tokenizer.json, which frames one text or two as a model's input. Every
 * type of it is read as a pair of templates. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "base/error.h"

enum {
    TEMPLATE_ITEMS_MAX = 64,
    /* In a template, these stand for all the tokens of a text. */
    TEMPLATE_FIRST_TEXT = -1,
    TEMPLATE_SECOND_TEXT = -2,
};

/* Each text occurs once. */
struct input_template {
    int32_t ids[TEMPLATE_ITEMS_MAX];
    uint8_t types[TEMPLATE_ITEMS_MAX];
    size_t count;
};

struct post_processor {
    struct input_template single, pair;
    bool has_frame;
};

/* `part` may be NULL. */
bool post_processor_read(struct post_processor *processor, json_t *part, struct error *error);

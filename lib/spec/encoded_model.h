/* `model.pretrained` beside trees or an ensemble, which then read its frozen output. */
#pragma once

#include "spec/preset.h"

/* Whether an unchecked model is such a one, by a preset or spelled out. */
bool encoded_model_is(const json_t *model);

/* Writes its `encoder`, and expands its preset for the fields that the encoder gives. Without
 * `facts` it only checks the options. */
bool encoded_model_expand(json_t *model, const char *path, const struct data_facts *facts,
                          size_t outputs, struct error *error);

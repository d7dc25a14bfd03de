/* The defaults that let a spec with `model.pretrained` leave out its loss, metrics and training
 * settings. docs/reference/pretrained.md lists them. */
#pragma once

#include "spec/job_spec.h"
#include "spec/preset.h"

/* Writes the loss, the metrics, the batch size and, for training, the length into an unchecked
 * `spec`, where it has none. */
void pretrained_fill_defaults(json_t *spec, enum mode mode, const struct data_facts *facts);

/* Completes a stage's `optimizer`, whose defaults follow that stage's `model`. */
void pretrained_fill_optimizer(json_t *optimizer, const json_t *model,
                               const struct data_facts *facts);

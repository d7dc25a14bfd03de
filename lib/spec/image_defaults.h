/* The defaults that let a spec for a folder of images leave out its model, loss, metrics and
 * training settings. Both functions take an unchecked spec. */
#pragma once

#include "spec/job_spec.h"
#include "spec/preset.h"

/* Writes the loss and the metrics into `spec`, where it has none, if the labels come from a
 * metadata.csv. For a ResNet from scratch, which is also the default model, it writes the batch
 * size, the augmentation, the optimizer and the length too. */
void image_fill_defaults(json_t *spec, enum mode mode, const struct data_facts *facts);

/* A warning that points to pretrained models if `spec` gets that ResNet, and otherwise NULL. The
 * facts may be those of any data. */
const char *image_defaults_warning(const json_t *spec, enum mode mode,
                                   const struct data_facts *facts);

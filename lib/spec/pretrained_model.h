/* A spec's `model.pretrained`. Like a preset it expands into layers, but the resolved model keeps
 * its keys beside them, since the weights come from there. All of these take an unchecked spec. */
#pragma once

#include "params/tuning.h"
#include "spec/preset.h"

/* The folder that a model names, or NULL. */
const char *pretrained_model_path(const json_t *model);

/* The `tune` that a model gives, or else the default for that kind of model. */
enum tune pretrained_model_tune(const json_t *model, const struct pretrained *pretrained);

/* Writes into `spec` what has to be known before its data is opened. */
void pretrained_model_prepare(json_t *spec, const struct pretrained *pretrained);

/* Gives `model`, found at `path`, its `tune`, and its layers unless it has some. Without `facts` it
 * only checks the keys. */
bool pretrained_model_expand(json_t *model, const char *path, const struct data_facts *facts,
                             size_t outputs, struct error *error);

/* Fails unless a stage with `model` can follow one with the model `before`. */
bool pretrained_model_check_stage(const json_t *model, const json_t *before, const char *path,
                                  struct error *error);

/* The JSON Schema of such a model without layers; see base/schema.h. */
json_t *pretrained_model_schema(void);

/* Whether the spec's loss, or the separator of its target, asks for a sigmoid on each output. */
bool pretrained_model_wants_sigmoids(const json_t *spec);

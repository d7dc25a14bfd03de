/* Residual networks, for the preset that trains one from scratch. */
#pragma once

#include "pretrained/architecture.h"

/* Adds the stages of a design after the layer `stem`, which has `stem_width` channels. */
void resnet_add_stages(json_t *layers, const struct resnet_design *design, const char *stem);

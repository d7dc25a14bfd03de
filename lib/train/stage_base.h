/* Which weights of a stage go into a base, and writing it; see checkpoint/base.h. On the job's
 * thread. */
#pragma once

#include "params/safetensors.h"
#include "train/stage.h"

/* Sets the `based` of a stage that is planned for training. */
bool stage_base_choose(struct stage *stage, struct error *error);

/* Publishes the base of a stage that has its weights, unless it is the one that `*checksum` names
 * already. Leaves its checksum there, which is empty if the stage has none. */
bool stage_base_store(const struct stage *stage, const char *model_dir, struct checksum *checksum,
                      struct error *error);

/* Reads the engine's weights, listed with WEIGHTS_PREFIX, and the assets, without a snapshot. */
struct tensor_reader stage_tensor_reader(const struct stage *stage);

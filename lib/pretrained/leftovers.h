/* The tensors of a folder that its model has no place for. `used` is an object whose keys are the
 * names of all the others. Any thread. */
#pragma once

#include "params/misfits.h"
#include "pretrained/pretrained.h"

/* For a folder that is to be trained, in which other tasks' heads are to be expected. */
void leftovers_warn(const struct pretrained *pretrained, const json_t *used, json_t *warnings);

/* For another trainer's checkpoint, where a leftover was part of a model that is not this one. */
void leftovers_add_misfits(const struct pretrained *pretrained, const json_t *used,
                           struct misfits *misfits);

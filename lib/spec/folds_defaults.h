/* How many folds a spec gets, and how `data.eval.folds` and `model.folds` follow each other. */
#pragma once

#include "spec/job_spec.h"
#include "spec/preset.h"

/* As preset_prepare_table. It also makes folds the evaluation of an unchecked spec that names none,
 * so that every row is trained on. */
void folds_prepare_table(json_t *spec);

/* The folds that suit a table. */
size_t folds_for(const struct data_facts *facts);

/* For an unchecked spec whose evaluation is given as folds: chooses their number if that is 0, and
 * gives it to the model too. A model that is only evaluated has as many as its checkpoint. */
void folds_fill_defaults(json_t *spec, const struct data_facts *facts);

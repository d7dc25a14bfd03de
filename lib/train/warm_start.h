/* `trainer.init_from`: first weights from a safetensors file, ours or another tool's. */
#pragma once

#include "train/stage.h"

struct warm_start;

/* Opens the file and checks that all it selects fits the stage. Reads no weights. */
struct warm_start *warm_start_open(const struct init_spec *init, const struct stage *stage,
                                   const struct opener *opener, struct error *error);
void warm_start_close(struct warm_start *start);

/* {"loaded", "fresh"}, for the plan. A new reference. */
json_t *warm_start_describe(const struct warm_start *start);

/* Overwrites those of the started stage's parameters that the file gives. */
bool warm_start_load(const struct warm_start *start, struct error *error);

/* `trainer.init_from`: first weights from a file, ours or another tool's. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "train/stage.h"

struct warm_start;

/* Sets `*checkpoint` to the spec's `init_from` file if that is one of ours, and otherwise to NULL.
 * It fails only for a transient error; warm_start_open reports the others. */
bool warm_start_peek(struct checkpoint **checkpoint, const json_t *spec,
                     const struct opener *opener, struct error *error);

/* A copy of `spec` with the preprocessing that its `init_from` file was trained with, where it has
 * none of its own. Whatever is wrong with either is left for those who read them to say. */
json_t *warm_start_complete(const json_t *spec, const struct opener *opener);

/* Opens the file and checks that all it selects fits the stage. Reads no weights. */
struct warm_start *warm_start_open(const struct init_spec *init, const struct stage *stage,
                                   const struct opener *opener, struct error *error);
void warm_start_close(struct warm_start *start);

/* The scratch memory of warm_start_load. */
size_t warm_start_memory_bytes(const struct warm_start *start);

/* Adds to the registry's warnings which classes or items are new or dropped, and what is doubtful
 * about another tool's file. */
void warm_start_warn(const struct warm_start *start, const struct dataset_registry *datasets);

/* {"loaded", "fresh"}, for the plan. A new reference. */
json_t *warm_start_describe(const struct warm_start *start);

/* Overwrites those of the started stage's parameters that the file gives. */
bool warm_start_load(struct warm_start *start, struct error *error);

/* The parts of a date as ONNX operators. */
#pragma once

#include "data/features/encoder.h"
#include "onnx/builder.h"

/* Sets the id of each calendar_part of the Unix seconds `x`, which are doubles. */
void onnx_write_date_ids(struct onnx_builder *b, const char *ids[CALENDAR_PARTS], const char *x);

/* Version 1's id for one cycle. */
const char *onnx_write_phase(struct onnx_builder *b, const struct date_cycle *cycle, const char *x);

/* Predicting with the weights of a checkpoint or an export, which need no data to go with them. */
#pragma once

#include "base/extension.h"
#include "checkpoint/checkpoint.h"
#include "engine/engine.h"

enum {
    PREDICTOR_ROWS = 16 /* in a batch */
};

struct predictor;

/* Plans only. One thread at a time may use it; once loaded, it has `threads` - 1 more. */
struct predictor *predictor_new(const struct checkpoint *checkpoint,
                                const struct extension *extensions, size_t threads,
                                struct error *error);
/* What predictor_load adds to the memory that it holds already. */
size_t predictor_memory_bytes(const struct predictor *predictor);
/* Verifies the checkpoint that it was planned for, and reads its weights. */
bool predictor_load(struct predictor *predictor, const struct checkpoint *checkpoint,
                    struct error *error);
void predictor_close(struct predictor *predictor);

uint64_t predictor_step(const struct predictor *predictor);
const struct loss *predictor_loss(const struct predictor *predictor);
/* NULL unless it was trained on a table. */
const struct encoder *predictor_encoder(const struct predictor *predictor);
/* What a format other than a table has fitted, or NULL; see struct dataset_use. */
const json_t *predictor_fitted(const struct predictor *predictor);
/* The `data.train` of the spec that it was trained with, or NULL. */
const json_t *predictor_source(const struct predictor *predictor);
/* Of one example. */
const struct shape *predictor_input_shape(const struct predictor *predictor);
const struct shape *predictor_output_shape(const struct predictor *predictor);
/* The model's fields, for a feed that delivers them all as numbers. */
const struct field *predictor_number_fields(const struct predictor *predictor);
size_t predictor_field_size(const struct predictor *predictor, size_t field);

/* The inputs are ids below this, once scaled; 0 if they are not ids. */
size_t predictor_vocabulary(const struct predictor *predictor);
float predictor_input_scale(const struct predictor *predictor);

/* outputs[rows] = logits or values for inputs[rows], which are raw, as in the data file. Only for a
 * model without an encoder. */
void predictor_run(struct predictor *predictor, float *outputs, const float *inputs, size_t rows);

/* Whether it ends in an unembedding with a label at each position. Its output shape is then
 * [positions, vocabulary], and it is planned for one row. */
bool predictor_takes_tokens(const struct predictor *predictor);
/* logits[vocabulary] at one `position` of one sequence, which is raw, and padded with NO_ID. */
void predictor_run_tokens(struct predictor *predictor, float *logits, const float *ids,
                          size_t position);

/* As predictor_run, for the first `rows` of the PREDICTOR_ROWS whose fields `feed` delivers. Not
 * for a model that takes tokens. */
void predictor_run_batch(struct predictor *predictor, float *outputs, struct feed feed,
                         size_t rows);

/* Predicting with the weights of a checkpoint or an export, which need no data to go with them. */
#pragma once

#include "base/extension.h"
#include "checkpoint/checkpoint.h"
#include "engine/engine.h"

enum {
    PREDICTOR_ROWS = 16 /* the most in a batch of a request */
};

struct predictor;

/* Plans only. One thread at a time may use it; once loaded, it has `threads` - 1 more. */
struct predictor *predictor_new(const struct checkpoint *checkpoint,
                                const struct extension *extensions, size_t threads,
                                struct error *error);
/* The same with larger batches, for a model that is to score whole files. */
struct predictor *predictor_new_for_files(const struct checkpoint *checkpoint, size_t threads,
                                          struct error *error);
/* What predictor_load adds to the memory that it holds already. */
size_t predictor_memory_bytes(const struct predictor *predictor);
/* Verifies the checkpoint that it was planned for, and reads its weights. */
bool predictor_load(struct predictor *predictor, const struct checkpoint *checkpoint,
                    struct error *error);
void predictor_close(struct predictor *predictor);

uint64_t predictor_step(const struct predictor *predictor);
size_t predictor_batch_rows(const struct predictor *predictor);
size_t predictor_parameters(const struct predictor *predictor);
/* The caller may resize it, and run work of its own on it. */
struct team *predictor_team(const struct predictor *predictor);
const struct loss *predictor_loss(const struct predictor *predictor);
const struct preprocessor *predictor_preprocessor(const struct predictor *predictor);
/* Of one example. */
const struct shape *predictor_input_shape(const struct predictor *predictor);
const struct shape *predictor_output_shape(const struct predictor *predictor);
/* The floats that its head reads of an example; 0 if it has no such vector. */
size_t predictor_embedding_size(const struct predictor *predictor);

/* The inputs are ids below this, once scaled; 0 if they are not ids. */
size_t predictor_vocabulary(const struct predictor *predictor);

/* Whether it has an output for each token of the vocabulary at each position. Its output shape is
 * then [positions, vocabulary], and it is planned for one row. */
bool predictor_takes_tokens(const struct predictor *predictor);
/* Whether, besides that, it has a position for each of its inputs. */
bool predictor_scores_each_input(const struct predictor *predictor);
/* The codec of such a model's prompts, or NULL if it takes none. */
const struct prompt_codec *predictor_codec(const struct predictor *predictor);

/* outputs[count] = the logits or values of up to a batch of rows of `feed`, from `first` on.
 * Not for a model that takes tokens. */
void predictor_run_examples(struct predictor *predictor, float *outputs, const struct feed *feed,
                            size_t first, size_t count);
/* The same for embeddings[count]. Only for a model that has an embedding size. */
void predictor_embed_examples(struct predictor *predictor, float *embeddings,
                              const struct feed *feed, size_t first, size_t count);

/* logits[vocabulary] at one `position` of one sequence, which is padded with NO_ID. Only for a
 * model that scores each input. */
void predictor_run_tokens(struct predictor *predictor, float *logits, const int32_t *ids,
                          size_t position);

/* A new decoder for such a model, which borrows the predictor. */
struct decoder *predictor_new_decoder(struct predictor *predictor, const struct decoder_size *size);

/* outputs[rows] = the logits or values for inputs[rows], which are unscaled, as in a data file.
 * Only for a model whose preprocessor accepts RAW_ARRAYS. */
void predictor_run(struct predictor *predictor, float *outputs, const float *inputs, size_t rows);

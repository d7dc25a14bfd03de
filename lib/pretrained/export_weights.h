/* Writing a model's weights as a safetensors file for PyTorch. It blocks. */
#pragma once

#include "pretrained/export_files.h"
#include "pretrained/tuned_model.h"

/* The tensors of one file, as links whose `theirs` is the whole name. Zeroed, it is empty. */
struct weight_export {
    struct weight_link *links;
    size_t count;
};

/* Adds the tensor of a link, with `prefix` before its name. */
void weight_export_add(struct weight_export *export, const char *prefix,
                       const struct weight_link *link);

/* Adds the tensors to `files` as one file, and empties the export. A kernel has its adapter merged
 * in, and the output layer takes over the scaling of its input and of the target. */
bool weight_export_finish(struct weight_export *export, struct export_files *files,
                          const char *name, const struct tuned_model *model, struct error *error);

/* Adds SENTENCE_HEAD_FOLDER, for a model that tuned_model_encodes_sentences. */
bool export_sentence_head(struct export_files *files, const struct tuned_model *model,
                          struct error *error);

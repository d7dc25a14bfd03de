/* A pretrained model as a checkpoint holds it, ready to be exported. One thread at a time may use
 * it. */
#pragma once

#include "data/preprocessor.h"
#include "engine/engine.h"
#include "pretrained/pretrained.h"

struct tuned_model {
    /* Borrowed. */
    const struct safetensors *file;
    const struct preprocessor *preprocessor;
    const struct loss *loss;

    struct pretrained *pretrained;
    struct tuning tuning;
    struct blueprint blueprint; /* whose `outputs` counts both classes of a single logit */
    bool of_tokens;             /* as in struct pretrained_task */
    struct tree *weights;       /* the file's; see weights_of_file */
};

/* `engine` is built from `spec`, and has the weights of `file`. It fails with ERROR_UNSUPPORTED for
 * a model that no class of Hugging Face's computes. Needs tuned_model_done even then. */
bool tuned_model_init(struct tuned_model *model, const struct engine *engine,
                      const struct engine_spec *spec, const struct preprocessor *preprocessor,
                      const struct safetensors *file, struct error *error);
void tuned_model_done(struct tuned_model *model);

/* The file's tensor of a weight, or of an asset under its stored name. NULL if there is none. */
const struct tensor *tuned_model_find(const struct tuned_model *model, const char *name);

/* The two matrices of a low-rank adapter: a is [inputs, rank] and b is [rank, outputs]. */
struct adapter_names {
    struct key_path a, b;
};

/* Whether the link is of a kernel that has an adapter. */
bool tuned_model_find_adapter(const struct tuned_model *model, const struct weight_link *link,
                              struct adapter_names *names);

/* Whether sentence-transformers is to open it, as a bare body with the head in a file of its own.
 */
static inline bool tuned_model_encodes_sentences(const struct tuned_model *model) {
    return model->pretrained->pooling.count > 0 && !model->of_tokens;
}

/* What the names of the body's tensors start with in an export. */
static inline const char *tuned_model_prefix(const struct tuned_model *model) {
    return tuned_model_encodes_sentences(model) ? "" : model->pretrained->architecture->prefix;
}

/* The name of each output, as a new array. One without a name has transformers' default. */
json_t *tuned_model_output_names(const struct tuned_model *model);
/* The members of a config.json that describe the head, as a new object. */
json_t *tuned_model_describe_head(const struct tuned_model *model);

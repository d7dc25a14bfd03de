/* The format of checkpoints, recovery saves and exports: a safetensors file whose metadata holds
 * the spec. docs/reference/formats.md describes it. */
#pragma once

#include "data/dataset.h"
#include "data/features/table_preprocessor.h"
#include "params/param.h"
#include "params/tensor_list.h"

enum {
    CHECKPOINT_VERSION = 1
};

/* The metadata of an export, which is the same whenever the same weights are exported. */
json_t *checkpoint_describe_model(const json_t *spec, uint64_t step, size_t stage,
                                  const struct dataset *trained_on);

/* What a checkpoint has besides. */
json_t *checkpoint_describe_run(const char *owner, bool permanent, const json_t *progress,
                                const json_t *fingerprints);

/* This release with its instruction set: under another, a run goes on with other roundings. */
const char *checkpoint_build(char *buffer, size_t size);

struct checkpoint {
    struct safetensors *file;
    uint64_t step;
    size_t stage;
    json_t *spec;
    /* NULL, 0 or empty in an export. */
    json_t *progress, *fingerprints;
    const char *owner, *build;
    const char *blas; /* as kernels_blas_identity gave it; empty too if it was not recorded */
    double time;
    bool permanent;
};

/* Reads the header; safetensors_verify checks the rest. */
struct checkpoint *checkpoint_open(const char *path, struct error *error);
/* The same for a file that is open. Takes `fd`, also on failure. */
struct checkpoint *checkpoint_from_file(int fd, const char *name, struct error *error);
/* As checkpoint_open, in little memory, for a file that is only listed: it has no JSON members, and
 * its preprocessing and tensors must not be read. */
struct checkpoint *checkpoint_peek(const char *path, struct error *error);
void checkpoint_close(struct checkpoint *checkpoint);

/* The model's preprocessor, which the caller gives to preprocessor_unref. */
struct preprocessor *checkpoint_read_preprocessor(const struct checkpoint *checkpoint,
                                                  struct error *error);

/* Whether that can be read, and preprocessor_is_fitted. */
bool checkpoint_has_fitted_preprocessor(const struct checkpoint *checkpoint);

/* What turns raw examples into the fields that the model was built for. */
struct preprocessing {
    struct field fields[FIELD_COUNT];
    float input_scale; /* for arrays: what they are multiplied by */
    struct preprocessor *preprocessor;
    const struct encoder *encoder; /* for a table, and otherwise NULL */
    json_t *fitted;                /* as in struct dataset_use, or NULL */
};

bool checkpoint_read_preprocessing(const struct checkpoint *checkpoint,
                                   struct preprocessing *preprocessing, struct error *error);
/* Safe after a failure too. */
void preprocessing_done(struct preprocessing *preprocessing);

/* The same as it is stored, for telling two apart. Empty for NULL. */
const char *checkpoint_preprocessing_text(const struct checkpoint *checkpoint);

/* Fails with ERROR_CONFLICT, and says how they differ, unless the file's weights have exactly the
 * names and shapes of `params`. After that they can be read. */
bool checkpoint_check_weights(const struct checkpoint *checkpoint, const struct param_list *params,
                              struct error *error);
bool checkpoint_read_weights(const struct checkpoint *checkpoint, const struct param_list *params,
                             struct error *error);

/* Whether the file has each of the tensors, with its type and shape. */
bool checkpoint_has(const struct checkpoint *checkpoint, const struct tensor_list *tensors);

/* Reads tensors that it has. */
bool checkpoint_read(const struct checkpoint *checkpoint, const struct tensor_list *tensors,
                     struct error *error);

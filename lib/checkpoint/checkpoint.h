/* The format of checkpoints, recovery saves and exports: a safetensors file whose metadata holds
 * the spec. docs/reference/formats.md describes it. */
#pragma once

#include "data/dataset.h"
#include "engine/engine.h"

enum {
    /* Version 2 adds assets and bases. A file without them is written as version 1. */
    CHECKPOINT_VERSION = 2
};

/* The metadata of an export, which is the same whenever the same weights are exported. */
json_t *checkpoint_describe_model(const json_t *spec, uint64_t step, size_t stage,
                                  const struct dataset *trained_on);

/* What a checkpoint has besides. */
json_t *checkpoint_describe_run(const struct engine *engine, const char *owner, bool permanent,
                                const json_t *progress, const json_t *fingerprints);

/* Publishes the tensors, and the assets, which may be NULL, unless the metadata names a base. */
bool checkpoint_write(const char *path, const struct tensor_list *tensors,
                      const struct assets *assets, const json_t *metadata, uint64_t *size_bytes,
                      struct error *error);

struct build_name {
    char text[96];
};

/* This release and the kernels of a planned engine. Another build may round differently. */
struct build_name checkpoint_build(const struct engine *engine);

struct checkpoint {
    struct safetensors *file;
    uint64_t step;
    size_t stage;
    json_t *spec;
    /* NULL, 0 or empty in an export. */
    json_t *progress, *fingerprints;
    const char *owner, *build;
    const char *blas; /* the engine's numerics.library; empty too if it was not recorded */
    double time;
    bool permanent;
};

/* Reads the header, and that of any base; safetensors_verify checks the rest. */
struct checkpoint *checkpoint_open(const char *path, struct error *error);
/* The same for a file that is open, without its base; see base.h. Takes `fd`, also on failure. */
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

/* The preprocessor as it is stored, for telling two apart. It is empty if `checkpoint` is NULL. */
const char *checkpoint_preprocessing_text(const struct checkpoint *checkpoint);

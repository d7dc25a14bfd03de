/* The checkpoint format. Any thread. */
#include "checkpoint/checkpoint.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/meter.h"
#include "base/text.h"
#include "checkpoint/base.h"
#include "spec/patch.h"

/* Metadata values are strings, so anything else is stored as JSON text. Takes `value`. */
static void put(json_t *metadata, const char *key, json_t *value) {
    json_object_set_new(metadata, key, json_as_text(value));
    json_decref(value);
}

static json_t *get(const struct safetensors *file, const char *key) {
    const char *text = safetensors_metadata(file, key);
    return text ? meter_parse_json(text) : NULL;
}

/* Negative unless it is a number. */
static double get_number(const struct safetensors *file, const char *key) {
    json_t *value = get(file, key);
    double number = json_is_number(value) ? json_number_value(value) : -1;
    json_decref(value);
    return number;
}

static const char *get_text(const struct safetensors *file, const char *key) {
    const char *text = safetensors_metadata(file, key);
    return text ? text : "";
}

json_t *checkpoint_describe_model(const json_t *spec, uint64_t step, size_t stage,
                                  const struct dataset *trained_on) {
    json_t *metadata = json_object();
    const struct preprocessor *preprocessor = dataset_preprocessor(trained_on);
    put(metadata, "traind_format", json_integer(preprocessor->assets ? CHECKPOINT_VERSION : 1));
    put(metadata, "step", json_size(step));
    put(metadata, "stage", json_size(stage));
    put(metadata, "spec", json_deep_copy(spec));
    put(metadata, "preprocessing", preprocessor_store(preprocessor));
    return metadata;
}

bool checkpoint_write(const char *path, const struct tensor_list *tensors,
                      const struct assets *assets, const json_t *metadata, uint64_t *size_bytes,
                      struct error *error) {
    struct tensor_list all = {0};
    tensor_list_extend(&all, tensors);
    if (assets && !json_object_get(metadata, BASE_KEY))
        tensor_list_extend(&all, &assets->tensors);
    const bool ok = safetensors_write(path, all.items, all.count, metadata, size_bytes, error);
    tensor_list_done(&all);
    return ok;
}

struct build_name checkpoint_build(const struct engine *engine) {
    struct build_name name;
    text_format(name.text, sizeof name.text, "traind %s, %s kernels", TRAIND_VERSION,
                engine->type->numerics(engine).kernels);
    return name;
}

json_t *checkpoint_describe_run(const struct engine *engine, const char *owner, bool permanent,
                                const json_t *progress, const json_t *fingerprints) {
    json_t *metadata =
        json_pack("{s:s*, s:s, s:s}", "owner", owner, "build", checkpoint_build(engine).text,
                  "blas", engine->type->numerics(engine).library);
    put(metadata, "time", json_real(clock_unix()));
    put(metadata, "permanent", json_boolean(permanent));
    put(metadata, "progress", json_deep_copy(progress));
    put(metadata, "data", json_deep_copy(fingerprints));
    return metadata;
}

static bool read_metadata(struct checkpoint *checkpoint, bool has_spec, struct error *error) {
    const struct safetensors *file = checkpoint->file;
    double version = get_number(file, "traind_format");
    if (version > CHECKPOINT_VERSION)
        return fail(error, ERROR_UNSUPPORTED,
                    "%s has format version %g, and this release reads up to %d",
                    safetensors_name(file), version, CHECKPOINT_VERSION);
    double step = get_number(file, "step"), stage = get_number(file, "stage");
    if (!meter_check(error)) /* what was not parsed for want of memory is no damage */
        return false;
    if (version < 1 || step < 0 || step > 0x1p62 || stage < 0 || stage > 0x1p16 || !has_spec ||
        !text_after(get_text(file, "checksum"), "xxh3:"))
        return fail(error, ERROR_CORRUPT, "%s is not a traind checkpoint", safetensors_name(file));

    checkpoint->step = (uint64_t)step;
    checkpoint->stage = (size_t)stage;
    checkpoint->owner = get_text(file, "owner");
    checkpoint->build = get_text(file, "build");
    checkpoint->blas = get_text(file, "blas");
    checkpoint->time = *checkpoint->build ? get_number(file, "time") : 0;
    checkpoint->permanent = strcmp(get_text(file, "permanent"), "true") == 0;
    return true;
}

struct checkpoint *checkpoint_open(const char *path, struct error *error) {
    int fd;
    struct checkpoint *checkpoint =
        file_open(path, &fd, error) ? checkpoint_from_file(fd, path, error) : NULL;
    if (!checkpoint || base_attach(checkpoint->file, &file_opener, error))
        return checkpoint;
    checkpoint_close(checkpoint);
    return NULL;
}

struct checkpoint *checkpoint_from_file(int fd, const char *name, struct error *error) {
    struct checkpoint *checkpoint = memory_new(1, sizeof *checkpoint);
    checkpoint->file = safetensors_open(fd, name, error);
    if (checkpoint->file) {
        checkpoint->spec = get(checkpoint->file, "spec");
        checkpoint->progress = get(checkpoint->file, "progress");
        checkpoint->fingerprints = get(checkpoint->file, "data");
        if (read_metadata(checkpoint, json_is_object(checkpoint->spec), error))
            return checkpoint;
    }
    checkpoint_close(checkpoint);
    return NULL;
}

struct checkpoint *checkpoint_peek(const char *path, struct error *error) {
    int fd;
    if (!file_open(path, &fd, error))
        return NULL;
    struct checkpoint *checkpoint = memory_new(1, sizeof *checkpoint);
    checkpoint->file = safetensors_peek(fd, path, error);
    if (checkpoint->file &&
        read_metadata(checkpoint, *get_text(checkpoint->file, "spec") == '{', error))
        return checkpoint;
    checkpoint_close(checkpoint);
    return NULL;
}

void checkpoint_close(struct checkpoint *checkpoint) {
    if (!checkpoint)
        return;
    safetensors_close(checkpoint->file);
    json_decref(checkpoint->spec);
    json_decref(checkpoint->progress);
    json_decref(checkpoint->fingerprints);
    free(checkpoint);
}

const char *checkpoint_preprocessing_text(const struct checkpoint *checkpoint) {
    return checkpoint ? get_text(checkpoint->file, "preprocessing") : "";
}

/* The spec's `data.train` in the checkpoint's stage, as a new reference, or NULL. */
static json_t *training_source(const struct checkpoint *checkpoint) {
    json_t *spec = patch_complete(NULL, checkpoint->spec, checkpoint->stage);
    json_t *source = json_incref(json_object_get(json_object_get(spec, "data"), "train"));
    json_decref(spec);
    return source;
}

struct preprocessor *checkpoint_read_preprocessor(const struct checkpoint *checkpoint,
                                                  struct error *error) {
    json_t *source = training_source(checkpoint), *stored = get(checkpoint->file, "preprocessing");
    struct preprocessor *preprocessor = preprocessor_load(stored, source, checkpoint->file, error);
    json_decref(stored);
    json_decref(source);
    return preprocessor;
}

bool checkpoint_has_fitted_preprocessor(const struct checkpoint *checkpoint) {
    struct error unreadable;
    struct preprocessor *preprocessor = checkpoint_read_preprocessor(checkpoint, &unreadable);
    const bool is_fitted = preprocessor && preprocessor_is_fitted(preprocessor);
    preprocessor_unref(preprocessor);
    return is_fitted;
}

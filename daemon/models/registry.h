/* Named models. Each has versions that own their weights, and one of them is current. They are in
 * STATE/models:
 *
 *     NAME/model.json       the versions, the current one and the history
 *     NAME/N.safetensors    the export that is version N
 *
 * A change takes effect when model.json is published, after the weights that it names. So a reader
 * needs no lock, and sees the model as it was before or after. Everything here blocks, and any
 * thread but the loop's may call it. Names follow KEY_NAME. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "daemon/files/disk.h"

struct registry;

/* Removes what an interrupted change has left. */
struct registry *registry_open(const char *state_dir, const struct disk *disk);
void registry_close(struct registry *registry);

/* The functions that give a model give a new object, as the API shows it. A model or a version that
 * is not there is ERROR_NOT_FOUND. */

json_t *registry_describe(const struct registry *registry, const char *name, struct error *error);

/* A new array of the names, in the order of their bytes. */
json_t *registry_list(const struct registry *registry, struct error *error);

struct model_version {
    size_t number;
    int fd;           /* the caller's to close */
    struct path name; /* for messages */
};

/* Opens the weights of a version, which is the current one for 0. */
bool registry_open_version(struct model_version *version, const struct registry *registry,
                           const char *name, size_t number, struct error *error);

#define ANY_VERSION SIZE_MAX

struct new_version {
    const struct checkpoint *checkpoint;
    const char *job_id;
    const json_t *metrics;    /* by split */
    const json_t *comparison; /* with the version before it, or NULL */
    bool is_published;        /* by the job's spec, and not by a request */
    /* It is ERROR_CONFLICT unless this is the current version, with 0 for none, or ANY_VERSION. */
    size_t replaces;
};

/* Copies the weights, which takes weights_export_bytes of memory, and makes them current. */
json_t *registry_add(struct registry *registry, const char *name, const struct new_version *added,
                     struct error *error);

/* Makes a version that it has the current one. */
json_t *registry_restore(struct registry *registry, const char *name, size_t number,
                         struct error *error);

/* Removes one version, which is ERROR_CONFLICT for the current one, and gives what is left. For 0,
 * it removes the whole model, and gives it as it was. */
json_t *registry_delete(struct registry *registry, const char *name, size_t number,
                        struct error *error);

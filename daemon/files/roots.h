/* The folders that jobs are confined to, and how a spec's paths are found in them. Immutable once
 * made. Everything here blocks, and any thread but the loop's may call it. */
#pragma once

#include "base/file.h"
#include "daemon/config.h"
#include "data/cache.h"
#include <jansson.h>

#define UPLOAD_PREFIX "upload:"

enum {
    UPLOAD_NAME_MAX = 200
};

/* Every path is absolute and without links. */
struct roots {
    const char *state;
    char *runs;
    char *data[DATA_ROOTS_MAX];
    size_t data_count;
    struct cache cache;
    /* Opens a path relative to a data root, absolute inside one, "run:DIR/FILE" or
     * "upload:NAME". */
    struct opener opener;
};

/* Borrows `state_dir`. Makes the runs root if it is missing. */
struct roots *roots_new(const struct config *config, const char *state_dir, struct error *error);
void roots_free(struct roots *roots);

/* These pass the roots to a worker, perhaps on another host. roots_adopt borrows from the
 * description, and neither checks nor makes the folders. It returns NULL for a malformed one. */
json_t *roots_describe(const struct roots *roots);
struct roots *roots_adopt(json_t *description);

/* Fails if a job could read the file at `path`, which may be NULL. */
bool roots_check_secret(const struct roots *roots, const char *path, struct error *error);

/* The one spelling, relative to the runs root, of the model directory that `name` leads to. It need
 * not exist. It may hold other model directories only in the folders that `is_own` knows, which may
 * be NULL. The caller frees it. */
char *roots_model_dir(const struct roots *roots, const char *name, bool (*is_own)(const char *name),
                      struct error *error);

/* A valid name is safe as a file's, in a URL and in a header. Neither of these blocks. */
bool upload_name_is_valid(const char *name);
bool upload_name_check(const char *name, struct error *error);

/* Where the upload of a valid name is, or would be. With "", their folder. */
struct path roots_upload(const struct roots *roots, const char *name);

/* Whether `path` is `folder` or lies under it, going by the text alone. */
bool path_within(const char *path, const char *folder);

/* Sets the error for two model directories of which one lies inside the other. */
void error_set_nested(struct error *error, const char *model_dir, const char *other);

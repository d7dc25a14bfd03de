/* The files of a pretrained model's folder. All of these functions block, and one thread at a time
 * may use a folder. */
#pragma once

#include "archive/directory.h"
#include "data/assets.h"

#define WEIGHTS_FILE "model.safetensors"

struct model_folder {
    struct path path; /* in the hub's cache, that of the snapshot */
    struct directory *directory;
    struct weight_file {
        struct member *member;
        struct safetensors *tensors;
    } * files;
    size_t file_count;
    /* Unless it is NULL, tensors are found only under its keys, whose values are their own names.
     */
    json_t *aliases;
};

/* Opens a folder, an archive, or a model's entry in the hub's cache. Borrows `opener` and `stop`.
 * The folder starts zeroed, and needs model_folder_done even if this fails. */
bool model_folder_open(struct model_folder *folder, const struct opener *opener, const char *path,
                       const atomic_bool *stop, struct error *error);
void model_folder_done(struct model_folder *folder);

/* Whether a file is there and can be opened. */
bool model_folder_has(const struct model_folder *folder, const char *name);
/* Sets `*json` to a new reference to a file's contents, or to NULL if there is no such file. */
bool model_folder_parse(const struct model_folder *folder, const char *name, json_t **json,
                        struct error *error);
/* Adds a file to the assets. One that is not there is an error only if it is `required`. */
bool model_folder_take(const struct model_folder *folder, struct assets *assets, const char *name,
                       bool required, struct error *error);

/* Reads the headers of its weights, which are one file or several shards. */
bool model_folder_open_weights(struct model_folder *folder, struct error *error);
/* The same for one file of any name. */
bool model_folder_open_file(struct model_folder *folder, const char *name, struct error *error);
/* The same for one more file, if it is there. A subfolder's WEIGHTS_FILE may be a pickle too. */
bool model_folder_add_weights(struct model_folder *folder, const char *name, struct error *error);

/* A tensor with the file that it is in. */
struct found_tensor {
    const struct safetensors *file;
    const struct tensor *tensor; /* NULL if there is none */
};

/* Looks for `name` behind `prefix` and without it, and also as older files spell it. */
struct found_tensor model_folder_find(const struct model_folder *folder, const char *prefix,
                                      const char *name);

bool model_folder_holds(const struct model_folder *folder, const struct safetensors *file);

/* Checks the files of weights against an archive's checksums, or those of torch.save. */
bool model_folder_verify(const struct model_folder *folder, struct error *error);

/* Another trainer's checkpoint, laid over the folder that it was fine-tuned from. A file or a
 * tensor that the checkpoint lacks comes from that base. These functions block. */
#pragma once

#include "params/pattern.h"
#include "pretrained/folder.h"

/* Where such a checkpoint is. */
struct checkpoint_place {
    const char *folder;
    const char *file;              /* in that, if the checkpoint is only this one; or NULL */
    const char *base;              /* or NULL */
    const struct renames *renames; /* for its tensors */
};

struct overlay {
    struct path path;         /* of the checkpoint, for messages */
    bool has_own_files;       /* it is a folder */
    struct model_folder base; /* zeroed if there is none */
    json_t *adapter, *labels; /* ADAPTER_CONFIG_FILE and LABELS_FILE, or NULL */
};

/* Opens the checkpoint as `folder` and its base, each with the headers of its weights. Both start
 * zeroed, and need to be ended even if this fails. What is missing is ERROR_NOT_FOUND. */
bool overlay_open(struct overlay *overlay, struct model_folder *folder,
                  const struct checkpoint_place *place, const struct opener *opener,
                  const atomic_bool *stop, struct error *error);
void overlay_done(struct overlay *overlay);

/* Warns of what is inherited from the base although the trainer may have changed it. */
void overlay_warn(const struct overlay *overlay, const struct model_folder *folder,
                  const struct model_outputs *outputs, size_t vocabulary, json_t *warnings);

/* As model_folder_take, from the checkpoint's `folder` or else from the base. */
bool overlay_take(const struct overlay *overlay, const struct model_folder *folder,
                  struct assets *assets, const char *name, bool required, struct error *error);

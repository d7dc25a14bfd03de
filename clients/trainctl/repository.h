/* A model's repository on the hub, at one commit. What the hub says about it is not trusted. */
#pragma once

#include "hub.h"

struct repository {
    struct hub *hub;
    struct phrase id; /* as in "facebook/dinov2-small" */
    struct phrase commit;
    json_t *files; /* the hub's description of each, by its name */
};

struct remote_file {
    const char *name; /* the repository's own string */
    uint64_t size_bytes;
    const char *hash; /* in hexadecimal, if the hub tells it; else empty */
    bool is_large;    /* it is in Git LFS, so that its hash is SHA-256 and not git's SHA-1 */
};

/* Looks up "ORG/NAME" or "ORG/NAME@REVISION" into a repository that has only its `hub` set. It
 * needs repository_close even if it fails. Files whose names could lead out of a folder are
 * ignored. */
bool repository_open(struct repository *repository, const char *reference, struct error *error);
void repository_close(struct repository *repository);

/* Returns false if there is no such file. */
bool repository_find(const struct repository *repository, const char *name,
                     struct remote_file *file);

/* Where a file is downloaded from. The caller frees it. */
char *repository_url(const struct repository *repository, const struct remote_file *file);

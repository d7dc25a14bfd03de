/* The files that clients have sent, in STATE/uploads. One is never changed, only replaced, so a
 * hard link to it is a snapshot. All of this blocks. */
#pragma once

#include <jansson.h>

#include "daemon/files/disk.h"
#include "daemon/files/roots.h"

/* An upload on its way in. One thread at a time. */
struct upload;

/* `size_bytes` is what is known to come, perhaps 0. Borrows `roots` and `disk`. */
struct upload *upload_begin(const struct roots *roots, const struct disk *disk, const char *name,
                            uint64_t size_bytes, struct error *error);
bool upload_append(struct upload *upload, const void *data, size_t size, struct error *error);
/* Durably gives it its name. Returns its description, as upload_describe does, or NULL. */
json_t *upload_publish(struct upload *upload, bool *replaced, struct error *error);

/* Leaves nothing of one that was not published. */
void upload_free(struct upload *upload);

/* {"name", "path", "bytes", "time"} as a new reference, or NULL if there is no such upload. */
json_t *upload_describe(const struct roots *roots, const char *name);

/* Up to `limit` descriptions, in the order of their names, from the first past `after`. */
json_t *uploads_list(const struct roots *roots, const char *after, size_t limit, bool *has_more,
                     struct error *error);

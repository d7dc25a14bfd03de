/* Storing files at the daemon. */
#pragma once

#include "command.h"
#include "packing_list.h"

/* Fails unless the daemon answers and accepts the token. It is worth asking before long work. */
bool upload_check_daemon(struct invocation *call, struct error *error);

/* Stores an archive of at least one file under `name`, with ".zip" added if it lacks that, and sets
 * `*upload` to the daemon's description of it. */
bool upload_archive(struct invocation *call, const char *name, const struct packing_list *list,
                    json_t **upload, struct error *error);

/* The last name in a path, or the folder's real name if that is "." or "..". */
struct path upload_name_of(const char *path);

/* Stores a file, standard input for "-", or a folder as an archive, and sets `*upload` likewise. */
bool upload_path(struct invocation *call, const char *path, const char *name, json_t **upload,
                 struct error *error);

/* Prints an upload's path, or all of it as JSON. */
void upload_show(const struct invocation *call, const json_t *upload);

/* The file's name, with an underscore for each byte that an upload's name cannot have. A long one
 * keeps its end, which tells the format. */
struct path upload_safe_name(const char *file_name);

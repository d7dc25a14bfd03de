/* Files and folders. Every whole file that traind must keep goes through file_publish, so after a
 * crash it is either complete or absent. All of these block. */
#pragma once

#include <limits.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/types.h>

#include "base/error.h"

/* How the paths in a spec become files. The daemon's opener confines them to its roots. */
struct opener {
    /* Opens a regular file for reading; the caller closes `*fd`. Errors name `path` as given.
     * Called on any thread. */
    bool (*open)(void *context, const char *path, int *fd, struct error *error);
    void *context;
    /* Where files that are worked out from these may be kept; NULL for the user's own cache. */
    const struct cache *cache;
    /* As `open`, for a folder. NULL in an opener that has only files. */
    bool (*open_folder)(void *context, const char *path, int *fd, struct error *error);
};

/* Opens any path that the process can read. */
extern const struct opener file_opener;

/* Calls `visit` with each name in a folder but "." and "..", and with its status, which for a link
 * is the link's own. A `visit` that fails has set the error, and ends the listing. */
bool opener_list(const struct opener *opener, const char *path,
                 bool (*visit)(void *context, const char *name, const struct stat *status),
                 void *context, struct error *error);

/* Opens for reading, and refuses folders, pipes and devices without blocking on them. */
bool file_open(const char *path, int *fd, struct error *error);
bool folder_open(const char *path, int *fd, struct error *error);
/* Another descriptor of an open file, which it rewinds for both. */
bool file_reopen(int open_fd, const char *name, int *fd, struct error *error);

/* Reads exactly `size` bytes at `offset`; a shorter file is ERROR_TRUNCATED. */
bool file_read_at(int fd, const char *name, void *out, size_t size, uint64_t offset,
                  struct error *error);
bool file_write_all(int fd, const char *name, const void *data, size_t size, struct error *error);

struct chunk {
    const void *data;
    size_t size;
};

/* Replaces `path` with the chunks, durably: temporary file, fsync, rename, fsync of the folder. */
bool file_publish(const char *path, mode_t mode, const struct chunk *chunks, size_t count,
                  struct error *error);

/* The same for contents that `write` gives to `fd`. */
bool file_publish_with(const char *path, mode_t mode,
                       bool (*write)(void *context, int fd, const char *name, struct error *error),
                       void *context, struct error *error);

/* As file_publish without fsync, for a file that may be lost: after a power cut it can be empty. */
bool file_replace(const char *path, struct chunk chunk, struct error *error);

bool file_exists(const char *path);
/* Removes a file, or a folder with all in it, durably. It follows no link; a missing path is fine.
 */
bool file_remove(const char *path, struct error *error);

/* Makes a folder and its missing parents, durably. */
bool folder_make(const char *path, struct error *error);

/* Calls `visit` with each name but "." and "..". A missing folder is an empty one. */
bool folder_list(const char *path, void (*visit)(void *context, const char *name), void *context,
                 struct error *error);

/* Removes the temporary files that an interrupted file_publish left in a folder. Only for a caller
 * that knows that nobody else publishes there. */
void folder_sweep(const char *path);

/* A path by value. One that is too long stays too long, so using it fails with ENAMETOOLONG. */
struct path {
    char text[PATH_MAX + 1];
};
struct path path_format(const char *format, ...) PRINTF_LIKE(1, 2);
/* Its length without the slashes at its end. The root keeps its own. */
size_t path_trimmed_length(const char *path);

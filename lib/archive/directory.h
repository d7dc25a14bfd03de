/* A folder that a spec names, or a zip archive that stands for one. All of these functions block,
 * and one thread at a time may use a directory and its members. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>

#include "base/file.h"

struct directory;

/* Opens a folder, an archive, or a folder within an archive, as in "photos.zip/train". Every file
 * is opened through `opener`, which it borrows, and a folder is not opened until it is listed. An
 * archive that holds nothing but one folder stands for that folder. `stop` may be NULL. The
 * thread's meter counts the memory that an archive's list of entries takes. */
struct directory *directory_open(const struct opener *opener, const char *path,
                                 const atomic_bool *stop, struct error *error);
/* The same for a folder of folders: one with only files in it is never taken for a wrapper. */
struct directory *directory_open_tree(const struct opener *opener, const char *path,
                                      const atomic_bool *stop, struct error *error);
void directory_close(struct directory *directory);

/* Replaces the `stop` that it was opened with. Any thread may set the one that it has. */
void directory_set_stop(struct directory *directory, const atomic_bool *stop);

bool directory_is_archive(const struct directory *directory);

/* The directory's path and `name`, joined. The caller frees it. */
char *directory_path(const struct directory *directory, const char *name);

/* The length of the start of `path` that ends with the first name like "photos.zip", or 0. */
size_t archive_path_length(const char *path);

/* Whether `path` is a real folder, and one that `opener` may open. */
bool path_is_folder(const struct opener *opener, const char *path);

struct member_status {
    mode_t mode;    /* only its type means anything */
    uint64_t stamp; /* changes whenever the file does */
    size_t size_bytes;
};

/* As opener_list, for the folder `name`, which is empty for the directory itself. */
bool directory_list(struct directory *directory, const char *name,
                    bool (*visit)(void *context, const char *name,
                                  const struct member_status *status),
                    void *context, struct error *error);
/* The status of what the link `name` leads to. An archive has no links. */
bool directory_follow(struct directory *directory, const char *name, struct member_status *status,
                      struct error *error);

/* A file of a directory. It must be closed before the directory is. */
struct member;

/* `name` may have slashes. A file that is not there is ERROR_NOT_FOUND. */
struct member *member_open(struct directory *directory, const char *name, struct error *error);
void member_close(struct member *member);

/* The directory's path and the member's name, for messages. */
const char *member_path(const struct member *member);
uint64_t member_size_bytes(const struct member *member);
uint64_t member_stamp(const struct member *member);

/* Reads exactly `size` bytes at `offset`. In an archive, going back starts from the beginning. */
bool member_read_at(struct member *member, void *out, size_t size, uint64_t offset,
                    struct error *error);
/* In an archive, reads on to the end, and fails if the member does not match its checksum. */
bool member_verify(struct member *member, struct error *error);

/* A stream that can seek, and that the member owns; ask for it once. In an archive, this unpacks
 * the whole member into memory and verifies it. */
FILE *member_stream(struct member *member, struct error *error);

/* A folder that a spec names, or a zip archive that stands for one. All of these functions block,
 * and one thread at a time may use a directory and its members. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "base/file.h"

struct directory;

/* Opens a folder, an archive, or a folder within an archive, as in "photos.zip/train". Every file
 * is opened through `opener`, which it borrows, and a folder is not opened until it is listed. An
 * archive that holds nothing but one folder stands for that folder. `stop` may be NULL. */
struct directory *directory_open(const struct opener *opener, const char *path,
                                 const atomic_bool *stop, struct error *error);
void directory_close(struct directory *directory);

/* A file of a directory. It must be closed before the directory is. */
struct member;

/* `name` may have slashes. A file that is not there is ERROR_NOT_FOUND. */
struct member *member_open(struct directory *directory, const char *name, struct error *error);
void member_close(struct member *member);

/* The directory's path and the member's name, for messages. */
const char *member_path(const struct member *member);
uint64_t member_size_bytes(const struct member *member);

/* Reads exactly `size` bytes at `offset`. In an archive, going back starts from the beginning. */
bool member_read_at(struct member *member, void *out, size_t size, uint64_t offset,
                    struct error *error);
/* In an archive, reads on to the end, and fails if the member does not match its checksum. */
bool member_verify(struct member *member, struct error *error);

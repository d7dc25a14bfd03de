/* The bytes of one stored array, read from start to end: a plain or gzip file, or a member of a zip
 * archive. One thread at a time. */
#pragma once

#include <stdatomic.h>

#include "base/file.h"
#include "data/cache.h"

struct array_file;

struct array_file *array_file_open(const struct opener *opener, const char *path,
                                   struct error *error);
/* Opens the member `member`.npy, or else `member`. If the archive has neither, or `member` is NULL,
 * it fails with ERROR_BAD_SPEC and lists the members. */
struct array_file *array_file_open_member(const struct opener *opener, const char *archive,
                                          const char *member, struct error *error);
void array_file_close(struct array_file *file);

/* For messages: "x.npy", or "x in data.npz". */
struct path array_file_title(const char *archive, const char *name);
const char *array_file_name(const struct array_file *file);

/* Hashes the text `head` and all of a compressed array's stored bytes, without changing the read
 * position. Returns false if the array is not compressed or cannot be read, or once `stop`, which
 * may be NULL, is set. */
bool array_file_hash_compressed(const struct array_file *file, const char *head,
                                const atomic_bool *stop, struct cache_key *key);

/* These behave like the functions of the same names in stream.h. */
bool array_file_read_some(struct array_file *file, void *out, size_t size, size_t *count,
                          struct error *error);
bool array_file_read(struct array_file *file, void *out, size_t size, struct error *error);
bool array_file_check_left(const struct array_file *file, size_t size, struct error *error);
bool array_file_check_end(struct array_file *file, struct error *error);

/* A user's file, read from start to end, whether it is plain or gzip. It is never mapped: a file
 * that shrank under a mapping would take the whole process down. One thread at a time. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/file.h"

struct stream;

/* Borrows `path`, which is also the name in every message. */
struct stream *stream_open(const struct opener *opener, const char *path, struct error *error);
void stream_close(struct stream *stream);

/* The descriptor of a gzip file, to `pread` its bytes as they are stored; -1 for a plain file. The
 * stream owns it. */
int stream_gzip_fd(const struct stream *stream);

/* Reads `size` bytes, or fewer where the contents end. A damaged gzip file is an error. */
bool stream_read_some(struct stream *stream, void *out, size_t size, size_t *count,
                      struct error *error);

/* Reads exactly `size` bytes. */
bool stream_read(struct stream *stream, void *out, size_t size, struct error *error);

/* Checks, without reading, that exactly `size` bytes are left. Of a gzip file it can only tell
 * whether so many could be. */
bool stream_check_left(const struct stream *stream, size_t size, struct error *error);

/* Checks that nothing is left, and with that a gzip file's CRC. */
bool stream_check_end(struct stream *stream, struct error *error);

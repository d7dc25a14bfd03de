/* Plain and gzip files behind one reader. zlib tells them apart by their first bytes. */
#include "data/stream.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "base/memory.h"

enum {
    BUFFER_BYTES = 16 << 10,  /* zlib inflates twice as much to serve a header */
    READ_MAX_BYTES = 1 << 30, /* gzread counts in an int */
    DEFLATE_RATIO_MAX = 1032, /* two bits can stand for 258 bytes, and no more */
};

struct stream {
    const char *name;
    gzFile file;
    int fd; /* which `file` owns */
    bool compressed;
    size_t file_bytes;
    size_t position; /* in the contents */
};

struct stream *stream_open(const struct opener *opener, const char *path, struct error *error) {
    int fd;
    if (!opener->open(opener->context, path, &fd, error))
        return NULL;
    struct stat status;
    gzFile file = fstat(fd, &status) == 0 ? gzdopen(fd, "rb") : NULL;
    if (!file) {
        error_set_errno(error, errno, "cannot read %s", path);
        close(fd);
        return NULL;
    }
    gzbuffer(file, BUFFER_BYTES);
    struct stream *stream = memory_new(1, sizeof *stream);
    *stream = (struct stream){.name = path,
                              .file = file,
                              .fd = fd,
                              .compressed = !gzdirect(file),
                              .file_bytes = (size_t)status.st_size};
    return stream;
}

void stream_close(struct stream *stream) {
    if (!stream)
        return;
    (void)gzclose(stream->file);
    free(stream);
}

int stream_gzip_fd(const struct stream *stream) {
    return stream->compressed ? stream->fd : -1;
}

static bool fail_cut_short(const struct stream *stream, struct error *error) {
    error_set(error, ERROR_TRUNCATED, "%s is truncated", stream->name);
    return fail_hint(error, "copy or download the file again");
}

/* gzread reports a stream that ends early as a short count, so only gzerror tells it from the end.
 */
static bool check_zlib(const struct stream *stream, struct error *error) {
    int errnum = errno, status;
    (void)gzerror(stream->file, &status);
    switch (status) {
    case Z_OK:
        return true;
    case Z_BUF_ERROR:
        return fail_cut_short(stream, error);
    case Z_ERRNO:
        return fail_errno(error, errnum, "cannot read %s", stream->name);
    case Z_MEM_ERROR:
        return fail_errno(error, ENOMEM, "cannot read %s", stream->name);
    default:
        error_set(error, ERROR_CORRUPT, "%s is a damaged gzip file", stream->name);
        return fail_hint(error, "copy or download the file again");
    }
}

bool stream_read_some(struct stream *stream, void *out, size_t size, size_t *count,
                      struct error *error) {
    size_t done = 0;
    while (done < size) {
        unsigned wanted = (unsigned)size_min(size - done, READ_MAX_BYTES);
        int got = gzread(stream->file, (char *)out + done, wanted);
        if (got <= 0)
            break;
        done += (size_t)got;
    }
    if (done < size && !check_zlib(stream, error))
        return false;
    stream->position += done;
    *count = done;
    return true;
}

bool stream_read(struct stream *stream, void *out, size_t size, struct error *error) {
    size_t count;
    return stream_read_some(stream, out, size, &count, error) &&
           (count == size || fail_cut_short(stream, error));
}

bool stream_check_left(const struct stream *stream, size_t size, struct error *error) {
    size_t promised = size_add(stream->position, size);
    if (stream->compressed)
        return promised <= size_mul(stream->file_bytes, DEFLATE_RATIO_MAX) ||
               fail(error, ERROR_TRUNCATED,
                    "%s is truncated: its header promises %zu bytes, more than a gzip file of "
                    "%zu bytes can hold",
                    stream->name, promised, stream->file_bytes);
    if (promised == stream->file_bytes)
        return true;
    bool cut = stream->file_bytes < promised;
    return fail(error, cut ? ERROR_TRUNCATED : ERROR_CORRUPT,
                "%s is %s: it has %zu bytes and its header promises %zu", stream->name,
                cut ? "truncated" : "too long", stream->file_bytes, promised);
}

bool stream_check_end(struct stream *stream, struct error *error) {
    char extra;
    size_t count;
    if (!stream_read_some(stream, &extra, 1, &count, error))
        return false;
    return count == 0 ||
           fail(error, ERROR_CORRUPT, "%s is too long: its header promises only %zu bytes",
                stream->name, stream->position - count);
}

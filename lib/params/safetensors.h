/* Reading and writing safetensors files. Files are read with pread, never mapped. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "base/error.h"
#include "base/shape.h"

/* A named array. It borrows its name and its data. */
struct tensor {
    const char *name;
    enum dtype dtype;
    struct shape shape;
    void *data;
};

/* Publishes the tensors atomically. `metadata` maps strings to strings; the key "checksum" is added
 * to the file's copy, and covers header and data alike. The same arguments give the same bytes. */
bool safetensors_write(const char *path, const struct tensor *tensors, size_t count,
                       const json_t *metadata, uint64_t *size_bytes, struct error *error);

struct checksum {
    char digits[17];
};

/* Gives a range of a tensor's values, where its `data` is not their address. */
struct tensor_reader {
    bool (*read)(void *context, const struct tensor *tensor, size_t offset_bytes, size_t size_bytes,
                 void *out, struct error *error);
    void *context;
};

/* As safetensors_write. `reader` is asked twice for each value. */
bool safetensors_write_from(const char *path, const struct tensor *tensors, size_t count,
                            const json_t *metadata, const struct tensor_reader *reader,
                            struct error *error);

/* Publishes the tensors as `folder`/<checksum>.safetensors, unless `*checksum` is theirs already,
 * and leaves their checksum there. */
bool safetensors_write_by_checksum(const char *folder, const struct tensor *tensors, size_t count,
                                   const struct tensor_reader *reader, struct checksum *checksum,
                                   struct error *error);

struct arena;

/* Makes a file in memory, as the first `*size_bytes` of `file`, which starts zeroed and needs
 * arena_done even if this fails. `reader` is asked once for all of each tensor, over zeros. */
bool safetensors_assemble(struct arena *file, size_t *size_bytes, const struct tensor *tensors,
                          size_t count, const json_t *metadata, const struct tensor_reader *reader,
                          struct error *error);

struct safetensors;

/* Reads and checks the header of a file from any writer. Takes `fd`, also on failure; `name` is for
 * messages. A file that more bytes could complete is ERROR_TRUNCATED, any other ERROR_CORRUPT. */
struct safetensors *safetensors_open(int fd, const char *name, struct error *error);
/* The same in little memory, for a file that is only listed: metadata longer than JSON_BRIEF_BYTES
 * is cut, and the file cannot be verified. */
struct safetensors *safetensors_peek(int fd, const char *name, struct error *error);
void safetensors_close(struct safetensors *file);

/* Bytes that have no descriptor of their own, such as those of an archive's member. */
struct byte_source {
    bool (*read_at)(void *context, void *out, size_t size, uint64_t offset, struct error *error);
    void *context;
    uint64_t size_bytes;
};

/* As safetensors_open. It borrows the source's context, and is as safe for threads as that is. */
struct safetensors *safetensors_open_source(const struct byte_source *source, const char *name,
                                            struct error *error);

/* Takes `base`, and from now on lists those of its tensors that the file lacks as the file's own.
 */
void safetensors_attach(struct safetensors *file, struct safetensors *base);
const struct safetensors *safetensors_base(const struct safetensors *file); /* or NULL */

/* What the header says. All of it is borrowed from `file`, and the tensors' `data` is NULL. */
const char *safetensors_name(const struct safetensors *file);
uint64_t safetensors_size_bytes(const struct safetensors *file);
int safetensors_fd(const struct safetensors *file);
const char *safetensors_metadata(const struct safetensors *file, const char *key); /* or NULL */
struct checksum safetensors_checksum(const struct safetensors *file);              /* or empty */
size_t safetensors_count(const struct safetensors *file);
const struct tensor *safetensors_at(const struct safetensors *file, size_t index); /* by name */
const struct tensor *safetensors_find(const struct safetensors *file, const char *name);
/* Where a tensor's values start, for reading several in the order in which they lie. */
uint64_t safetensors_position(const struct safetensors *file, const struct tensor *tensor);

/* Reads the whole file, and any base, against its checksum. One without a checksum passes. */
bool safetensors_verify(const struct safetensors *file, struct error *error);

/* Fails with ERROR_UNSUPPORTED if the tensor has a type, such as an 8-bit float, or a rank that
 * cannot be read. Such a one is listed as plain bytes, and does not keep the others from use. */
bool safetensors_check_readable(const struct safetensors *file, const struct tensor *tensor,
                                struct error *error);

/* Reads one of the file's tensors, and no other: as stored, or converted to float32. */
bool safetensors_read(const struct safetensors *file, const struct tensor *tensor, void *out,
                      struct error *error);
bool safetensors_read_floats(const struct safetensors *file, const struct tensor *tensor,
                             float *out, struct error *error);

/* Writing safetensors files, without a copy of their tensors. Any thread that may block. */
#include "params/safetensors.h"

#include <assert.h>
#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "params/safetensors_format.h"
#include "params/tensor_list.h"

#define BLANK_CHECKSUM SAFETENSORS_CHECKSUM_PREFIX SAFETENSORS_BLANK_DIGITS

enum {
    ALIGNMENT = 8,
    BLOCK_BYTES = 256 << 10,
};

/* A file that is about to be written. */
struct contents {
    char *header;
    const struct tensor **tensors; /* in the order of their values */
    size_t count;
    const struct tensor_reader *reader; /* NULL if their `data` is their values */
    uint64_t data_bytes;
};

/* Where its bytes go: into a hash, or else into a file. */
struct byte_sink {
    XXH3_state_t *hash;
    int fd;
    const char *name;
};

/* The checksum is written first, so that a search for it cannot find other text instead. */
static json_t *describe_metadata(const json_t *metadata) {
    json_t *copy = json_pack("{s:s}", SAFETENSORS_CHECKSUM, BLANK_CHECKSUM);
    if (metadata)
        json_object_update_missing(copy, (json_t *)metadata);
    const char *key;
    json_t *value;
    json_object_foreach(copy, key, value) {
        assert(json_is_string(value));
    }
    return copy;
}

/* The widest types come first, which aligns every tensor without the gaps that the format forbids.
 */
static struct contents lay_out(const struct tensor *tensors, size_t count, const json_t *metadata) {
    struct contents contents = {.tensors = memory_new(count + 1, sizeof(const struct tensor *))};
    json_t *header = json_object();
    json_object_set_new(header, SAFETENSORS_METADATA, describe_metadata(metadata));
    size_t offset = 0;
    for (size_t width = ALIGNMENT; width > 0; width /= 2) {
        for (size_t i = 0; i < count; i++) {
            const struct tensor *tensor = &tensors[i];
            if (dtype_size(tensor->dtype) != width)
                continue;
            size_t size = shape_size(&tensor->shape) * width;
            json_object_set_new(header, tensor->name,
                                json_pack("{s:s, s:o, s:[o, o]}", "dtype",
                                          safetensors_dtypes[tensor->dtype], "shape",
                                          json_shape(&tensor->shape), "data_offsets",
                                          json_size(offset), json_size(offset + size)));
            contents.tensors[contents.count++] = tensor;
            offset += size;
        }
    }
    assert(json_object_size(header) == count + 1); /* names are distinct, and UTF-8 */
    contents.header = json_print(header, false);
    contents.data_bytes = offset;
    json_decref(header);
    return contents;
}

static void contents_done(struct contents *contents) {
    free(contents->header);
    free((void *)contents->tensors);
}

static size_t padded_length(const struct contents *contents) {
    return size_round_up(strlen(contents->header), ALIGNMENT);
}

static bool put(const struct byte_sink *sink, const void *bytes, size_t size, struct error *error) {
    if (!sink->hash)
        return file_write_all(sink->fd, sink->name, bytes, size, error);
    XXH3_64bits_update(sink->hash, bytes, size);
    return true;
}

static bool put_tensor(const struct byte_sink *sink, const struct tensor *tensor,
                       const struct tensor_reader *reader, struct error *error) {
    const size_t total = tensor_size_bytes(tensor);
    if (!reader)
        return put(sink, tensor->data, total, error);
    void *block = memory_new(BLOCK_BYTES, 1);
    bool ok = true;
    for (size_t offset = 0; ok && offset < total; offset += BLOCK_BYTES) {
        const size_t size = size_min(total - offset, BLOCK_BYTES);
        ok = reader->read(reader->context, tensor, offset, size, block, error) &&
             put(sink, block, size, error);
    }
    free(block);
    return ok;
}

static bool put_contents(const struct byte_sink *sink, const struct contents *contents,
                         struct error *error) {
    const size_t length = strlen(contents->header), padded = padded_length(contents);
    const uint64_t stored_length = htole64(padded);
    bool ok = put(sink, &stored_length, sizeof stored_length, error) &&
              put(sink, contents->header, length, error) &&
              put(sink, "       ", padded - length, error);
    for (size_t i = 0; ok && i < contents->count; i++)
        ok = put_tensor(sink, contents->tensors[i], contents->reader, error);
    return ok;
}

static struct checksum set_checksum(char *header, uint64_t hash) {
    struct checksum checksum;
    text_format(checksum.digits, sizeof checksum.digits, "%016" PRIx64, hash);
    memcpy(strstr(header, BLANK_CHECKSUM) + strlen(SAFETENSORS_CHECKSUM_PREFIX), checksum.digits,
           SAFETENSORS_CHECKSUM_DIGITS);
    return checksum;
}

static bool fill_in_checksum(struct contents *contents, struct checksum *checksum,
                             struct error *error) {
    XXH3_state_t *state = XXH3_createState();
    if (!state)
        abort();
    XXH3_64bits_reset(state);
    const bool ok = put_contents(&(struct byte_sink){.hash = state}, contents, error);
    *checksum = set_checksum(contents->header, XXH3_64bits_digest(state));
    XXH3_freeState(state);
    return ok;
}

static bool write_contents(void *contents, int fd, const char *name, struct error *error) {
    return put_contents(&(struct byte_sink){.fd = fd, .name = name}, contents, error);
}

static bool publish(const char *path, struct contents *contents, struct error *error) {
    const size_t padded = padded_length(contents);
    if (padded > SAFETENSORS_HEADER_MAX_BYTES)
        return fail(error, ERROR_UNSUPPORTED,
                    "%s would have a header of %zu bytes; the limit is %d", path, padded,
                    SAFETENSORS_HEADER_MAX_BYTES);
    return file_publish_with(path, 0666, write_contents, contents, error);
}

static bool write_file(const char *path, const struct tensor *tensors, size_t count,
                       const json_t *metadata, const struct tensor_reader *reader,
                       uint64_t *size_bytes, struct error *error) {
    struct contents contents = lay_out(tensors, count, metadata);
    contents.reader = reader;
    struct checksum checksum;
    const bool ok =
        fill_in_checksum(&contents, &checksum, error) && publish(path, &contents, error);
    if (ok && size_bytes)
        *size_bytes = sizeof(uint64_t) + padded_length(&contents) + contents.data_bytes;
    contents_done(&contents);
    return ok;
}

bool safetensors_write(const char *path, const struct tensor *tensors, size_t count,
                       const json_t *metadata, uint64_t *size_bytes, struct error *error) {
    return write_file(path, tensors, count, metadata, NULL, size_bytes, error);
}

bool safetensors_write_from(const char *path, const struct tensor *tensors, size_t count,
                            const json_t *metadata, const struct tensor_reader *reader,
                            struct error *error) {
    return write_file(path, tensors, count, metadata, reader, NULL, error);
}

bool safetensors_write_by_checksum(const char *folder, const struct tensor *tensors, size_t count,
                                   const struct tensor_reader *reader, struct checksum *checksum,
                                   struct error *error) {
    struct contents contents = lay_out(tensors, count, NULL);
    contents.reader = reader;
    struct checksum own;
    const bool ok =
        fill_in_checksum(&contents, &own, error) &&
        (strcmp(own.digits, checksum->digits) == 0 ||
         publish(path_format("%s/%s.safetensors", folder, own.digits).text, &contents, error));
    if (ok)
        *checksum = own;
    contents_done(&contents);
    return ok;
}

bool safetensors_assemble(struct arena *file, size_t *size_bytes, const struct tensor *tensors,
                          size_t count, const json_t *metadata, const struct tensor_reader *reader,
                          struct error *error) {
    struct contents contents = lay_out(tensors, count, metadata);
    const size_t length = strlen(contents.header), padded = padded_length(&contents);
    const uint64_t stored_length = htole64(padded);
    size_t used = sizeof stored_length + padded;
    bool ok = arena_init(file, size_add(used, contents.data_bytes), "the weights", error);
    for (size_t i = 0; ok && i < count; i++) {
        const struct tensor *tensor = contents.tensors[i];
        const size_t size = tensor_size_bytes(tensor);
        ok = reader->read(reader->context, tensor, 0, size, file->base + used, error);
        used += size;
    }
    if (ok) {
        char *header = mempcpy(file->base, &stored_length, sizeof stored_length);
        memset(mempcpy(header, contents.header, length), ' ', padded - length);
        set_checksum(header, XXH3_64bits(file->base, used));
        *size_bytes = used;
    }
    contents_done(&contents);
    return ok;
}

/* Writing safetensors files, straight from the tensors' own memory. Any thread that may block. */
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

#define BLANK_CHECKSUM SAFETENSORS_CHECKSUM_PREFIX SAFETENSORS_BLANK_DIGITS

enum {
    ALIGNMENT = 8
};

/* The file's first chunks; one for each tensor follows. */
enum {
    CHUNK_LENGTH,
    CHUNK_HEADER,
    CHUNK_PADDING,
    CHUNK_TENSORS,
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

/* Returns the header's text and fills a chunk for each tensor. The widest types come first, which
 * aligns every tensor without the gaps that the format forbids. */
static char *lay_out(const struct tensor *tensors, size_t count, const json_t *metadata,
                     struct chunk *chunks) {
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
            *chunks++ = (struct chunk){tensor->data, size};
            offset += size;
        }
    }
    assert(json_object_size(header) == count + 1); /* names are distinct, and UTF-8 */
    char *text = json_print(header, false);
    json_decref(header);
    return text;
}

static void fill_in_checksum(char *header, const struct chunk *chunks, size_t count) {
    XXH3_state_t *state = XXH3_createState();
    if (!state)
        abort();
    XXH3_64bits_reset(state);
    for (size_t i = 0; i < count; i++)
        XXH3_64bits_update(state, chunks[i].data, chunks[i].size);
    char digits[SAFETENSORS_CHECKSUM_DIGITS + 1];
    text_format(digits, sizeof digits, "%016" PRIx64, XXH3_64bits_digest(state));
    XXH3_freeState(state);
    memcpy(strstr(header, BLANK_CHECKSUM) + strlen(SAFETENSORS_CHECKSUM_PREFIX), digits,
           SAFETENSORS_CHECKSUM_DIGITS);
}

bool safetensors_write(const char *path, const struct tensor *tensors, size_t count,
                       const json_t *metadata, uint64_t *size_bytes, struct error *error) {
    size_t chunk_count = CHUNK_TENSORS + count;
    struct chunk *chunks = memory_new(chunk_count, sizeof *chunks);
    char *header = lay_out(tensors, count, metadata, chunks + CHUNK_TENSORS);
    size_t length = strlen(header), padded = size_round_up(length, ALIGNMENT);
    uint64_t stored_length = htole64(padded);
    chunks[CHUNK_LENGTH] = (struct chunk){&stored_length, sizeof stored_length};
    chunks[CHUNK_HEADER] = (struct chunk){header, length};
    chunks[CHUNK_PADDING] = (struct chunk){"       ", padded - length};
    fill_in_checksum(header, chunks, chunk_count);

    bool ok = padded <= SAFETENSORS_HEADER_MAX_BYTES ||
              fail(error, ERROR_UNSUPPORTED, "%s would have a header of %zu bytes; the limit is %d",
                   path, padded, SAFETENSORS_HEADER_MAX_BYTES);
    ok = ok && file_publish(path, 0666, chunks, chunk_count, error);
    if (ok && size_bytes) {
        *size_bytes = 0;
        for (size_t i = 0; i < chunk_count; i++)
            *size_bytes += chunks[i].size;
    }
    free(header);
    free(chunks);
    return ok;
}

bool safetensors_assemble(struct arena *file, size_t *size_bytes, const struct tensor *tensors,
                          size_t count, const json_t *metadata, const struct tensor_filler *filler,
                          struct error *error) {
    struct chunk *chunks = memory_new(count + 1, sizeof *chunks);
    char *header = lay_out(tensors, count, metadata, chunks);
    const size_t length = strlen(header), padded = size_round_up(length, ALIGNMENT);
    const uint64_t stored_length = htole64(padded);
    size_t size = sizeof stored_length + padded, offset = size;
    for (size_t i = 0; i < count; i++)
        size = size_add(size, chunks[i].size);

    bool ok = arena_init(file, size, "the weights", error);
    for (size_t i = 0; ok && i < count; offset += chunks[i++].size)
        ok = filler->fill(filler->context, chunks[i].data, file->base + offset, error);
    if (ok) {
        char *text = (char *)file->base + sizeof stored_length;
        memcpy(file->base, &stored_length, sizeof stored_length);
        memset(mempcpy(text, header, length), ' ', padded - length);
        fill_in_checksum(text, &(struct chunk){file->base, size}, 1);
        *size_bytes = size;
    }
    free(header);
    free(chunks);
    return ok;
}

/* Checks an array file against its header and reads its elements into a column, either by decoding
 * the file a block at a time or by copying them from the cache. */
#include "data/arrays/array.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/processor.h"
#include "data/format.h"

enum {
    BLOCK_ELEMENTS = 32 << 10,
    ROUND_ELEMENTS = 1 << 20,
    SNIFF_BYTES = 64,
    CLEAR_TILE_BYTES = 2 << 20,
    PAGE_MIN_BYTES = 4096,
    CACHED_MIN_BYTES = 1 << 20,
    CACHED_VERSION = 1, /* increase it when the same file would fill a column differently */
};

/* Files that people mistake for arrays, by how they start. */
static const struct {
    const char *magic;
    size_t size;
    const char *kind, *hint;
} signatures[] = {
    {"\x93NUMPY", 6, "a NumPy array",
     "set \"format\": \"npy\"; inputs and labels must be in the same format"},
    {"PK\x03\x04", 4, "a zip archive (or an npz file)",
     "give an npz file as \"path\", with \"inputs\" and \"labels\" naming its arrays"},
    {"\x1f\x8b", 2, "compressed twice", "unpack it once with gunzip"},
    {"BZh", 3, "compressed with bzip2", "unpack it; only gzip is read directly"},
    {"\xfd"
     "7zXZ",
     5, "compressed with xz", "unpack it; only gzip is read directly"},
    {"\x28\xb5\x2f\xfd", 4, "compressed with zstd", "unpack it; only gzip is read directly"},
    {"\x89HDF", 4, "an HDF5 file", "save the arrays with numpy.save"},
    {"\x80", 1, "a Python pickle", "save the arrays with numpy.save"},
};

static bool looks_like_idx(const unsigned char *start, size_t size) {
    return size >= 4 && start[0] == 0 && start[1] == 0 && start[2] >= 0x08 && start[2] <= 0x0e;
}

static bool looks_like_text(const unsigned char *start, size_t size) {
    for (size_t i = 0; i < size; i++)
        if (start[i] < ' ' && start[i] != '\t' && start[i] != '\n' && start[i] != '\r')
            return false;
    return true;
}

static bool fail_kind(const struct array_file *file, const char *format, const char *kind,
                      const char *hint, struct error *error) {
    error_set(error, ERROR_BAD_DATA, "%s is not an %s file: it is %s", array_file_name(file),
              format, kind);
    return fail_hint(error, "%s", hint);
}

bool array_fail_magic(struct array_file *file, const char *format, const void *start, size_t size,
                      struct error *error) {
    unsigned char bytes[SNIFF_BYTES];
    size_t more;
    memcpy(bytes, start, size);
    if (!array_file_read_some(file, bytes + size, sizeof bytes - size, &more, error))
        return false;
    size += more;

    if (size == 0)
        return fail(error, ERROR_BAD_DATA, "%s is empty", array_file_name(file));
    for (size_t i = 0; i < COUNT_OF(signatures); i++)
        if (size >= signatures[i].size && !memcmp(bytes, signatures[i].magic, signatures[i].size))
            return fail_kind(file, format, signatures[i].kind, signatures[i].hint, error);
    if (looks_like_idx(bytes, size) && strcmp(format, "idx") != 0)
        return fail_kind(file, format, "an idx file",
                         "set \"format\": \"idx\"; inputs and labels must be in the same format",
                         error);
    if (looks_like_text(bytes, size))
        return fail_kind(file, format, "text, such as CSV", "save the arrays with numpy.save",
                         error);
    return fail(error, ERROR_BAD_DATA, "%s is not an %s file", array_file_name(file), format);
}

bool array_check(const struct array_file *file, const struct array_header *header,
                 struct error *error) {
    const char *name = array_file_name(file);
    const struct shape *shape = &header->shape;
    size_t elements = shape_size(shape);
    if (shape->rank == 0)
        return fail(error, ERROR_BAD_DATA, "%s holds one number, not a row for each example", name);
    if (elements == 0)
        return fail(error, ERROR_BAD_DATA, "%s holds no examples: its shape is %s", name,
                    shape_text(shape).text);
    if (size_mul(elements, sizeof(double)) == SIZE_MAX)
        return fail(error, ERROR_BAD_DATA, "%s is damaged: no file can hold its shape, %s", name,
                    shape_text(shape).text);
    return array_file_check_left(file, elements * dtype_size(header->dtype), error);
}

bool array_header_equal(const struct array_header *a, const struct array_header *b) {
    return a->dtype == b->dtype && shape_equal(&a->shape, &b->shape) &&
           a->big_endian == b->big_endian && a->fortran_order == b->fortran_order;
}

static void swap_bytes(unsigned char *elements, size_t size, size_t count) {
    for (size_t i = 0; i < count; i++, elements += size) {
        for (size_t low = 0, high = size - 1; low < high; low++, high--) {
            unsigned char byte = elements[low];
            elements[low] = elements[high];
            elements[high] = byte;
        }
    }
}

/* Where the element at `position` of a file in Fortran order belongs in a row-major array. */
static size_t transposed_index(const struct shape *shape, size_t position) {
    size_t index = 0;
    for (size_t i = 0; i < shape->rank; i++) {
        index = index * shape->dims[i] + position % shape->dims[i];
        position /= shape->dims[i];
    }
    return index;
}

/* Stores `count` elements of `size` bytes in the column. They are the file's from index `first`
 * on. */
static void place(struct column *column, const struct array_header *header, size_t first,
                  const void *elements, size_t size, size_t count) {
    if (!header->fortran_order) {
        memcpy(column->memory.base + first * size, elements, count * size);
        return;
    }
    for (size_t i = 0, index = 0; i < count; i++) {
        /* In Fortran order, consecutive elements belong to consecutive rows, wrapping after the
         * last. */
        bool starts_run = i == 0 || index + column->width >= column->rows * column->width;
        index = starts_run ? transposed_index(&header->shape, first + i) : index + column->width;
        memcpy(column->memory.base + index * size, (const char *)elements + i * size, size);
    }
}

struct element_block {
    unsigned char stored[BLOCK_ELEMENTS * sizeof(double)];
    float values[BLOCK_ELEMENTS];
};

static bool read_block(struct array_file *file, const struct array_header *header,
                       struct column *column, size_t first, size_t count,
                       struct element_block *block, struct error *error) {
    size_t size = dtype_size(header->dtype);
    if (column->bytes && !header->fortran_order)
        return array_file_read(file, column->memory.base + first, count, error);
    if (!array_file_read(file, block->stored, count * size, error))
        return false;
    if (column->bytes) {
        place(column, header, first, block->stored, 1, count);
        return true;
    }
    if (header->big_endian)
        swap_bytes(block->stored, size, count);
    dtype_to_float(block->values, block->stored, header->dtype, count);
    for (size_t i = 0; i < count; i++) {
        block->values[i] *= column->scale;
        if (isfinite(block->values[i]))
            continue;
        size_t row =
            header->fortran_order ? (first + i) % column->rows : (first + i) / column->width;
        return fail(
            error, ERROR_BAD_DATA, "%s has %s in row %zu (counting from 0)", array_file_name(file),
            isnan(block->values[i]) ? "a NaN" : "a value that is infinite as a float32", row);
    }
    place(column, header, first, block->values, sizeof(float), count);
    return true;
}

struct array_reader {
    struct array_file *file;
    const struct array_header *header;
    struct column *column;
    const struct array_means *means;
    bool cached; /* whether the array goes through the cache, under `key` */
    struct cache_key key;

    /* Used by the tile that decodes. */
    struct element_block *block;
    size_t decoded; /* elements */
    uint64_t float_mode;
    bool ok;
    struct error *error;

    /* Used by the tile that copies to the cache. */
    struct cache_draft *draft; /* or NULL */
    size_t final_bytes;        /* how much of the column earlier rounds have filled */
};

/* Bytes are scaled only when they are gathered, so one entry serves every scale. */
static bool make_key(const struct array_reader *reader, struct cache_key *key) {
    const struct array_header *header = reader->header;
    struct path head = path_format("array %d " TRAIND_VERSION " %s %s %d %d %a", CACHED_VERSION,
                                   dtype_name(header->dtype), shape_text(&header->shape).text,
                                   header->big_endian, header->fortran_order,
                                   reader->column->bytes ? 0.0 : (double)reader->column->scale);
    return array_file_hash_compressed(reader->file, head.text, reader->means->stop, key);
}

/* Tile 0 computes the cache key. Meanwhile the other tiles touch the column's pages so that the
 * kernel clears them, which can take longer than filling them. */
static void prepare_tile(void *context, size_t tile, size_t thread) {
    (void)thread;
    struct array_reader *reader = context;
    const size_t size = column_size_bytes(reader->column);
    if (tile == 0) {
        reader->cached = size >= CACHED_MIN_BYTES && cache_admits(reader->means->cache, size) &&
                         make_key(reader, &reader->key);
    } else if (!reader->means->stop || !atomic_load(reader->means->stop)) {
        for (size_t at = (tile - 1) * CLEAR_TILE_BYTES; at < tile * CLEAR_TILE_BYTES;
             at += PAGE_MIN_BYTES)
            reader->column->memory.base[at] = 0;
    }
}

/* A file that was overwritten during the read must not have its new elements cached under the old
 * key. */
static bool is_unchanged(const struct array_reader *reader) {
    struct cache_key key;
    return make_key(reader, &key) && key.high == reader->key.high && key.low == reader->key.low;
}

/* The team flushes denormals to zero, so this restores the caller's mode to keep the stored
 * values. */
static void decode_some(struct array_reader *reader) {
    const uint64_t mode = processor_float_mode();
    processor_set_float_mode(reader->float_mode);
    const size_t end =
        size_min(shape_size(&reader->header->shape), reader->decoded + ROUND_ELEMENTS);
    while (reader->ok && reader->decoded < end) {
        size_t count = size_min(end - reader->decoded, BLOCK_ELEMENTS);
        reader->ok = check_stop(reader->means->stop, reader->error) &&
                     read_block(reader->file, reader->header, reader->column, reader->decoded,
                                count, reader->block, reader->error);
        reader->decoded += count;
    }
    processor_set_float_mode(mode);
}

static void copy_some(struct array_reader *reader) {
    struct error ignored;
    const size_t at = cache_draft_size(reader->draft);
    const size_t size = size_min(reader->final_bytes - at, ROUND_ELEMENTS * sizeof(float));
    if (cache_draft_write(reader->draft, reader->column->memory.base + at, size, &ignored))
        return;
    cache_draft_free(reader->draft);
    reader->draft = NULL;
}

static void round_tile(void *context, size_t tile, size_t thread) {
    (void)thread;
    (tile == 0 ? decode_some : copy_some)(context);
}

/* Decodes in rounds. In each round one thread decodes more elements while another copies finished
 * ones to the cache's draft. */
static bool decode(struct array_reader *reader) {
    const size_t elements = shape_size(&reader->header->shape),
                 size = column_size_bytes(reader->column);
    reader->float_mode = processor_float_mode();
    reader->block = memory_new(1, sizeof *reader->block);
    reader->ok = true;
    while (reader->ok && (reader->decoded < elements ||
                          (reader->draft && cache_draft_size(reader->draft) < size))) {
        if (!reader->header->fortran_order || reader->decoded == elements)
            reader->final_bytes = reader->decoded * (size / elements);
        const size_t tiles = reader->draft ? 2 : 1;
        if (reader->means->team)
            team_run(reader->means->team, tiles, round_tile, reader);
        for (size_t tile = 0; !reader->means->team && tile < tiles; tile++)
            round_tile(reader, tile, 0);
        reader->ok = reader->ok && check_stop(reader->means->stop, reader->error);
    }
    free(reader->block);
    return reader->ok && array_file_check_end(reader->file, reader->error);
}

/* A cache entry is copied and not mapped, because rows are gathered at random and an arena has huge
 * pages. */
bool array_read(struct array_file *file, const struct array_header *header, struct column *column,
                const struct array_means *means, struct error *error) {
    if (!column_allocate(column, array_file_name(file), error))
        return false;
    const size_t size = column_size_bytes(column);
    struct array_reader reader = {file, header, column, means, .error = error};
    if (means->team && team_size(means->team) > 1)
        team_run(means->team, 1 + size / CLEAR_TILE_BYTES, prepare_tile, &reader);
    else
        prepare_tile(&reader, 0, 0);
    if (reader.cached &&
        cache_fetch(means->cache, reader.key, column->memory.base, size, means->stop))
        return true;

    reader.draft = reader.cached ? cache_copy_new(means->cache, size) : NULL;
    bool ok = decode(&reader);
    if (ok && reader.draft && is_unchanged(&reader))
        cache_copy_keep(reader.draft, reader.key);
    cache_draft_free(reader.draft);
    return ok;
}

/* Reading safetensors files, which may come from anywhere and may still be arriving. An open file
 * is immutable, so any number of threads may read from it. */
#include "params/safetensors.h"

#include <assert.h>
#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/json_brief.h"
#include "base/memory.h"
#include "base/text.h"
#include "params/foreign_file.h"
#include "params/safetensors_format.h"

enum {
    LENGTH_BYTES = sizeof(uint64_t),
    FORMAT_HEADER_MAX_BYTES = 100000000, /* beyond this, no reader takes it for a header */
    BLOCK_BYTES = 256 << 10,
};

struct tensor_entry {
    struct tensor tensor;
    const struct safetensors *file; /* that holds its values */
    uint64_t begin, end;            /* from the start of the data */
    const char *type;               /* as the header spells it */
    size_t rank;
    bool readable; /* or else the tensor has only its name, and is described as bytes */
    size_t foreign_index;
};

struct safetensors {
    int fd; /* -1 if the source is the caller's */
    struct byte_source source;
    struct foreign_file *foreign; /* or NULL; with one, there is no source and no header */
    struct safetensors *base;
    char *name;
    uint64_t size_bytes;
    size_t data_offset;
    struct arena head; /* the file up to its data */
    json_t *header;
    struct tensor_entry *entries; /* sorted by name */
    size_t count;
};

static bool read_at(const struct safetensors *file, void *out, size_t size, uint64_t offset,
                    struct error *error) {
    return file->source.read_at
               ? file->source.read_at(file->source.context, out, size, offset, error)
               : file_read_at(file->fd, file->name, out, size, offset, error);
}

static bool fail_corrupt(const struct safetensors *file, const char *why, struct error *error) {
    return fail(error, ERROR_CORRUPT, "%s is not a valid safetensors file: %s", file->name, why);
}

static bool fail_tensor(const struct safetensors *file, const char *tensor, const char *why,
                        struct error *error) {
    return fail(error, ERROR_CORRUPT, "%s is not a valid safetensors file: the tensor \"%s\" %s",
                file->name, tensor, why);
}

static bool check_reaches(const struct safetensors *file, uint64_t size_bytes,
                          struct error *error) {
    return file->size_bytes >= size_bytes ||
           fail(error, ERROR_TRUNCATED,
                "%s is truncated: it has %" PRIu64 " bytes and needs %" PRIu64, file->name,
                file->size_bytes, size_bytes);
}

static uint64_t header_length(const unsigned char *start) {
    uint64_t length;
    memcpy(&length, start, sizeof length);
    return le64toh(length);
}

bool safetensors_starts_with(const unsigned char *start) {
    return header_length(start) <= FORMAT_HEADER_MAX_BYTES && start[LENGTH_BYTES] == '{';
}

/* Finds where the data starts. What cannot be a header is corrupt, however short the file is. */
static bool read_length(struct safetensors *file, struct error *error) {
    struct stat status = {.st_size = (off_t)file->source.size_bytes};
    if (file->fd >= 0 && fstat(file->fd, &status) != 0)
        return fail_errno(error, errno, "cannot read %s", file->name);
    file->size_bytes = (uint64_t)status.st_size;

    unsigned char start[LENGTH_BYTES + 1] = {[LENGTH_BYTES] = '{'};
    if (!read_at(file, start, size_min(sizeof start, file->size_bytes), 0, error))
        return false;
    if (!safetensors_starts_with(start))
        return fail_corrupt(file, "it does not start with a header", error);
    const uint64_t length = header_length(start);
    file->data_offset = LENGTH_BYTES + length;
    if (!check_reaches(file, file->data_offset, error))
        return false;
    return length <= SAFETENSORS_HEADER_MAX_BYTES ||
           fail(error, ERROR_UNSUPPORTED, "%s has a header of %" PRIu64 " bytes; the limit is %d",
                file->name, length, SAFETENSORS_HEADER_MAX_BYTES);
}

static bool read_whole_header(struct safetensors *file, struct error *error) {
    if (!arena_init(&file->head, file->data_offset, file->name, error) ||
        !read_at(file, file->head.base, file->data_offset, 0, error))
        return false;
    json_error_t syntax;
    file->header = json_loadb((const char *)file->head.base + LENGTH_BYTES,
                              file->data_offset - LENGTH_BYTES, JSON_REJECT_DUPLICATES, &syntax);
    return file->header || fail(error, ERROR_CORRUPT,
                                "%s is not a valid safetensors file: its header is not JSON (%s)",
                                file->name, syntax.text);
}

static bool read_brief_header(struct safetensors *file, struct error *error) {
    file->header = json_read_brief(file->fd, file->name, LENGTH_BYTES,
                                   file->data_offset - LENGTH_BYTES, error);
    return file->header != NULL;
}

static bool check_metadata(const struct safetensors *file, struct error *error) {
    json_t *metadata = json_object_get(file->header, SAFETENSORS_METADATA), *value;
    if (metadata && !json_is_object(metadata) && !json_is_null(metadata))
        return fail_corrupt(file, "its metadata is not an object", error);
    const char *key;
    json_object_foreach(metadata, key, value) {
        if (!json_is_string(value))
            return fail_corrupt(file, "its metadata holds more than strings", error);
    }
    return true;
}

static bool is_size_list(const json_t *list) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        if (!json_is_integer(item) || json_integer_value(item) < 0)
            return false;
    }
    return json_is_array(list);
}

static size_t size_at(const json_t *list, size_t index) {
    return (size_t)json_integer_value(json_array_get(list, index));
}

static bool read_entry(const struct safetensors *file, const char *name, const json_t *object,
                       struct tensor_entry *entry, struct error *error) {
    const char *type = json_string_value(json_object_get(object, "dtype"));
    const json_t *dims = json_object_get(object, "shape");
    const json_t *range = json_object_get(object, "data_offsets");
    if (!type || !is_size_list(dims) || !is_size_list(range) || json_array_size(range) != 2)
        return fail_tensor(file, name, "lacks a proper dtype, shape or data_offsets", error);

    struct tensor tensor = {.name = name, .shape.rank = json_array_size(dims)};
    while (tensor.dtype < DTYPE_COUNT && strcmp(type, safetensors_dtypes[tensor.dtype]) != 0)
        tensor.dtype++;
    *entry = (struct tensor_entry){tensor,
                                   file,
                                   size_at(range, 0),
                                   size_at(range, 1),
                                   type,
                                   tensor.shape.rank,
                                   tensor.dtype < DTYPE_COUNT && tensor.shape.rank <= RANK_MAX};
    if (entry->readable)
        for (size_t i = 0; i < entry->rank; i++)
            entry->tensor.shape.dims[i] = size_at(dims, i);
    else
        entry->tensor = (struct tensor){name, DTYPE_U8, {1, {entry->end - entry->begin}}};
    size_t size = size_mul(shape_size(&entry->tensor.shape), dtype_size(entry->tensor.dtype));
    return size_add(entry->begin, size) == entry->end ||
           fail_tensor(file, name, "has a shape that does not fit its data_offsets", error);
}

static bool read_entries(struct safetensors *file, struct error *error) {
    const char *name;
    json_t *object;
    json_object_foreach(file->header, name, object) {
        if (strcmp(name, SAFETENSORS_METADATA) == 0)
            continue;
        file->entries = memory_grow(file->entries, file->count, sizeof *file->entries);
        if (!read_entry(file, name, object, &file->entries[file->count++], error))
            return false;
    }
    return true;
}

static int compare_ranges(const void *left, const void *right) {
    const struct tensor_entry *a = left, *b = right;
    return a->begin != b->begin ? (a->begin > b->begin) - (a->begin < b->begin)
                                : (a->end > b->end) - (a->end < b->end);
}

static int compare_names(const void *left, const void *right) {
    const struct tensor_entry *a = left, *b = right;
    return strcmp(a->tensor.name, b->tensor.name);
}

static void sort_entries(struct safetensors *file, int (*compare)(const void *, const void *)) {
    if (file->count > 0)
        qsort(file->entries, file->count, sizeof *file->entries, compare);
}

/* The tensors must cover the data exactly. */
static bool check_coverage(struct safetensors *file, struct error *error) {
    sort_entries(file, compare_ranges);
    uint64_t covered = 0;
    for (size_t i = 0; i < file->count; i++) {
        const struct tensor_entry *entry = &file->entries[i];
        if (entry->begin != covered)
            return fail_tensor(file, entry->tensor.name,
                               entry->begin < covered ? "overlaps another" : "follows a gap",
                               error);
        covered = entry->end;
    }
    if (file->size_bytes > file->data_offset + covered)
        return fail_corrupt(file, "there are bytes after its last tensor", error);
    return check_reaches(file, file->data_offset + covered, error);
}

static struct safetensors *open_with(bool (*read_header)(struct safetensors *, struct error *),
                                     int fd, struct byte_source source, const char *name,
                                     struct error *error) {
    struct safetensors *file = memory_new(1, sizeof *file);
    *file = (struct safetensors){.fd = fd, .source = source, .name = text_new("%s", name)};
    if (!read_length(file, error) || !read_header(file, error) || !check_metadata(file, error) ||
        !read_entries(file, error) || !check_coverage(file, error)) {
        safetensors_close(file);
        return NULL;
    }
    sort_entries(file, compare_names);
    return file;
}

struct safetensors *safetensors_open(int fd, const char *name, struct error *error) {
    return open_with(read_whole_header, fd, (struct byte_source){0}, name, error);
}

struct safetensors *safetensors_open_source(const struct byte_source *source, const char *name,
                                            struct error *error) {
    return open_with(read_whole_header, -1, *source, name, error);
}

struct safetensors *safetensors_peek(int fd, const char *name, struct error *error) {
    return open_with(read_brief_header, fd, (struct byte_source){0}, name, error);
}

static struct tensor_entry foreign_entry(const struct safetensors *file, size_t index) {
    const struct foreign_tensor found = file->foreign->format->describe(file->foreign, index);
    const bool readable = found.tensor.dtype < DTYPE_COUNT && found.rank <= RANK_MAX;
    const struct tensor bytes = {found.tensor.name, DTYPE_U8, {1, {found.size_bytes}}};
    return (struct tensor_entry){.tensor = readable ? found.tensor : bytes,
                                 .file = file,
                                 .begin = found.position,
                                 .type = found.type,
                                 .rank = found.rank,
                                 .readable = readable,
                                 .foreign_index = index};
}

static bool check_names_differ(const struct safetensors *file, struct error *error) {
    for (size_t i = 1; i < file->count; i++)
        if (compare_names(&file->entries[i - 1], &file->entries[i]) == 0)
            return fail(error, ERROR_UNSUPPORTED, "%s has two tensors called \"%s\"", file->name,
                        file->entries[i].tensor.name);
    return true;
}

struct safetensors *safetensors_open_foreign(struct foreign_file *foreign, const char *name,
                                             struct error *error) {
    struct safetensors *file = memory_new(1, sizeof *file);
    *file = (struct safetensors){.fd = -1,
                                 .foreign = foreign,
                                 .name = text_new("%s", name),
                                 .size_bytes = foreign->size_bytes};
    for (; file->count < foreign->count; file->count++) {
        file->entries = memory_grow(file->entries, file->count, sizeof *file->entries);
        file->entries[file->count] = foreign_entry(file, file->count);
    }
    sort_entries(file, compare_names);
    if (check_names_differ(file, error))
        return file;
    safetensors_close(file);
    return NULL;
}

const struct foreign_file *safetensors_foreign(const struct safetensors *file) {
    return file->foreign;
}

static void close_one(struct safetensors *file) {
    if (!file)
        return;
    if (file->fd >= 0)
        close(file->fd);
    if (file->foreign)
        file->foreign->format->close(file->foreign);
    free(file->entries);
    json_decref(file->header);
    arena_done(&file->head);
    free(file->name);
    free(file);
}

void safetensors_close(struct safetensors *file) {
    close_one(file ? file->base : NULL);
    close_one(file);
}

const char *safetensors_name(const struct safetensors *file) {
    return file->name;
}

int safetensors_fd(const struct safetensors *file) {
    return file->foreign ? file->foreign->fd : file->fd;
}

uint64_t safetensors_size_bytes(const struct safetensors *file) {
    return file->size_bytes;
}

const char *safetensors_metadata(const struct safetensors *file, const char *key) {
    const json_t *metadata = json_object_get(file->header, SAFETENSORS_METADATA);
    return json_string_value(json_object_get(metadata, key));
}

struct checksum safetensors_checksum(const struct safetensors *file) {
    const char *stated = safetensors_metadata(file, SAFETENSORS_CHECKSUM);
    const char *digits = stated ? text_after(stated, SAFETENSORS_CHECKSUM_PREFIX) : NULL;
    struct checksum checksum;
    text_format(checksum.digits, sizeof checksum.digits, "%s", digits ? digits : "");
    return checksum;
}

size_t safetensors_count(const struct safetensors *file) {
    return file->count;
}

const struct tensor *safetensors_at(const struct safetensors *file, size_t index) {
    assert(index < file->count);
    return &file->entries[index].tensor;
}

static const struct tensor_entry *find_entry(const struct safetensors *file, const char *name) {
    const struct tensor_entry wanted = {.tensor.name = name};
    return file->count ? bsearch(&wanted, file->entries, file->count, sizeof wanted, compare_names)
                       : NULL;
}

const struct tensor *safetensors_find(const struct safetensors *file, const char *name) {
    const struct tensor_entry *entry = find_entry(file, name);
    return entry ? &entry->tensor : NULL;
}

uint64_t safetensors_position(const struct safetensors *file, const struct tensor *tensor) {
    const struct tensor_entry *entry = find_entry(file, tensor->name);
    return entry->file->data_offset + entry->begin;
}

void safetensors_attach(struct safetensors *file, struct safetensors *base) {
    assert(!file->base && !base->base);
    file->base = base;
    size_t count = file->count;
    for (size_t i = 0; i < base->count; i++) {
        if (find_entry(file, base->entries[i].tensor.name))
            continue;
        file->entries = memory_grow(file->entries, count, sizeof *file->entries);
        file->entries[count++] = base->entries[i];
    }
    file->count = count;
    sort_entries(file, compare_names);
}

const struct safetensors *safetensors_base(const struct safetensors *file) {
    return file->base;
}

/* Hashes the file as its writer did, with zeros for the digits at `digits_offset`. */
static bool hash_file(const struct safetensors *file, size_t digits_offset, uint64_t *hash,
                      struct error *error) {
    XXH3_state_t *state = XXH3_createState();
    if (!state)
        abort();
    size_t after_digits = digits_offset + SAFETENSORS_CHECKSUM_DIGITS;
    XXH3_64bits_reset(state);
    XXH3_64bits_update(state, file->head.base, digits_offset);
    XXH3_64bits_update(state, SAFETENSORS_BLANK_DIGITS, SAFETENSORS_CHECKSUM_DIGITS);
    XXH3_64bits_update(state, file->head.base + after_digits, file->data_offset - after_digits);

    void *block = memory_new(BLOCK_BYTES, 1);
    bool ok = true;
    for (uint64_t offset = file->data_offset; ok && offset < file->size_bytes;
         offset += BLOCK_BYTES) {
        size_t size = size_min(file->size_bytes - offset, BLOCK_BYTES);
        ok = read_at(file, block, size, offset, error);
        XXH3_64bits_update(state, block, size);
    }
    *hash = XXH3_64bits_digest(state);
    free(block);
    XXH3_freeState(state);
    return ok;
}

static bool verify(const struct safetensors *file, struct error *error) {
    if (file->foreign)
        return file->foreign->format->verify(file->foreign, error);
    assert(file->head.base);
    /* Another tool may use the same key for a checksum of its own. */
    const char *checksum = safetensors_metadata(file, SAFETENSORS_CHECKSUM);
    const char *stated = checksum ? text_after(checksum, SAFETENSORS_CHECKSUM_PREFIX) : NULL;
    if (!stated)
        return true;

    const unsigned char *at =
        memmem(file->head.base, file->data_offset, checksum, strlen(checksum));
    if (!at || strlen(stated) != SAFETENSORS_CHECKSUM_DIGITS)
        return fail(error, ERROR_CORRUPT, "%s is damaged: its checksum is malformed", file->name);
    uint64_t hash;
    if (!hash_file(file, (size_t)((at - file->head.base) + (stated - checksum)), &hash, error))
        return false;
    char actual[SAFETENSORS_CHECKSUM_DIGITS + 1];
    text_format(actual, sizeof actual, "%016" PRIx64, hash);
    if (strcmp(actual, stated) == 0)
        return true;
    error_set(error, ERROR_CORRUPT, "%s is damaged: it does not match its checksum", file->name);
    return fail_hint(error, "if it was edited on purpose, leave \"checksum\" out of its metadata");
}

bool safetensors_verify(const struct safetensors *file, struct error *error) {
    return verify(file, error) && (!file->base || verify(file->base, error));
}

bool safetensors_check_readable(const struct safetensors *file, const struct tensor *tensor,
                                struct error *error) {
    const struct tensor_entry *entry = find_entry(file, tensor->name);
    assert(entry);
    if (entry->rank > RANK_MAX)
        return fail(error, ERROR_UNSUPPORTED,
                    "%s: the tensor \"%s\" has %zu dimensions; the limit is %d", file->name,
                    tensor->name, entry->rank, RANK_MAX);
    return entry->readable ||
           fail(error, ERROR_UNSUPPORTED, "%s: the tensor \"%s\" has the unknown dtype \"%s\"",
                file->name, tensor->name, entry->type);
}

static bool read_foreign(const struct tensor_entry *entry, void *out, bool as_floats,
                         struct error *error) {
    const struct foreign_file *foreign = entry->file->foreign;
    return foreign->format->read(foreign, entry->foreign_index, out, as_floats, error);
}

bool safetensors_read(const struct safetensors *file, const struct tensor *tensor, void *out,
                      struct error *error) {
    const struct tensor_entry *entry = find_entry(file, tensor->name);
    if (!safetensors_check_readable(file, tensor, error))
        return false;
    if (entry->file->foreign)
        return read_foreign(entry, out, false, error);
    return read_at(entry->file, out, entry->end - entry->begin, safetensors_position(file, tensor),
                   error);
}

bool safetensors_read_floats(const struct safetensors *file, const struct tensor *tensor,
                             float *out, struct error *error) {
    const struct tensor_entry *entry = find_entry(file, tensor->name);
    if (!safetensors_check_readable(file, tensor, error))
        return false;
    if (entry->file->foreign)
        return read_foreign(entry, out, true, error);
    enum dtype dtype = entry->tensor.dtype;
    if (dtype == DTYPE_F32)
        return safetensors_read(file, tensor, out, error);

    void *block = memory_new(BLOCK_BYTES, 1);
    bool ok = true;
    for (uint64_t offset = entry->begin; ok && offset < entry->end; offset += BLOCK_BYTES) {
        size_t size = size_min(entry->end - offset, BLOCK_BYTES);
        ok = read_at(entry->file, block, size, entry->file->data_offset + offset, error);
        if (ok)
            dtype_to_float(out, block, dtype, size / dtype_size(dtype));
        out += size / dtype_size(dtype);
    }
    free(block);
    return ok;
}

/* The zip form: one folder with data.pkl, byteorder and data/KEY in it, none of them compressed.
 *
 * The directory is read here, and not by libzip, because a tensor may be any part of a storage and
 * libzip does not tell where an entry's bytes lie. The offsets are those of PKWARE's APPNOTE. */
#include <string.h>

#include "base/memory.h"
#include "torch/container.h"

enum {
    LOCAL_HEADER_BYTES = 30,
    ENTRY_BYTES = 46,
    END_BYTES = 22,
    END64_BYTES = 56,
    LOCATOR_BYTES = 20,
    ZIP64_FIELD = 1,
    FLAG_ENCRYPTED = 1,
    PATH_BYTES = 512,
    DIRECTORY_MIB_MAX = 64,
};

static bool has_signature(const unsigned char *bytes, const char *signature) {
    return memcmp(bytes, signature, strlen(signature)) == 0;
}

static bool read_structure(struct cursor *cursor, unsigned char *out, size_t size,
                           const char *signature, struct error *error) {
    return cursor_read(cursor, out, size, error) &&
           (has_signature(out, signature) ||
            fail_invalid(error, cursor, "one of its zip headers is damaged"));
}

/* The directory */

struct zip_directory {
    uint64_t offset, size_bytes;
    uint64_t end_offset; /* of the record that describes it */
};

static bool read_end64(struct cursor *cursor, const unsigned char *locator,
                       struct zip_directory *directory, struct error *error) {
    unsigned char end[END64_BYTES];
    const uint64_t offset = little_endian(locator + 8, 8);
    if (!cursor_select(cursor, offset, sizeof end, error) ||
        !read_structure(cursor, end, sizeof end, "PK\6\6", error))
        return false;
    *directory =
        (struct zip_directory){little_endian(end + 48, 8), little_endian(end + 40, 8), offset};
    return true;
}

/* The end record is the last thing in the file but for its own comment. A whole buffer is read,
 * which then usually holds the directory as well. */
static bool find_directory(struct cursor *cursor, struct zip_directory *directory,
                           struct error *error) {
    size_t size = size_min(cursor->source->size_bytes, CURSOR_BUFFER_BYTES);
    const uint64_t start = cursor->source->size_bytes - size;
    const unsigned char *tail =
        cursor_select(cursor, start, size, error) ? cursor_take(cursor, &size, error) : NULL;
    if (!tail)
        return false;
    for (size_t from_end = END_BYTES; from_end <= size; from_end++) {
        const unsigned char *end = tail + size - from_end;
        if (!has_signature(end, "PK\5\6") || little_endian(end + 20, 2) != from_end - END_BYTES)
            continue;
        if (size - from_end >= LOCATOR_BYTES && has_signature(end - LOCATOR_BYTES, "PK\6\7"))
            return read_end64(cursor, end - LOCATOR_BYTES, directory, error);
        *directory = (struct zip_directory){little_endian(end + 16, 4), little_endian(end + 12, 4),
                                            start + size - from_end};
        return true;
    }
    return fail(error, ERROR_TRUNCATED, "%s is truncated: it has no list of its entries yet",
                cursor->name);
}

/* Keeps what follows the archive's one folder. A name that is too long to matter stays empty. */
static bool read_name(struct cursor *cursor, size_t size, struct record *record,
                      struct error *error) {
    char path[PATH_BYTES];
    if (size >= sizeof path)
        return cursor_skip(cursor, size, error);
    if (!cursor_read(cursor, path, size, error))
        return false;
    path[size] = '\0';
    const char *slash = strchr(path, '/');
    if (slash && strlen(slash) <= sizeof record->name)
        memcpy(record->name, slash + 1, strlen(slash));
    return true;
}

/* The field has those of three numbers that were too large for the entry itself. */
static bool read_zip64_field(struct cursor *cursor, struct record *record, uint64_t *packed_bytes,
                             struct error *error) {
    uint64_t *const numbers[] = {&record->size_bytes, packed_bytes, &record->header_offset};
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        unsigned char bytes[8];
        if (*numbers[i] != UINT32_MAX)
            continue;
        if (!cursor_read(cursor, bytes, sizeof bytes, error))
            return false;
        *numbers[i] = little_endian(bytes, sizeof bytes);
    }
    return true;
}

static bool read_extra_fields(struct cursor *cursor, size_t size, struct record *record,
                              uint64_t packed_bytes, struct error *error) {
    const uint64_t end = cursor->position + size;
    unsigned char field[4];
    for (bool found = false; !found && cursor->position + sizeof field <= end;) {
        if (!cursor_read(cursor, field, sizeof field, error))
            return false;
        found = little_endian(field, 2) == ZIP64_FIELD;
        if (found ? !read_zip64_field(cursor, record, &packed_bytes, error)
                  : !cursor_skip(cursor, little_endian(field + 2, 2), error))
            return false;
    }
    if (cursor->position > end || (!record->compressed && packed_bytes != record->size_bytes))
        return fail_invalid(error, cursor, "its list of entries is damaged");
    return cursor_skip(cursor, end - cursor->position, error);
}

static bool read_entry(struct container *container, struct error *error) {
    struct cursor *cursor = &container->cursor;
    unsigned char entry[ENTRY_BYTES];
    if (!read_structure(cursor, entry, sizeof entry, "PK\1\2", error))
        return false;
    struct record record = {
        .compressed = (entry[8] & FLAG_ENCRYPTED) || little_endian(entry + 10, 2) != 0,
        .crc = (uint32_t)little_endian(entry + 16, 4),
        .size_bytes = little_endian(entry + 24, 4),
        .header_offset = little_endian(entry + 42, 4),
    };
    return read_name(cursor, little_endian(entry + 28, 2), &record, error) &&
           read_extra_fields(cursor, little_endian(entry + 30, 2), &record,
                             little_endian(entry + 20, 4), error) &&
           cursor_skip(cursor, little_endian(entry + 32, 2), error) &&
           container_add(container, &record, error);
}

static bool read_directory(struct container *container, struct error *error) {
    struct cursor *cursor = &container->cursor;
    struct zip_directory directory;
    if (!find_directory(cursor, &directory, error))
        return false;
    if (size_add(directory.offset, directory.size_bytes) != directory.end_offset)
        return fail_invalid(error, cursor, "its list of entries is not where it should be");
    if (directory.size_bytes >> 20 >= DIRECTORY_MIB_MAX)
        return fail_beyond(error, cursor, DIRECTORY_MIB_MAX, "MiB for the list of its entries");
    bool ok = cursor_select(cursor, directory.offset, directory.size_bytes, error);
    while (ok && cursor->position < cursor->end)
        ok = read_entry(container, error);
    container_sort(container);
    return ok;
}

/* The entries */

/* Leaves the cursor on the record's bytes. */
static bool read_local_header(struct container *container, struct record *record,
                              struct error *error) {
    struct cursor *cursor = &container->cursor;
    unsigned char header[LOCAL_HEADER_BYTES];
    if (!cursor_select(cursor, record->header_offset, sizeof header, error) ||
        !read_structure(cursor, header, sizeof header, "PK\3\4", error))
        return false;
    if (record->compressed) {
        error_set(error, ERROR_UNSUPPORTED,
                  "%s has compressed or encrypted entries, which torch.save does not write",
                  cursor->name);
        return fail_hint(error, "load it with torch.load, and save it again with torch.save");
    }
    record->offset = cursor->end + little_endian(header + 26, 2) + little_endian(header + 28, 2);
    /* The directory follows, so no record ends where the file does. */
    return cursor_select(cursor, record->offset, size_add(record->size_bytes, END_BYTES), error) &&
           cursor_select(cursor, record->offset, record->size_bytes, error);
}

/* Its checksum comes first, so that damage is not taken for something that is not understood. */
static bool select_verified(struct container *container, struct record *record,
                            struct error *error) {
    record->used = true;
    return read_local_header(container, record, error) &&
           record_verify(record, &container->cursor, error) &&
           cursor_select(&container->cursor, record->offset, record->size_bytes, error);
}

/* Files from before PyTorch 2.1 do not say, and are taken for little-endian, as it takes them. */
static bool read_byte_order(struct container *container, struct error *error) {
    struct record *record = container_find(container, "byteorder");
    char order[sizeof "little"] = "";
    if (!record)
        return true;
    if (!select_verified(container, record, error) ||
        !cursor_read(&container->cursor, order, size_min(record->size_bytes, sizeof order - 1),
                     error))
        return false;
    container->big_endian = strcmp(order, "big") == 0;
    return container->big_endian || strcmp(order, "little") == 0 ||
           fail_invalid(error, &container->cursor, "its byte order is neither little nor big");
}

static bool check_is_torch_save(const struct container *container, struct error *error) {
    const char *name = container->cursor.name;
    if (container_find(container, "constants.pkl"))
        error_set(error, ERROR_UNSUPPORTED, "%s is a TorchScript program, not a state dict", name);
    else if (!container_find(container, "data.pkl"))
        error_set(error, ERROR_UNSUPPORTED,
                  "%s is a zip archive without data.pkl, so torch.save did not write it", name);
    else
        return true;
    return fail_hint(error, SAVE_HINT);
}

bool container_read_zip(struct container *container, struct error *error) {
    container->read_header = read_local_header;
    if (!read_directory(container, error) || !check_is_torch_save(container, error) ||
        !select_verified(container, container_find(container, "data.pkl"), error))
        return false;
    container->root = pickle_load(&container->pickle, &container->cursor, error);
    return container->root && read_byte_order(container, error);
}

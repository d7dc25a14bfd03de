/* The records of a container, in either form. One thread at a time may use a container. */
#include "torch/container.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "base/memory.h"
#include "base/text.h"

void container_done(struct container *container) {
    free(container->records);
    pickle_done(&container->pickle);
    cursor_done(&container->cursor);
}

bool container_add(struct container *container, const struct record *record, struct error *error) {
    if (container->record_count == RECORDS_MAX)
        return fail_beyond(error, &container->cursor, RECORDS_MAX, "storages");
    container->records = memory_grow(container->records, container->record_count, sizeof *record);
    container->records[container->record_count++] = *record;
    return true;
}

static int compare_names(const void *left, const void *right) {
    const struct record *a = left, *b = right;
    return strcmp(a->name, b->name);
}

static int compare_offsets(const void *left, const void *right) {
    const struct record *a = left, *b = right;
    return (a->header_offset > b->header_offset) - (a->header_offset < b->header_offset);
}

void container_sort(struct container *container) {
    if (container->records)
        qsort(container->records, container->record_count, sizeof(struct record), compare_names);
}

struct record *container_find(const struct container *container, const char *name) {
    struct record wanted;
    if (!container->records || !text_format(wanted.name, sizeof wanted.name, "%s", name))
        return NULL;
    return bsearch(&wanted, container->records, container->record_count, sizeof wanted,
                   compare_names);
}

struct record *container_storage(const struct container *container, const char *key) {
    char name[RECORD_NAME_BYTES];
    return text_format(name, sizeof name, STORAGE_FOLDER "%s", key)
               ? container_find(container, name)
               : NULL;
}

/* Records that overlapped would let a small file take long to verify. */
static bool locate(struct container *container, struct record *record, uint64_t *end,
                   struct error *error) {
    if (record->header_offset < *end)
        return fail_invalid(error, &container->cursor, "two of its records overlap");
    if (!record->offset && !container->read_header(container, record, error))
        return false;
    *end = record->offset + record->size_bytes;
    container_find(container, record->name)->offset = record->offset;
    return true;
}

bool container_locate_used(struct container *container, struct record **used, size_t *count,
                           struct error *error) {
    *used = memory_new(container->record_count, sizeof **used);
    *count = 0;
    for (size_t i = 0; i < container->record_count; i++)
        if (container->records[i].used)
            (*used)[(*count)++] = container->records[i];
    qsort(*used, *count, sizeof **used, compare_offsets);
    uint64_t end = 0;
    for (size_t i = 0; i < *count; i++)
        if (!locate(container, &(*used)[i], &end, error))
            return false;
    return true;
}

bool record_verify(const struct record *record, struct cursor *cursor, struct error *error) {
    if (record->crc == 0)
        return true;
    if (!cursor_select(cursor, record->offset, record->size_bytes, error))
        return false;
    uLong crc = 0;
    while (cursor->position < cursor->end) {
        size_t size;
        const unsigned char *bytes = cursor_take(cursor, &size, error);
        if (!bytes)
            return false;
        crc = crc32_z(crc, bytes, size);
    }
    return crc == record->crc ||
           fail(error, ERROR_CORRUPT, "%s is damaged: its record %s does not match its checksum",
                cursor->name, record->name);
}

/* The legacy form: five pickles, and then the storages. The pickles are a magic number, a version,
 * facts about the machine, what was saved, and the storages' keys in the order in which they
 * follow. Each storage is its number of elements and then those, always little-endian.
 *
 * Only the fourth pickle tells the size of a storage's elements, so every storage has to be known
 * from there, also those that are not weights. */
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "torch/container.h"
#include "torch/rebuild.h"

#define MAGIC_NUMBER "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"

enum {
    MAGIC_REACH_BYTES = 24, /* of the first pickle, with a frame */
    VERSION = 1001,
    COUNT_BYTES = 8,
};

static bool check_magic_number(struct cursor *cursor, struct error *error) {
    unsigned char start[MAGIC_REACH_BYTES];
    if (!cursor_read(cursor, start, sizeof start, error))
        return false;
    cursor->position = 0;
    if (memmem(start, sizeof start, MAGIC_NUMBER, strlen(MAGIC_NUMBER)))
        return true;
    error_set(error, ERROR_UNSUPPORTED, "%s is a plain pickle, which torch.save did not write",
              cursor->name);
    return fail_hint(error, SAVE_HINT);
}

static int compare_keys(const void *left, const void *right) {
    const struct storage *a = left, *b = right;
    return strcmp(a->key, b->key);
}

/* The storages that the pickle refers to, sorted by key. The caller frees them. */
static struct storage *list_storages(const struct pickle *pickle, size_t *count) {
    struct storage *storages = memory_new(pickle->persistents.count, sizeof *storages);
    *count = 0;
    for (const struct value_item *item = pickle->persistents.first; item; item = item->next)
        *count += rebuild_storage(&storages[*count], item->value);
    qsort(storages, *count, sizeof *storages, compare_keys);
    return storages;
}

static bool add_storage(struct container *container, const struct storage *storage,
                        struct error *error) {
    struct cursor *cursor = &container->cursor;
    struct record record = {.header_offset = cursor->position};
    if (!storage ||
        !text_format(record.name, sizeof record.name, STORAGE_FOLDER "%s", storage->key))
        return fail_invalid(error, cursor, "it lists a storage that its pickle does not describe");
    record.count = storage->count;
    record.size_bytes = size_mul(storage->count, storage->type->size_bytes);
    return cursor_skip(cursor, size_add(COUNT_BYTES, record.size_bytes), error) &&
           container_add(container, &record, error);
}

static bool add_storages(struct container *container, const struct pickle_value *keys,
                         struct error *error) {
    size_t count;
    struct storage *storages = list_storages(&container->pickle, &count);
    bool ok = true;
    for (const struct value_item *item = keys->first; ok && item; item = item->next) {
        const struct storage wanted = {value_text(item->value)};
        const struct storage *storage =
            wanted.key ? bsearch(&wanted, storages, count, sizeof wanted, compare_keys) : NULL;
        ok = add_storage(container, storage, error);
    }
    free(storages);
    container_sort(container);
    return ok;
}

static bool read_count(struct container *container, struct record *record, struct error *error) {
    struct cursor *cursor = &container->cursor;
    unsigned char count[COUNT_BYTES];
    if (!cursor_select(cursor, record->header_offset, sizeof count, error) ||
        !cursor_read(cursor, count, sizeof count, error))
        return false;
    record->offset = cursor->end;
    return little_endian(count, sizeof count) == record->count ||
           fail_invalid(error, cursor, "a storage has another size than its pickle says");
}

bool container_read_legacy(struct container *container, struct error *error) {
    enum {
        MAGIC,
        FORMAT_VERSION,
        MACHINE,
        ROOT,
        KEYS,
        PICKLE_COUNT
    };
    struct cursor *cursor = &container->cursor;
    const struct pickle_value *values[PICKLE_COUNT];
    container->read_header = read_count;
    if (!check_magic_number(cursor, error))
        return false;
    for (size_t i = 0; i < PICKLE_COUNT; i++)
        if (!(values[i] = pickle_load(&container->pickle, cursor, error)))
            return false;
    if (values[FORMAT_VERSION]->integer != VERSION || values[KEYS]->kind != VALUE_LIST)
        return fail_invalid(error, cursor, "its version or its list of storages is wrong");
    container->root = values[ROOT];
    return add_storages(container, values[KEYS], error);
}

/* A run's datasets. Owned by the job's thread. */
#include "train/shelf.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"

const struct dataset *shelf_open(struct shelf *shelf, const struct source_spec *from,
                                 const char *split, bool read, struct error *error) {
    for (size_t i = 0; i < shelf->count; i++) {
        struct shelved *item = &shelf->items[i];
        if (strcmp(item->split, split) == 0 && json_equal(item->from->json, from->json)) {
            item->read |= read;
            return item->dataset;
        }
    }
    struct dataset *dataset = dataset_open(from->source, shelf->opener, shelf->seed, error);
    if (!dataset)
        return NULL;
    shelf->items = memory_grow(shelf->items, shelf->count, sizeof *shelf->items);
    shelf->items[shelf->count++] = (struct shelved){from, split, dataset, read};
    return dataset;
}

void shelf_done(struct shelf *shelf) {
    for (size_t i = 0; i < shelf->count; i++)
        dataset_close(shelf->items[i].dataset);
    free(shelf->items);
}

size_t shelf_memory_bytes(const struct shelf *shelf) {
    size_t bytes = 0;
    for (size_t i = 0; i < shelf->count; i++)
        if (shelf->items[i].read)
            bytes = size_add(bytes, dataset_memory_bytes(shelf->items[i].dataset));
    return bytes;
}

bool shelf_load(struct shelf *shelf, const atomic_bool *stop, struct error *error) {
    for (size_t i = 0; i < shelf->count; i++)
        if (shelf->items[i].read && !dataset_load(shelf->items[i].dataset, stop, error))
            return false;
    return true;
}

json_t *shelf_fingerprints(const struct shelf *shelf) {
    json_t *prints = json_object();
    for (const struct shelved *item = shelf->items; item < shelf->items + shelf->count; item++)
        if (item->read)
            json_object_set_new(
                prints, item->from->path.text,
                json_pack("{s:o, s:o, s:o}", "source", json_deep_copy(item->from->json), "seed",
                          json_size(shelf->seed), "hash",
                          json_sprintf("%016" PRIx64, dataset_fingerprint(item->dataset))));
    return prints;
}

static bool same_member(const json_t *a, const json_t *b, const char *key) {
    return json_equal(json_object_get(a, key), json_object_get(b, key));
}

bool shelf_check_unchanged(const struct shelf *shelf, const json_t *earlier, struct error *error) {
    json_t *prints = shelf_fingerprints(shelf), *now;
    const char *path;
    bool ok = true;
    json_object_foreach(prints, path, now) {
        const json_t *then = json_object_get(earlier, path);
        if (!same_member(then, now, "source") || !same_member(then, now, "seed") ||
            same_member(then, now, "hash"))
            continue;
        char *source = json_print(json_object_get(now, "source"), false);
        error_set(error, ERROR_DATA_CHANGED,
                  "the examples in %s are not those that the checkpoint was made with", source);
        error_locate(error, path, "");
        error_set_hint(error, "put the files back, or give the new data a new name");
        free(source);
        ok = false;
        break;
    }
    json_decref(prints);
    return ok;
}

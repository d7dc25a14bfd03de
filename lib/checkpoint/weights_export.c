/* Leaving out of a checkpoint all that serves only to resume. */
#include "checkpoint/weights_export.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/text.h"
#include "checkpoint/lineage.h"
#include "params/weights.h"

/* Those of checkpoint_describe_model and holdouts_describe. */
static const char *const kept_keys[] = {"traind_format", "step",          "stage",
                                        "spec",          "preprocessing", LINEAGE_KEY};

static bool is_kept(const struct tensor *tensor) {
    return text_after(tensor->name, WEIGHTS_PREFIX) || text_after(tensor->name, ASSETS_PREFIX);
}

size_t weights_export_bytes(const struct checkpoint *checkpoint) {
    size_t bytes = CACHE_LINE;
    for (size_t i = 0; i < safetensors_count(checkpoint->file); i++)
        if (is_kept(safetensors_at(checkpoint->file, i)))
            arena_reserve(&bytes, tensor_size_bytes(safetensors_at(checkpoint->file, i)));
    return bytes;
}

static bool publish(const struct safetensors *file, const struct tensor *weights, size_t count,
                    const char *path, struct error *error) {
    json_t *metadata = json_object();
    for (size_t i = 0; i < COUNT_OF(kept_keys); i++)
        if (safetensors_metadata(file, kept_keys[i]))
            json_object_set_new(metadata, kept_keys[i],
                                json_string(safetensors_metadata(file, kept_keys[i])));
    bool ok = safetensors_write(path, weights, count, metadata, NULL, error);
    json_decref(metadata);
    return ok;
}

bool weights_export(const struct checkpoint *checkpoint, const char *path, struct error *error) {
    const struct safetensors *file = checkpoint->file;
    struct arena arena;
    if (!safetensors_verify(file, error) ||
        !arena_init(&arena, weights_export_bytes(checkpoint), "the weights", error))
        return false;
    struct tensor *weights = memory_new(safetensors_count(file) + 1, sizeof *weights);
    size_t count = 0, used = 0;
    bool ok = true;
    for (size_t i = 0; ok && i < safetensors_count(file); i++) {
        const struct tensor *stored = safetensors_at(file, i);
        if (!is_kept(stored))
            continue;
        weights[count] = *stored;
        weights[count].data = arena.base + arena_reserve(&used, tensor_size_bytes(stored));
        ok = safetensors_read(file, stored, weights[count++].data, error);
    }
    ok = ok && publish(file, weights, count, path, error);
    free(weights);
    arena_done(&arena);
    return ok;
}

/* Holding, storing and finding a pretrained model's assets. */
#include "data/assets.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "base/json.h"
#include "base/text.h"

enum {
    ASSETS_MAX = 64
};

struct assets *assets_new(void) {
    struct assets *assets = memory_new(1, sizeof *assets);
    atomic_init(&assets->references, 1);
    return assets;
}

struct assets *assets_ref(const struct assets *assets) {
    struct assets *shared = (struct assets *)assets;
    if (shared)
        atomic_fetch_add(&shared->references, 1);
    return shared;
}

void assets_unref(struct assets *assets) {
    if (!assets || atomic_fetch_sub(&assets->references, 1) > 1)
        return;
    tokenizer_free(assets->tokenizer);
    for (size_t i = 0; i < assets->tensors.count; i++)
        arena_done(&assets->arenas[i]);
    free(assets->arenas);
    tensor_list_done(&assets->tensors);
    free(assets);
}

void *assets_add(struct assets *assets, const char *name, enum dtype dtype, struct shape shape,
                 struct error *error) {
    const size_t count = assets->tensors.count;
    struct arena arena;
    if (count == ASSETS_MAX) {
        error_set(error, ERROR_BAD_DATA, "a model has at most %d files besides its weights",
                  ASSETS_MAX);
        return NULL;
    }
    if (!arena_init(&arena, size_mul(shape_size(&shape), dtype_size(dtype)), name, error))
        return NULL;
    assets->arenas = memory_grow(assets->arenas, count, sizeof arena);
    assets->arenas[count] = arena;
    tensor_list_add(&assets->tensors, text_new(ASSETS_PREFIX "%s", name), dtype, shape, arena.base);
    return arena.base;
}

const struct tensor *assets_find(const struct assets *assets, const char *name) {
    for (size_t i = 0; i < assets->tensors.count; i++)
        if (strcmp(assets->tensors.items[i].name + strlen(ASSETS_PREFIX), name) == 0)
            return &assets->tensors.items[i];
    return NULL;
}

bool assets_parse(const struct assets *assets, const char *name, json_t **json,
                  struct error *error) {
    const struct tensor *file = assets_find(assets, name);
    json_error_t why;
    *json = file ? json_parse(file->data, tensor_size_bytes(file), JSON_DATA, &why) : NULL;
    return !file || *json ||
           fail(error, ERROR_BAD_DATA, "%s is not valid JSON: line %d: %s", name, why.line,
                why.text);
}

static bool parse_settings(const struct assets *assets, const char *origin, const char *name,
                           json_t **json, struct error *error) {
    struct error fault;
    return assets_parse(assets, name, json, &fault) ||
           fail(error, fault.code, "%s/%s", origin, fault.message);
}

static bool start_tokenizer(struct assets *assets, const char *origin, struct error *error) {
    const struct tensor *file = assets_find(assets, TOKENIZER_FILE);
    if (!file)
        return true;
    json_t *sentence = NULL, *settings = NULL;
    if (parse_settings(assets, origin, SENTENCE_CONFIG_FILE, &sentence, error) &&
        parse_settings(assets, origin, TOKENIZER_CONFIG_FILE, &settings, error)) {
        const struct tokenizer_options options = {
            json_is_true(json_object_get(sentence, "do_lower_case")),
            json_string_value(json_object_get(settings, "truncation_side"))};
        assets->tokenizer =
            tokenizer_new(file->data, tensor_size_bytes(file),
                          path_format("%s/" TOKENIZER_FILE, origin).text, options, error);
    }
    json_decref(sentence);
    json_decref(settings);
    return assets->tokenizer != NULL;
}

static int compare_names(const void *left, const void *right) {
    const struct tensor *a = left, *b = right;
    return strcmp(a->name, b->name);
}

/* They are sorted, so that a run writes the same bytes whether they came from a folder or a save.
 */
bool assets_seal(struct assets *assets, const char *origin, struct error *error) {
    if (assets->tensors.count > 0)
        qsort(assets->tensors.items, assets->tensors.count, sizeof(struct tensor), compare_names);
    uint64_t sum = 0;
    for (size_t i = 0; i < assets->tensors.count; i++) {
        const struct tensor *tensor = &assets->tensors.items[i];
        sum += XXH3_64bits_withSeed(tensor->data, tensor_size_bytes(tensor),
                                    XXH3_64bits(tensor->name, strlen(tensor->name)));
    }
    text_format(assets->hash, sizeof assets->hash, "%016" PRIx64, sum);
    return start_tokenizer(assets, origin, error);
}

struct assets *assets_load(const struct safetensors *file, struct error *error) {
    struct assets *assets = assets_new();
    bool ok = true;
    for (size_t i = 0; ok && i < safetensors_count(file); i++) {
        const struct tensor *stored = safetensors_at(file, i);
        const char *name = text_after(stored->name, ASSETS_PREFIX);
        if (!name)
            continue;
        void *values = assets_add(assets, name, stored->dtype, stored->shape, error);
        ok = values && safetensors_read(file, stored, values, error);
    }
    if (ok && assets_seal(assets, safetensors_name(file), error))
        return assets;
    assets_unref(assets);
    return NULL;
}

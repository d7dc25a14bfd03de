/* A run's datasets. Owned by the job's thread. */
#include "train/dataset_registry.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/json.h"
#include "base/json_path.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/warnings.h"

/* Stages may go from one kind of data to another and back, and each kind keeps its own. */
static const struct preprocessor *preprocessor_for(const struct dataset_registry *datasets,
                                                   const struct source *source) {
    for (size_t i = datasets->count; i-- > 0;) {
        const struct preprocessor *earlier = dataset_preprocessor(datasets->items[i].dataset);
        if (source_can_inherit(source, earlier))
            return earlier;
    }
    return datasets->preprocessor;
}

const struct dataset *dataset_registry_open(struct dataset_registry *datasets,
                                            const struct data_spec *data,
                                            const struct source_spec *from, const char *split,
                                            bool read, struct error *error) {
    for (size_t i = 0; i < datasets->count; i++) {
        struct registered_dataset *item = &datasets->items[i];
        if (strcmp(item->split, split) == 0 && json_equal(item->from->json, from->json) &&
            (!dataset_kept(item->dataset) || data_spec_same_use(item->data, data))) {
            item->read |= read;
            return item->dataset;
        }
    }
    const struct dataset_use use = {
        .spec = &data->table,
        .for_training = from == &data->train,
        .preprocessor = preprocessor_for(datasets, from->source),
        .may_refit = datasets->may_refit && datasets->count == 0,
        .stop = datasets->stop,
        .labels_max = datasets->count == 0 ? datasets->labels_max : 0,
        .pretrained = datasets->pretrained,
    };
    struct dataset *dataset =
        dataset_open(from->source, datasets->opener, datasets->seed, &use, error);
    if (!dataset)
        return NULL;
    if (preprocessor_is_fitted(dataset_preprocessor(dataset))) {
        preprocessor_unref(datasets->preprocessor);
        datasets->preprocessor = preprocessor_ref(dataset_preprocessor(dataset));
    }
    datasets->items = memory_grow(datasets->items, datasets->count, sizeof *datasets->items);
    datasets->items[datasets->count++] =
        (struct registered_dataset){data, from, split, dataset, read};
    return dataset;
}

void dataset_registry_done(struct dataset_registry *datasets) {
    for (size_t i = 0; i < datasets->count; i++)
        dataset_close(datasets->items[i].dataset);
    free(datasets->items);
    preprocessor_unref(datasets->preprocessor);
    holdouts_done(&datasets->holdouts);
    json_decref(datasets->warnings);
}

void dataset_registry_warn(const struct dataset_registry *datasets, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    warnings_vadd(datasets->warnings, format, arguments);
    va_end(arguments);
}

/* Appends those of `more` that are not there yet, each behind `prefix`. */
static void add_warnings(json_t *warnings, const char *prefix, const json_t *more) {
    for (size_t i = 0; i < json_array_size(more); i++) {
        json_t *warning = json_sprintf("%s%s", prefix, json_string_value(json_array_get(more, i)));
        if (!warnings_have(warnings, warning))
            json_array_append(warnings, warning);
        json_decref(warning);
    }
}

json_t *dataset_registry_warnings(const struct dataset_registry *datasets) {
    json_t *warnings = json_array();
    for (const struct registered_dataset *item = datasets->items;
         item < datasets->items + datasets->count; item++) {
        const struct key_path prefix = key_path("%s: ", item->from->path.text);
        json_t *leaks = item == datasets->items ? dataset_find_leaks(item->dataset) : NULL;
        add_warnings(warnings, prefix.text, dataset_warnings(item->dataset));
        add_warnings(warnings, prefix.text, leaks);
        json_decref(leaks);
    }
    add_warnings(warnings, "", datasets->warnings);
    return warnings;
}

/* An example's hash is in a sample, and its text in the metadata of a save and in copies of that.
 */
static size_t lineage_bytes(const struct dataset *dataset) {
    static const size_t bytes_per_hash = 48;
    return size_min(dataset_examples(dataset), HASH_SAMPLE_MAX) * bytes_per_hash;
}

size_t dataset_registry_memory_bytes(const struct dataset_registry *datasets) {
    size_t bytes = datasets->count ? lineage_bytes(datasets->items->dataset) : 0;
    for (size_t i = 0; i < datasets->count; i++)
        if (datasets->items[i].read)
            bytes = size_add(bytes, dataset_memory_bytes(datasets->items[i].dataset));
    return bytes;
}

bool dataset_registry_load(struct dataset_registry *datasets, struct team *team,
                           const atomic_bool *stop, struct error *error) {
    for (size_t i = 0; i < datasets->count; i++) {
        dataset_set_stop(datasets->items[i].dataset, stop);
        if (datasets->items[i].read && !dataset_load(datasets->items[i].dataset, team, stop, error))
            return false;
    }
    return true;
}

static json_t *print_of(const struct dataset *dataset) {
    return json_sprintf("%016" PRIx64, dataset_fingerprint(dataset));
}

json_t *dataset_registry_fingerprints(const struct dataset_registry *datasets) {
    json_t *prints = json_object();
    for (const struct registered_dataset *item = datasets->items;
         item < datasets->items + datasets->count; item++)
        if (item->read)
            json_object_set_new(
                prints, item->from->path.text,
                json_pack("{s:o, s:o, s:o}", "source", json_deep_copy(item->from->json), "seed",
                          json_size(datasets->seed), "hash", print_of(item->dataset)));
    return prints;
}

static uint64_t hash_json(const json_t *value, uint64_t before) {
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT | JSON_SORT_KEYS);
    const uint64_t hash = text ? XXH3_64bits_withSeed(text, strlen(text), before) : before;
    free(text);
    return hash;
}

json_t *fingerprints_digest(const json_t *fingerprints, const json_t *spec) {
    static const char *const keys[] = {"stages", "model.pretrained", "trainer.init_from",
                                       "data.target"};
    uint64_t sources = 0, examples = 0;
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        sources = hash_json(json_path_get(spec, keys[i]), sources);
    const char *path;
    const json_t *print;
    json_object_foreach((json_t *)fingerprints, path, print) {
        sources = hash_json(json_object_get(print, "source"), sources);
        sources = hash_json(json_object_get(print, "seed"), sources);
        examples = hash_json(json_object_get(print, "hash"), examples);
    }
    return json_pack("{s:o, s:o}", "sources", json_sprintf("%016" PRIx64, sources), "examples",
                     json_sprintf("%016" PRIx64, examples));
}

bool fingerprints_train_on(const json_t *fingerprints, const struct dataset *dataset) {
    json_t *hash = print_of(dataset), *print;
    const char *path;
    bool found = false;
    json_object_foreach((json_t *)fingerprints, path, print) {
        found |=
            text_ends_with(path, "data.train") && json_equal(json_object_get(print, "hash"), hash);
    }
    json_decref(hash);
    return found;
}

bool dataset_registry_check_unchanged(const struct dataset_registry *datasets,
                                      const json_t *earlier, struct error *error) {
    json_t *prints = dataset_registry_fingerprints(datasets), *now;
    const char *path;
    bool ok = true;
    json_object_foreach(prints, path, now) {
        const json_t *then = json_object_get(earlier, path);
        if (!json_members_equal(then, now, "source") || !json_members_equal(then, now, "seed") ||
            json_members_equal(then, now, "hash"))
            continue;
        char *source = json_print(json_object_get(now, "source"), false);
        error_set(error, ERROR_DATA_CHANGED,
                  "the examples in %s are not those that the checkpoint was made with", source);
        error_locate(error, path, "");
        error_set_hint(error,
                       "put the files back, or give the new data a new name and resume on that, or "
                       "start a new job on it with trainer.init_from; either way, what the model "
                       "has trained on is kept out of a held-out fraction, or warned of");
        free(source);
        ok = false;
        break;
    }
    json_decref(prints);
    return ok;
}

/* Applies and computes the patches that stages and evaluations make to a spec. Any thread. */
#include "spec/patch.h"

#include <string.h>

#include "base/keys.h"
#include "base/memory.h"
#include "base/text.h"

const char *const patched_sections[] = {"data", "model", "optimizer", NULL};

static void drop_other_endings(json_t *object, const char *key) {
    for (enum duration_unit unit = DURATION_STEPS; unit <= DURATION_PERCENT; unit++) {
        if (!text_ends_with(key, duration_ending(unit)))
            continue;
        int stem = (int)(strlen(key) - strlen(duration_ending(unit)));
        for (enum duration_unit other = DURATION_STEPS; other <= DURATION_PERCENT; other++)
            if (other != unit)
                json_object_del(object, key_path("%.*s%s", stem, key, duration_ending(other)).text);
    }
}

/* The recursion is as deep as the JSON, which its parser limits. NOLINTBEGIN(misc-no-recursion) */
json_t *patch_apply(const json_t *base, const json_t *patch) {
    if (!json_is_object(patch))
        return json_deep_copy(patch);
    json_t *merged = json_is_object(base)   ? json_deep_copy(base)
                     : json_is_string(base) ? json_pack("{s:o}", "type", json_deep_copy(base))
                                            : json_object();
    const char *key;
    const json_t *value;
    /* This is a separate loop so that a patch that gives a duration in two units keeps both, and is
     * refused for it. */
    json_object_foreach((json_t *)patch, key, value) {
        if (!json_is_null(value))
            drop_other_endings(merged, key);
    }
    json_object_foreach((json_t *)patch, key, value) {
        if (json_is_null(value))
            json_object_del(merged, key);
        else
            json_object_set_new(merged, key, patch_apply(json_object_get(merged, key), value));
    }
    return merged;
}

json_t *patch_between(const json_t *before, const json_t *after) {
    json_t *patch = json_object();
    const char *key;
    const json_t *value;
    json_object_foreach((json_t *)after, key, value) {
        const json_t *old = json_object_get(before, key);
        if (!json_equal(old, value))
            json_object_set_new(patch, key,
                                json_is_object(old) && json_is_object(value)
                                    ? patch_between(old, value)
                                    : json_deep_copy(value));
    }
    json_object_foreach((json_t *)before, key, value) {
        if (!json_object_get(after, key))
            json_object_set_new(patch, key, json_null());
    }
    return patch;
}

/* A null in a patch removes a key, so it is kept. A list replaces the old list whole, so its
 * contents are not a patch. */
static void drop_nulls(json_t *value, bool is_patch) {
    const char *key;
    json_t *part;
    void *next;
    json_object_foreach_safe(value, next, key, part) {
        if (json_is_null(part) && !is_patch)
            json_object_del(value, key);
        else
            drop_nulls(part, is_patch);
    }
    size_t i;
    json_array_foreach(value, i, part) {
        drop_nulls(part, false);
    }
}

/* NOLINTEND(misc-no-recursion) */

void patch_drop_nulls(json_t *spec) {
    const char *key;
    json_t *part;
    void *next;
    json_object_foreach_safe(spec, next, key, part) {
        if (json_is_null(part))
            json_object_del(spec, key);
        else if (strcmp(key, "stages") != 0)
            drop_nulls(part, false);
    }
    size_t i;
    json_array_foreach(json_object_get(spec, "stages"), i, part) {
        drop_nulls(part, true);
    }
}

static json_t *flatten(const json_t *spec, size_t stage) {
    json_t *flat = spec ? json_deep_copy(spec) : json_object();
    const json_t *stages = json_object_get(spec, "stages");
    for (size_t i = 0; i <= stage && i < json_array_size(stages); i++) {
        for (const char *const *section = patched_sections; *section; section++) {
            const json_t *patch = json_object_get(json_array_get(stages, i), *section);
            if (json_is_object(patch))
                json_object_set_new(flat, *section,
                                    patch_apply(json_object_get(flat, *section), patch));
        }
    }
    json_object_del(flat, "stages");
    return flat;
}

static void inherit(json_t *to, const json_t *from, const char *key) {
    const json_t *own = json_object_get(to, key), *inherited = json_object_get(from, key);
    if (inherited && (!own || json_is_null(own)))
        json_object_set_new(to, key, json_deep_copy(inherited));
}

static json_t *section_of(json_t *spec, const char *name) {
    if (!json_is_object(json_object_get(spec, name)))
        json_object_set_new(spec, name, json_object());
    return json_object_get(spec, name);
}

json_t *patch_complete(const json_t *given, const json_t *stored, size_t stage) {
    static const char *const whole[] = {"seed", "model", "loss", "metrics"};
    static const char *const of_trainer[] = {"eval_batches", "precision"};
    json_t *spec = flatten(given, stage), *from = flatten(stored, stage);
    for (size_t i = 0; i < COUNT_OF(whole); i++)
        inherit(spec, from, whole[i]);
    for (size_t i = 0; i < COUNT_OF(of_trainer); i++)
        inherit(section_of(spec, "trainer"), json_object_get(from, "trainer"), of_trainer[i]);

    json_t *data = section_of(spec, "data"), *stored_data = section_of(from, "data");
    if (json_is_object(json_object_get(data, "eval")) ||
        json_is_object(json_object_get(data, "evals"))) {
        json_object_del(stored_data, "eval");
        json_object_del(stored_data, "evals");
    }
    const char *key;
    const json_t *value;
    json_object_foreach(stored_data, key, value) {
        inherit(data, stored_data, key);
    }
    json_decref(from);
    return spec;
}

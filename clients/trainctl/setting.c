/* Applying --set. The key is read one part at a time, without copying, while the spec is
 * descended. */
#include "setting.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"

enum {
    DEPTH_MAX = 32
};

struct key_part {
    const char *name;
    size_t length;
    bool bracketed;
    const char *end; /* at the ".", "[" or "=" that follows it */
};

static bool is_index(const struct key_part *part) {
    return strspn(part->name, "0123456789") == part->length;
}

/* `at` is the start of the path, or the end of the part before. */
static bool read_part(struct key_part *part, const char *at, bool first) {
    part->bracketed = *at == '[';
    part->name = at + (part->bracketed || !first);
    part->length = strcspn(part->name, ".[]=");
    part->end = part->name + part->length;
    if (part->bracketed && (!is_index(part) || *part->end++ != ']'))
        return false;
    return part->length > 0 && *part->end && strchr(".[=", *part->end);
}

/* Returns a new reference to the value that `part` is to have, given its `existing` one. */
static json_t *content(const struct key_part *part, json_t *existing) {
    if (*part->end == '=') {
        json_t *parsed = json_loads(part->end + 1, JSON_DECODE_ANY, NULL);
        return parsed ? parsed : json_text(part->end + 1);
    }
    if (existing && !json_is_null(existing))
        return json_incref(existing);
    return *part->end == '[' ? json_array() : json_object();
}

/* Sets the member `part` of `*container`, and moves `*container` on to that member. */
static bool descend(json_t **container, const struct key_part *part, const char *setting,
                    struct error *error) {
    int before = (int)(part->name - setting) - (part->name > setting);
    json_t *parent = *container;
    if (json_is_array(parent)) {
        size_t index = strtoull(part->name, NULL, 10), size = json_array_size(parent);
        if (!is_index(part) || index > size)
            return fail(error, ERROR_BAD_SPEC, "--set %s: %.*s is a list; give an index up to %zu",
                        setting, before, setting, size);
        if (index == size)
            json_array_append_new(parent, json_null());
        *container = content(part, json_array_get(parent, index));
        json_array_set_new(parent, index, *container);
        return true;
    }
    if (part->bracketed || !json_is_object(parent))
        return fail(error, ERROR_BAD_SPEC, "--set %s: \"%.*s\" is not %s", setting, before, setting,
                    part->bracketed ? "a list" : "an object");
    *container = content(part, json_object_getn(parent, part->name, part->length));
    return json_object_setn_new(parent, part->name, part->length, *container) == 0 ||
           fail(error, ERROR_BAD_SPEC, "--set %s: the key is not UTF-8", setting);
}

bool setting_apply(json_t *spec, const char *setting, struct error *error) {
    struct key_part part = {.end = setting};
    json_t *container = spec;
    for (size_t depth = 0; depth < DEPTH_MAX && read_part(&part, part.end, depth == 0); depth++) {
        if (!descend(&container, &part, setting, error))
            return false;
        if (*part.end == '=')
            return true;
    }
    error_set(error, ERROR_BAD_SPEC, "--set takes KEY=VALUE, not \"%s\"", setting);
    return fail_hint(error, "for example, --set 'model.layers[0].units=64'");
}

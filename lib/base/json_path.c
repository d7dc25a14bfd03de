/* A path is read one part at a time, without copying. Any thread. */
#include "base/json_path.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum {
    DEPTH_MAX = 32
};

struct path_part {
    const char *name;
    size_t length;
    bool bracketed;
    const char *end; /* at the "." or "[" that follows it, or at the end of the path */
};

static bool is_index(const struct path_part *part) {
    return strspn(part->name, "0123456789") == part->length;
}

/* Moves on from the part before, whose `end` is at first the start of the path. Returns false at
 * the end of the path, and at a malformed part. */
static bool next_part(struct path_part *part) {
    const char *at = part->end;
    if (!*at)
        return false;
    part->bracketed = *at == '[';
    part->name = at + (part->bracketed || part->name);
    part->length = strcspn(part->name, ".[]=");
    part->end = part->name + part->length;
    if (part->bracketed && (!is_index(part) || *part->end++ != ']'))
        return false;
    return part->length > 0 && strchr(".[", *part->end);
}

bool json_path_is_valid(const char *path) {
    struct path_part part = {.end = path};
    for (size_t depth = 0; depth < DEPTH_MAX && next_part(&part); depth++)
        if (!*part.end)
            return true;
    return false;
}

const json_t *json_path_get(const json_t *root, const char *path) {
    for (struct path_part part = {.end = path}; next_part(&part);)
        root = json_object_getn(root, part.name, part.length);
    return root;
}

/* A new reference to what `part` is to hold, given what it holds now. */
static json_t *content(const struct path_part *part, json_t *existing, json_t *value) {
    if (!*part->end)
        return json_incref(value);
    if (existing && !json_is_null(existing))
        return json_incref(existing);
    return *part->end == '[' ? json_array() : json_object();
}

/* Sets the member `part` of `*container`, and moves `*container` on to that member. */
static bool descend(json_t **container, const struct path_part *part, const char *path,
                    json_t *value, struct error *error) {
    const int before = (int)(part->name - path) - (part->name > path);
    json_t *parent = *container;
    if (json_is_array(parent)) {
        const size_t index = strtoull(part->name, NULL, 10), size = json_array_size(parent);
        if (!is_index(part) || index > size)
            return fail(error, ERROR_BAD_SPEC, "%.*s is a list; give an index up to %zu", before,
                        path, size);
        if (index == size)
            json_array_append_new(parent, json_null());
        *container = content(part, json_array_get(parent, index), value);
        json_array_set_new(parent, index, *container);
        return true;
    }
    if (part->bracketed || !json_is_object(parent))
        return fail(error, ERROR_BAD_SPEC, "\"%.*s\" is not %s", before, path,
                    part->bracketed ? "a list" : "an object");
    *container = content(part, json_object_getn(parent, part->name, part->length), value);
    return json_object_setn_new(parent, part->name, part->length, *container) == 0 ||
           fail(error, ERROR_BAD_SPEC, "the key is not UTF-8");
}

bool json_path_set(json_t *root, const char *path, json_t *value, struct error *error) {
    bool ok = true;
    for (struct path_part part = {.end = path}; ok && next_part(&part);)
        ok = descend(&root, &part, path, value, error);
    json_decref(value);
    return ok;
}

static int compare_parts(const struct path_part *a, const struct path_part *b) {
    const int by_length = (a->length > b->length) - (a->length < b->length);
    const int by_text = memcmp(a->name, b->name, size_min(a->length, b->length));
    return by_length && (!by_text || (is_index(a) && is_index(b))) ? by_length : by_text;
}

/* Compares as many parts as both have. If those agree, `*longer` tells which has more. */
static int compare_shared_parts(const char *a, const char *b, int *longer) {
    struct path_part x = {.end = a}, y = {.end = b};
    for (;;) {
        const bool has_x = next_part(&x), has_y = next_part(&y);
        *longer = has_x - has_y;
        const int order = has_x && has_y ? compare_parts(&x, &y) : 0;
        if (order || !has_x || !has_y)
            return order;
    }
}

int json_path_compare(const char *a, const char *b) {
    int longer;
    const int order = compare_shared_parts(a, b, &longer);
    return order ? order : longer;
}

bool json_paths_overlap(const char *a, const char *b) {
    int longer;
    return compare_shared_parts(a, b, &longer) == 0;
}

/* Finds the unreadable files of a listing. Truncation or damage shows only when a file is decoded,
 * so the search decodes each file to a single pixel. */
#include "data/images/unreadable.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/keys.h"
#include "base/memory.h"
#include "base/text.h"
#include "data/cache.h"

enum {
    REASONS_MAX = 50,
    ERROR_LIST_BYTES = 600, /* what an error's message has room for */
    WARNING_LIST_BYTES = 4000,
    EARLY_PIXELS_MAX = 1 << 27, /* about a second of decoding */
};

void unreadable_done(struct unreadable *unreadable) {
    json_decref(unreadable->types);
    json_decref(unreadable->reasons);
}

bool unreadable_add(struct unreadable *unreadable, const struct listing *listing, size_t index,
                    struct error *error) {
    const struct file_type *type =
        error->code == ERROR_BAD_DATA ? listing_type_of(listing, index) : NULL;
    if (!type)
        return false;
    if (unreadable->count++ == 0)
        *unreadable = (struct unreadable){1, json_object(), json_array()};
    const struct key_path kind = key_path("%s%s", type->name, type->read ? " with a fault" : "");
    const json_int_t before = json_integer_value(json_object_get(unreadable->types, kind.text));
    json_object_set_new(unreadable->types, kind.text, json_integer(before + 1));
    if (unreadable->count <= REASONS_MAX)
        json_array_append_new(unreadable->reasons, json_text(error->message));
    return true;
}

/* Names as many files as fit. If that is not all of them, it counts them by type too. */
static void list_files(char *text, size_t size, const struct unreadable *unreadable) {
    char types[ERROR_LIST_BYTES / 2] = "";
    const char *kind;
    json_t *value;
    json_object_foreach(unreadable->types, kind, value) {
        text_append(types, sizeof types, "%s%s: %" JSON_INTEGER_FORMAT, *types ? ", " : "", kind,
                    json_integer_value(value));
    }
    size_t named, all_bytes = 0;
    json_array_foreach(unreadable->reasons, named, value) {
        all_bytes += json_string_length(value) + strlen("; ");
    }
    const bool all_fit = unreadable->count <= REASONS_MAX && all_bytes < size;
    const size_t room =
        all_fit ? size : size - strlen(types) - strlen("; and 16777216 more (in all, )");
    *text = '\0';
    json_array_foreach(unreadable->reasons, named, value) {
        if (named > 0 && strlen(text) + strlen("; ") + json_string_length(value) >= room)
            break;
        text_append(text, size, "%s%s", named ? "; " : "", json_string_value(value));
    }
    if (named < unreadable->count)
        text_append(text, size, "; and %zu more (in all, %s)", unreadable->count - named, types);
}

bool unreadable_refuse(const struct unreadable *unreadable, const struct listing *listing,
                       bool is_complete, struct error *error) {
    char files[ERROR_LIST_BYTES];
    list_files(files, sizeof files, unreadable);
    error_set(error, ERROR_BAD_DATA, "%s%zu of the %zu image files cannot be read: %s",
              is_complete ? "" : "at least ", unreadable->count, listing->count, files);
    return fail_hint(error, "convert them to " IMAGE_TYPES ", or give the source "
                            "\"skip_unreadable\": true to leave them out");
}

static bool try_decoding(const struct listing *listing, size_t index, struct error *error) {
    const struct conversion conversion = conversion_default((struct image_size){1, 1, 1});
    unsigned char pixel;
    return listing_decode(&pixel, NULL, listing, index, &conversion, error);
}

bool unreadable_refuse_early(const struct listing *listing, struct error *error) {
    struct unreadable unreadable = {0};
    size_t pixels = 0;
    bool ok = true;
    for (size_t i = 0; ok && i < listing->count; i++) {
        struct image_header header;
        bool readable = listing_read_header(&header, listing, i, error);
        pixels += readable ? header.size.height * header.size.width : 0;
        if (readable && pixels <= EARLY_PIXELS_MAX)
            readable = try_decoding(listing, i, error);
        ok = readable || unreadable_add(&unreadable, listing, i, error);
    }
    if (ok && unreadable.count > 0)
        unreadable_refuse(&unreadable, listing, pixels <= EARLY_PIXELS_MAX, error);
    unreadable_done(&unreadable);
    return false;
}

/* Tries the files that are not yet known to be `readable`, and marks those that are. */
static bool try_all(struct unreadable *unreadable, unsigned char *readable,
                    const struct listing *listing, struct error *error) {
    for (size_t i = 0; i < listing->count; i++) {
        readable[i] = readable[i] || try_decoding(listing, i, error);
        if (!readable[i] && !unreadable_add(unreadable, listing, i, error))
            return false;
    }
    return true;
}

static void keep_copy(const struct cache *cache, struct cache_key key, const void *bytes,
                      size_t size) {
    struct error ignored;
    struct cache_draft *draft = cache_copy_new(cache, size);
    if (draft && cache_draft_write(draft, bytes, size, &ignored))
        cache_copy_keep(draft, key);
    cache_draft_free(draft);
}

static bool find_all(struct unreadable *unreadable, unsigned char *readable,
                     const struct listing *listing, struct error *error) {
    const struct cache *cache = listing->opener->cache;
    const struct cache_key key = listing_key(listing, "readable images", 0);
    const bool known = cache_fetch(cache, key, readable, listing->count, listing->stop);
    if (!known)
        memset(readable, 0, listing->count);
    if (!try_all(unreadable, readable, listing, error))
        return false;
    if (!known)
        keep_copy(cache, key, readable, listing->count);
    return true;
}

static void warn(json_t *warnings, const struct unreadable *unreadable, size_t count) {
    char files[WARNING_LIST_BYTES];
    list_files(files, sizeof files, unreadable);
    char *message = text_new("%zu of the %zu image files cannot be read, and are left out because "
                             "of \"skip_unreadable\": %s",
                             unreadable->count, count, files);
    json_array_append_new(warnings, json_text(message));
    free(message);
}

bool unreadable_leave_out(struct listing *listing, json_t *warnings, struct error *error) {
    struct unreadable unreadable = {0};
    unsigned char *readable = memory_new(listing->count, 1);
    bool ok = find_all(&unreadable, readable, listing, error);
    if (ok && unreadable.count > 0)
        warn(warnings, &unreadable, listing->count);
    ok = ok && listing_keep(listing, readable, error);
    free(readable);
    unreadable_done(&unreadable);
    return ok;
}

/* Turns the members of the chosen dicts into tensors. Views can make a small file describe any
 * amount of data, so what they add up to is limited by the file's size. Any thread. */
#include "torch/state_dict.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "torch/dict_search.h"
#include "torch/view.h"

enum {
    TENSORS_MAX = 1 << 16,
    /* A tensor may be larger than its storage by this much, as an expanded buffer is. */
    EXPANSION_MAX_BYTES = 1 << 20,
    /* All tensors together may be this many times the file, as with tied weights. */
    SHARING_MAX = 64,
    /* The state of an nn.Module starts with about this many members of PyTorch's own. */
    MODULE_MEMBERS = 16,
};

struct weight_listing {
    struct state_dict *weights;
    struct container *container;
    const struct record **storages; /* for each tensor */
    size_t total_bytes;
    struct name_list others; /* members of the chosen dicts that are not tensors */
    struct error *error;
};

/* Listing */

static bool refuse_tensor(const struct weight_listing *listing, const char *name,
                          const char *what) {
    error_set(listing->error, ERROR_UNSUPPORTED, "%s cannot be read: \"%s\" is %s",
              listing->container->cursor.name, name, what);
    return fail_hint(listing->error, "save a state dict of plain, dense tensors");
}

static bool fail_tensor(const struct weight_listing *listing, const char *name, const char *how) {
    char why[VALUE_TEXT_MAX_BYTES + 64];
    text_format(why, sizeof why, "the tensor \"%s\" %s", name, how);
    return fail_invalid(listing->error, &listing->container->cursor, why);
}

static bool check_view(struct weight_listing *listing, const char *name, const struct view *view,
                       const struct record *record) {
    const struct cursor *file = &listing->container->cursor;
    const size_t size = size_mul(shape_size(&view->shape), view->type->size_bytes);
    if (view->rank > RANK_MAX)
        return true;
    if (view_end_bytes(view) > record->size_bytes)
        return fail_tensor(listing, name, "does not fit its storage");
    if (view_overlaps(view))
        return refuse_tensor(listing, name, "a view whose elements overlap");
    if (size > size_add(record->size_bytes, EXPANSION_MAX_BYTES))
        return refuse_tensor(listing, name, "expanded to more than 1 MiB beyond its storage");
    /* Reading a view goes through the gaps between its elements too. */
    const size_t span = size ? view_end_bytes(view) - view->offset * view->type->size_bytes : 0;
    listing->total_bytes = size_add(listing->total_bytes, size_max(size, span));
    return listing->total_bytes / SHARING_MAX <= file->source->size_bytes + EXPANSION_MAX_BYTES ||
           fail_beyond(listing->error, file, SHARING_MAX, "times its own size in tensors");
}

static bool add_tensor(struct weight_listing *listing, const char *name,
                       const struct rebuilt *tensor) {
    struct state_dict *weights = listing->weights;
    if (tensor->kind == REBUILT_SPECIAL)
        return refuse_tensor(listing, name, tensor->special);
    if (tensor->kind == REBUILT_MALFORMED)
        return fail_tensor(listing, name, "lacks a proper storage, offset, shape or strides");
    struct record *record = container_storage(listing->container, tensor->storage.key);
    if (!record)
        return fail_tensor(listing, name, "has no storage");
    if (!check_view(listing, name, &tensor->view, record))
        return false;
    if (weights->count == TENSORS_MAX)
        return fail_beyond(listing->error, &listing->container->cursor, TENSORS_MAX, "tensors");
    record->used = true;
    weights->tensors = memory_grow(weights->tensors, weights->count, sizeof *weights->tensors);
    listing->storages = memory_grow(listing->storages, weights->count, sizeof(struct record *));
    listing->storages[weights->count] = record;
    weights->tensors[weights->count++] = (struct torch_tensor){text_new("%s", name), tensor->view};
    return true;
}

static bool is_utf8(const char *text) {
    json_t *string = json_string(text);
    json_decref(string);
    return string != NULL;
}

/* Numbers and strings, such as an epoch beside the weights, are not worth a word. */
static bool is_plain(const struct pickle_value *value) {
    return value->kind != VALUE_GLOBAL && value->kind != VALUE_OBJECT &&
           value->kind != VALUE_PERSISTENT && value->count == 0;
}

static bool add_member(struct weight_listing *listing, const char *prefix,
                       const struct dict_member *member) {
    const struct cursor *file = &listing->container->cursor;
    const struct rebuilt tensor = rebuild_tensor(member->value);
    const char *key = value_text(member->key);
    char name[VALUE_TEXT_MAX_BYTES + 1];
    const bool fits = text_format(name, sizeof name, "%s%s", prefix, key ? key : "(no name)");
    if (tensor.kind == REBUILT_NO_TENSOR || (!key && member->key->kind != VALUE_LONG_TEXT)) {
        if (!is_plain(member->value))
            name_list_add(&listing->others, name);
        return true;
    }
    if (!key || !fits)
        return fail_beyond(listing->error, file, VALUE_TEXT_MAX_BYTES, "bytes in a tensor's name");
    if (!is_utf8(name))
        return fail_invalid(listing->error, file, "the name of a tensor is not UTF-8");
    return add_tensor(listing, name, &tensor);
}

static bool add_members(struct weight_listing *listing, const struct dict_search *search) {
    for (size_t i = 0; i < search->count; i++)
        for (struct dict_member member = {0}; value_next_member(search->dicts[i].dict, &member);)
            if (!add_member(listing, search->dicts[i].prefix, &member))
                return false;
    return true;
}

static bool locate_storages(const struct weight_listing *listing) {
    struct state_dict *weights = listing->weights;
    if (!container_locate_used(listing->container, &weights->records, &weights->record_count,
                               listing->error))
        return false;
    for (size_t i = 0; i < weights->count; i++)
        weights->tensors[i].storage_offset = listing->storages[i]->offset;
    return true;
}

/* What else the file holds */

static struct name_list unknown_globals(const struct pickle *pickle) {
    struct name_list names = {0};
    for (const struct value_item *item = pickle->globals.first; item; item = item->next)
        if (!rebuild_knows(item->value->text))
            name_list_add(&names, item->value->text);
    return names;
}

static char *describe_passed_over(const struct weight_listing *listing,
                                  const struct dict_search *search) {
    const struct name_list globals = unknown_globals(&listing->container->pickle);
    const struct {
        const struct name_list *names;
        const char *what;
    } parts[] = {
        {&listing->others, "entries among the weights that are not named tensors"},
        {&search->left, "weights other than the model's"},
        {&globals, "Python functions and classes, none of which was called"},
    };
    char list[COUNT_OF(parts) * (sizeof globals.text + 64)] = "";
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (parts[i].names->count > 0)
            text_append(list, sizeof list, "%s%s (%s)", *list ? "; " : "", parts[i].what,
                        parts[i].names->text);
    return *list ? text_new("these parts of %s were passed over: %s",
                            listing->container->cursor.name, list)
                 : NULL;
}

static bool is_module(const struct pickle_value *value) {
    struct dict_member member = {0};
    for (size_t i = 0; i < MODULE_MEMBERS && value_next_member(value->state, &member); i++)
        if (value_text(member.key) && strcmp(member.key->text, "_parameters") == 0)
            return true;
    return false;
}

static bool holds_module(const struct pickle_value *root) {
    for (struct dict_member member = {0}; value_next_member(root, &member);)
        if (is_module(member.value))
            return true;
    return is_module(root);
}

static const char *describe_contents(const struct pickle_value *root,
                                     const struct dict_search *search) {
    if (holds_module(root))
        return "a whole pickled nn.Module, which only its Python code can load";
    if (search->saw_optimizer)
        return "an optimizer's state, and no model's weights";
    if (rebuild_tensor(root).kind != REBUILT_NO_TENSOR)
        return "a single tensor, and no state dict";
    return root->kind == VALUE_LIST ? "a list or a tuple, and no state dict" : "no dict of weights";
}

static bool refuse_contents(const struct container *container, const struct dict_search *search,
                            struct error *error) {
    const struct name_list globals = unknown_globals(&container->pickle);
    error_set(error, ERROR_UNSUPPORTED, "%s holds %s", container->cursor.name,
              describe_contents(container->root, search));
    if (globals.count > 0)
        text_append(error->message, sizeof error->message, "; it names %s, and nothing was called",
                    globals.text);
    return fail_hint(error, SAVE_HINT);
}

bool state_dict_read(struct state_dict *weights, struct container *container, struct error *error) {
    struct weight_listing listing = {weights, container, .error = error};
    struct dict_search search = {0};
    bool ok = dict_search_run(&search, container->root, &container->cursor, error) &&
              add_members(&listing, &search);
    if (ok)
        ok = listing.storages ? locate_storages(&listing)
                              : refuse_contents(container, &search, error);
    if (ok)
        weights->passed_over = describe_passed_over(&listing, &search);
    free(listing.storages);
    dict_search_done(&search);
    return ok;
}

void state_dict_done(struct state_dict *weights) {
    for (size_t i = 0; i < weights->count; i++)
        free(weights->tensors[i].name);
    free(weights->tensors);
    free(weights->records);
    free(weights->passed_over);
}

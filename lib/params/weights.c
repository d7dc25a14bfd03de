/* Builds trees of weights from models and files, and compares them. Owned by the job's thread. */
#include "params/weights.h"

#include <assert.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

enum {
    FILE_WEIGHTS_MAX = 8192,
    NAMES_SHOWN = 3
};

struct tree *weights_of_model(const struct param_list *params) {
    struct tree *tree = tree_new(TREE_RECORD);
    for (size_t i = 0; i < params->count; i++) {
        struct param *param = params->items[i];
        struct error error;
        bool unique = tree_put(tree, &(struct tensor){param->name, DTYPE_F32, param->shape, param},
                               TREE_RECORD, &error);
        assert(unique);
    }
    return tree;
}

struct tree *weights_of_list(const struct tensor_list *weights) {
    struct error error;
    struct tree *tree = tree_rebuild(weights, TREE_RECORD, &error);
    assert(tree);
    return tree;
}

/* What follows the first of the `prefixes` that `name` has, or NULL. They end with NULL. */
static const char *after_any(const char *name, const char *const *prefixes) {
    const char *rest = NULL;
    while (!rest && *prefixes)
        rest = text_after(name, *prefixes++);
    return rest;
}

/* A file that has a collection of parameters keeps other things, such as an optimizer's state,
 * outside the `prefixes`. */
static struct tree *weights_under(const struct safetensors *file, const char *const *prefixes,
                                  struct error *error) {
    bool has_params = false;
    for (size_t i = 0; i < safetensors_count(file); i++) {
        const char *name = safetensors_at(file, i)->name;
        has_params |= after_any(name, prefixes) && text_after(name, "params");
    }

    struct tensor_list leaves = {0};
    for (size_t i = 0; i < safetensors_count(file) && leaves.count <= FILE_WEIGHTS_MAX; i++) {
        const struct tensor *stored = safetensors_at(file, i);
        const char *name = after_any(stored->name, prefixes);
        if (!name && !has_params)
            name = stored->name;
        if (name)
            tensor_list_add(&leaves, text_new("%s", name), stored->dtype, stored->shape,
                            (void *)stored);
    }
    struct tree *tree = NULL;
    if (leaves.count > FILE_WEIGHTS_MAX)
        error_set(error, ERROR_UNSUPPORTED, "%s has more than %d tensors", safetensors_name(file),
                  FILE_WEIGHTS_MAX);
    else if (!(tree = tree_rebuild(&leaves, TREE_MAP, error)))
        error_set(error, ERROR_UNSUPPORTED, "in %s, %s", safetensors_name(file), error->message);
    tensor_list_done(&leaves);
    return tree;
}

struct tree *weights_of_file(const struct safetensors *file, struct error *error) {
    return weights_under(file, (const char *[]){WEIGHTS_PREFIX, NULL}, error);
}

struct tree *weights_of_flax_file(const struct safetensors *file, struct error *error) {
    static const char *const collections[] = {WEIGHTS_PREFIX, "params.", "batch_stats/",
                                              "batch_stats.", NULL};
    return weights_under(file, collections, error);
}

static bool describe_leaf(void *transfer, struct tensor *leaf, const struct tensor *twin) {
    json_array_append_new(
        json_object_get(transfer, tensor_is_like(leaf, twin) ? "loaded" : "fresh"),
        json_string(leaf->name));
    return true;
}

json_t *weights_describe_transfer(struct tree *model, const struct tree *source) {
    json_t *transfer = json_pack("{s:[], s:[]}", "loaded", "fresh");
    tree_map(model, source, describe_leaf, transfer);
    return transfer;
}

static void tell_names(struct error *error, const char *lead, const struct tensor_list *list) {
    for (size_t i = 0; i < size_min(list->count, NAMES_SHOWN); i++)
        text_append(error->message, sizeof error->message, "%s %s", i ? "," : lead,
                    list->items[i].name);
    if (list->count > NAMES_SHOWN)
        text_append(error->message, sizeof error->message, " and %zu more",
                    list->count - NAMES_SHOWN);
}

bool weights_check_alike(const struct tree *model, const struct tree *stored, struct error *error) {
    struct tree_difference difference;
    bool alike = tree_compare(&difference, model, stored);
    if (!alike) {
        error_set(error, ERROR_CONFLICT, "does not fit the checkpoint");
        tell_names(error, "; only the model has", &difference.only_first);
        tell_names(error, "; only the checkpoint has", &difference.only_second);
        for (size_t i = 0; i < size_min(difference.unlike_first.count, NAMES_SHOWN); i++) {
            const struct tensor *ours = &difference.unlike_first.items[i];
            const struct tensor *theirs = &difference.unlike_second.items[i];
            text_append(error->message, sizeof error->message,
                        "; %s is %s %s in the model and %s %s in the checkpoint", ours->name,
                        dtype_name(ours->dtype), shape_text(&ours->shape).text,
                        dtype_name(theirs->dtype), shape_text(&theirs->shape).text);
        }
        error_locate(error, "model", "");
    }
    tree_difference_done(&difference);
    return alike;
}

/* Warm starts. Owned by the job's thread. */
#include "train/warm_start.h"

#include <stdlib.h>

#include "params/weights.h"
#include "spec/patch.h"
#include "train/checkpoint.h"

#define SPEC_PATH "trainer.init_from"

struct warm_start {
    struct safetensors *file;
    struct tree *model, *selected; /* the second under the model's names */
    bool whole;                    /* no weight of the file is left out */
};

struct checkpoint *warm_start_peek(const json_t *spec, const struct opener *opener) {
    const json_t *init = json_object_get(json_object_get(spec, "trainer"), "init_from");
    const char *path = json_string_value(json_object_get(init, "path"));
    int fd;
    struct error error;
    return path && opener->open(opener->context, path, &fd, &error)
               ? checkpoint_from_file(fd, path, &error)
               : NULL;
}

json_t *warm_start_complete(const json_t *spec, const struct opener *opener) {
    json_t *copy = json_deep_copy(spec), *data = json_object_get(copy, "data");
    struct checkpoint *checkpoint = warm_start_peek(spec, opener);
    if (!checkpoint)
        return copy;
    json_t *stored = patch_complete(NULL, checkpoint->spec, checkpoint->stage);
    const json_t *trained_on = json_object_get(json_object_get(stored, "data"), "train");
    source_inherit_scale(json_object_get(data, json_object_get(data, "train") ? "train" : "eval"),
                         trained_on);
    json_decref(stored);
    checkpoint_close(checkpoint);
    return copy;
}

/* Whatever is wrong with the file is the fault of the key that names it. */
static bool blame_file(struct error *error) {
    if (error->code != ERROR_FORBIDDEN && error->code != ERROR_NO_MEMORY)
        error->code = ERROR_BAD_DATA;
    return fail_at(error, SPEC_PATH, "path");
}

static void count_leaf(void *count, const struct tree *leaf) {
    (void)leaf;
    ++*(size_t *)count;
}

static size_t count_leaves(const struct tree *tree) {
    size_t count = 0;
    tree_traverse(tree, false, count_leaf, &count);
    return count;
}

static bool select_weights(struct warm_start *start, const struct init_spec *init,
                           struct error *error) {
    struct tree *stored = weights_of_file(start->file, error), *chosen = NULL;
    if (!stored)
        return blame_file(error);
    if (!init->only || tree_masks(&chosen, stored, &init->only, 1, false, error)) {
        start->selected = tree_rename(chosen ? chosen : stored, &init->renames, error);
        if (!start->selected && !*error->param)
            error_locate(error, SPEC_PATH, "rename");
        tree_free(chosen);
    }
    start->whole = start->selected && count_leaves(start->selected) == count_leaves(stored);
    tree_free(stored);
    return start->selected &&
           (count_leaves(start->selected) > 0 ||
            fail_key(error, SPEC_PATH, "", "selects no tensor of %s", init->path));
}

static bool check_fit(void *error, struct tensor *stored, const struct tensor *wanted) {
    if (wanted && shape_equal(&stored->shape, &wanted->shape))
        return true;
    if (wanted)
        error_set_key(error, SPEC_PATH, "", "%s has shape %s in the file and %s in the model",
                      stored->name, shape_text(&stored->shape).text,
                      shape_text(&wanted->shape).text);
    else
        error_set_key(error, SPEC_PATH, "", "the model has no parameter %s", stored->name);
    return fail_hint(error, "leave it out with `only` or a null rule, or give it the model's name "
                            "with `rename`");
}

struct warm_start *warm_start_open(const struct init_spec *init, const struct stage *stage,
                                   const struct opener *opener, struct error *error) {
    struct warm_start *start = memory_new(1, sizeof *start);
    start->model = weights_of_model(stage_params(stage));
    int fd;
    if (opener->open(opener->context, init->path, &fd, error))
        start->file = safetensors_open(fd, init->path, error);
    if ((start->file || blame_file(error)) && select_weights(start, init, error) &&
        tree_map(start->selected, start->model, check_fit, error))
        return start;
    warm_start_close(start);
    return NULL;
}

void warm_start_close(struct warm_start *start) {
    if (!start)
        return;
    safetensors_close(start->file);
    tree_free(start->model);
    tree_free(start->selected);
    free(start);
}

json_t *warm_start_describe(const struct warm_start *start) {
    return weights_describe_transfer(start->model, start->selected);
}

static bool check_finite(void *error, struct tensor *leaf, const struct tensor *stored) {
    const struct param *param = leaf->data;
    return !stored || kernels_best()->all_finite(param->value, param->size) ||
           fail(error, ERROR_BAD_DATA, "%s holds a NaN or an infinity", param->name);
}

/* The checksum covers the whole file, so a partial load, which reads only its own tensors, does
 * without it. */
bool warm_start_load(const struct warm_start *start, struct error *error) {
    return ((!start->whole || safetensors_verify(start->file, error)) &&
            weights_load(start->model, start->selected, start->file, error) &&
            tree_map(start->model, start->selected, check_finite, error)) ||
           blame_file(error);
}

/* Warm starts. Owned by the job's thread. */
#include "train/warm_start.h"

#include <stdlib.h>

#include "base/text.h"
#include "checkpoint/base.h"
#include "checkpoint/checkpoint.h"
#include "kernels/kernels.h"
#include "params/weights.h"
#include "spec/patch.h"
#include "train/named_weights.h"

#define SPEC_PATH "trainer.init_from"

struct warm_start {
    struct engine *engine;
    struct safetensors *file;
    struct preprocessor *stored; /* NULL unless traind wrote the file */
    struct name_map names;
    struct tree *model, *selected; /* the second under the model's names */
    bool whole;                    /* no weight of the file is left out */
    size_t named, by_name; /* of the selected: those that belong to names, and that go by them */
};

/* Whatever is wrong with the file is the fault of the key that names it. */
static bool blame_file(struct error *error) {
    if (error->code != ERROR_FORBIDDEN && error->code != ERROR_NO_MEMORY)
        error->code = ERROR_BAD_DATA;
    return fail_at(error, SPEC_PATH, "path");
}

/* A file that cannot be read just now must not pass for another tool's. */
static bool peek(struct checkpoint **checkpoint, const char *path, const struct opener *opener,
                 struct error *error) {
    int fd;
    *checkpoint = path && opener->open(opener->context, path, &fd, error)
                      ? checkpoint_from_file(fd, path, error)
                      : NULL;
    if (*checkpoint && !base_attach((*checkpoint)->file, opener, error)) {
        checkpoint_close(*checkpoint);
        *checkpoint = NULL;
    }
    return *checkpoint || !path || !error->transient || blame_file(error);
}

bool warm_start_peek(struct checkpoint **checkpoint, const json_t *spec,
                     const struct opener *opener, struct error *error) {
    const json_t *init = json_object_get(json_object_get(spec, "trainer"), "init_from");
    return peek(checkpoint, json_string_value(json_object_get(init, "path")), opener, error);
}

json_t *warm_start_complete(const json_t *spec, const struct opener *opener) {
    json_t *copy = json_deep_copy(spec), *data = json_object_get(copy, "data");
    struct checkpoint *checkpoint;
    struct error unreadable;
    if (!warm_start_peek(&checkpoint, spec, opener, &unreadable) || !checkpoint)
        return copy;
    json_t *stored = patch_complete(NULL, checkpoint->spec, checkpoint->stage);
    const json_t *trained_on = json_object_get(json_object_get(stored, "data"), "train");
    source_inherit_scale(json_object_get(data, json_object_get(data, "train") ? "train" : "eval"),
                         trained_on);
    json_decref(stored);
    checkpoint_close(checkpoint);
    return copy;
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

/* A visit to each of the model's weights that the file gives. */
struct weight_visit {
    struct warm_start *start;
    struct error *error;
};

static bool goes_by_name(const struct warm_start *start, const struct tensor *wanted,
                         const struct tensor *stored) {
    return start->names.sources && named_weights_include(&start->names, start->engine, wanted) &&
           named_weights_fit(&start->names, start->engine, wanted, stored);
}

static bool check_fit(void *context, struct tensor *stored, const struct tensor *wanted) {
    const struct weight_visit *visit = context;
    struct warm_start *start = visit->start;
    struct error *error = visit->error;
    if (!safetensors_check_readable(start->file, stored->data, error))
        return blame_file(error) || fail_hint(error, "leave it out with `only` or a null rule");
    const bool by_name = wanted && goes_by_name(start, wanted, stored);
    start->named += wanted && named_weights_include(&start->names, start->engine, wanted);
    start->by_name += by_name;
    if (wanted && wanted->dtype != DTYPE_F32 && wanted->dtype != stored->dtype)
        return fail_key(error, SPEC_PATH, "", "%s is %s in the file and %s in the model",
                        stored->name, dtype_name(stored->dtype), dtype_name(wanted->dtype));
    if (by_name || (wanted && shape_equal(&stored->shape, &wanted->shape)))
        return true;
    if (wanted)
        error_set_key(error, SPEC_PATH, "", "%s has shape %s in the file and %s in the model",
                      stored->name, shape_text(&stored->shape).text,
                      shape_text(&wanted->shape).text);
    else
        error_set_key(error, SPEC_PATH, "", "the model has no parameter %s", stored->name);
    if (!wanted && text_ends_with(stored->name, "/lora_a"))
        return fail_hint(error, "to keep what the adapters have learnt, export that model in the "
                                "format huggingface, and give the export as model.pretrained");
    return fail_hint(error, "leave it out with `only` or a null rule, or give it the model's name "
                            "with `rename`");
}

/* Another tool's file has no names. */
static bool match_names(struct warm_start *start, const struct stage *stage, const char *path,
                        const struct opener *opener, struct error *error) {
    struct error unreadable;
    struct checkpoint *checkpoint;
    if (!peek(&checkpoint, path, opener, error))
        return false;
    if (checkpoint)
        start->stored = checkpoint_read_preprocessor(checkpoint, &unreadable);
    checkpoint_close(checkpoint);
    name_map_init(&start->names, start->stored ? start->stored->labels : (struct label_names){0},
                  dataset_preprocessor(stage_dataset(stage))->labels);
    return true;
}

static bool open_file(struct warm_start *start, const char *path, const struct opener *opener,
                      struct error *error) {
    int fd;
    if (opener->open(opener->context, path, &fd, error))
        start->file = safetensors_open(fd, path, error);
    return (start->file && base_attach(start->file, opener, error)) || blame_file(error);
}

static bool match_file(struct warm_start *start, const struct init_spec *init,
                       const struct stage *stage, const struct opener *opener,
                       struct error *error) {
    if (!match_names(start, stage, init->path, opener, error))
        return false;
    if (!open_file(start, init->path, opener, error) || !select_weights(start, init, error))
        return false;
    engine_resize_weights(start->engine, start->selected);
    start->model = engine_weights(start->engine);
    return tree_map(start->selected, start->model, check_fit, &(struct weight_visit){start, error});
}

struct warm_start *warm_start_open(const struct init_spec *init, const struct stage *stage,
                                   const struct opener *opener, struct error *error) {
    struct warm_start *start = memory_new(1, sizeof *start);
    start->engine = stage->engine;
    if (match_file(start, init, stage, opener, error))
        return start;
    warm_start_close(start);
    return NULL;
}

void warm_start_close(struct warm_start *start) {
    if (!start)
        return;
    name_map_done(&start->names);
    preprocessor_unref(start->stored);
    safetensors_close(start->file);
    tree_free(start->model);
    tree_free(start->selected);
    free(start);
}

void warm_start_warn(const struct warm_start *start, const struct dataset_registry *datasets) {
    /* A head that is a sum of layers, say, is not found, but is surely among all the weights. */
    if (start->named > 0 || count_leaves(start->selected) == count_leaves(start->model))
        named_weights_warn(&start->names, start->named > 0 && start->by_name == start->named,
                           datasets);
}

static bool describe_leaf(void *transfer, struct tensor *leaf, const struct tensor *stored) {
    json_array_append_new(json_object_get(transfer, stored ? "loaded" : "fresh"),
                          json_string(leaf->name));
    return true;
}

json_t *warm_start_describe(const struct warm_start *start) {
    json_t *transfer = json_pack("{s:[], s:[]}", "loaded", "fresh");
    tree_map(start->model, start->selected, describe_leaf, transfer);
    return transfer;
}

/* One float32 weight on its way from the file, where it may have another type. */
struct float_load {
    const struct warm_start *start;
    const struct tensor *weight, *stored;
    bool by_name;
};

static bool write_floats(void *context, void *values, struct error *error) {
    const struct float_load *load = context;
    const struct warm_start *start = load->start;
    const struct tensor *weight = load->weight;
    bool read = load->by_name ? named_weights_load(values, &start->names, start->engine, weight,
                                                   start->file, load->stored, error)
                              : safetensors_read_floats(start->file, load->stored, values, error);
    if (!read)
        return false;
    return kernels_best()->all_finite(values, shape_size(&weight->shape)) ||
           fail(error, ERROR_BAD_DATA, "%s holds a NaN or an infinity", weight->name);
}

static bool load_leaf(void *context, struct tensor *weight, const struct tensor *stored) {
    const struct weight_visit *visit = context;
    const struct warm_start *start = visit->start;
    if (!stored)
        return true;
    if (weight->dtype != DTYPE_F32)
        return engine_load_tensor(start->engine, weight, start->file, stored->data, visit->error);
    struct float_load load = {start, weight, stored->data, goes_by_name(start, weight, stored)};
    const struct tensor_writer writer = {write_floats, &load, .partial = load.by_name};
    return start->engine->type->set_tensor(start->engine, weight, &writer, visit->error);
}

/* The checksum covers the whole file, so a partial load, which reads only its own tensors, does
 * without it. */
bool warm_start_load(struct warm_start *start, struct error *error) {
    return ((!start->whole || safetensors_verify(start->file, error)) &&
            tree_map(start->model, start->selected, load_leaf,
                     &(struct weight_visit){start, error})) ||
           blame_file(error);
}

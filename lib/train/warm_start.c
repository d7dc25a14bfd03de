/* Warm starts. Owned by the job's thread. */
#include "train/warm_start.h"

#include <stdlib.h>

#include "base/text.h"
#include "base/warnings.h"
#include "checkpoint/base.h"
#include "checkpoint/checkpoint.h"
#include "params/foreign_file.h"
#include "spec/patch.h"
#include "torch/weight_file.h"
#include "train/named_weights.h"
#include "train/weight_source.h"

#define SPEC_PATH "trainer.init_from"

struct warm_start {
    struct safetensors *file;
    bool is_ours;                /* traind wrote the file */
    struct preprocessor *stored; /* NULL unless it did */
    struct name_map names;
    struct weight_source source;
    json_t *warnings;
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

/* A visit to each of the model's weights that the file gives. */
struct weight_visit {
    struct warm_start *start;
    struct error *error;
};

static bool goes_by_name(const struct warm_start *start, const struct tensor *wanted,
                         const struct tensor *stored) {
    const struct engine *engine = start->source.engine;
    return start->names.sources && named_weights_include(&start->names, engine, wanted) &&
           named_weights_fit(&start->names, engine, wanted, stored);
}

static bool check_fit(void *context, struct tensor *stored, const struct tensor *wanted) {
    const struct weight_visit *visit = context;
    struct warm_start *start = visit->start;
    struct error *error = visit->error;
    if (!safetensors_check_readable(start->file, stored->data, error))
        return blame_file(error) || fail_hint(error, "leave it out with `only` or a null rule");
    const bool by_name = wanted && goes_by_name(start, wanted, stored);
    start->named += wanted && named_weights_include(&start->names, start->source.engine, wanted);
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
    start->is_ours = checkpoint != NULL;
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
        start->file = weight_file_open(fd, path, error);
    if (!start->file || !base_attach(start->file, opener, error))
        return blame_file(error);
    const char *passed_over = weight_file_passed_over(start->file);
    if (passed_over)
        warnings_add(start->warnings, SPEC_PATH ": %s", passed_over);
    return true;
}

/* Our own files have our names exactly, though their classes and items may not be the model's. */
static bool choose_layout(struct warm_start *start, enum naming_layout stated,
                          struct error *error) {
    if (start->is_ours && stated == NAMING_PYTORCH)
        return fail_key(error, SPEC_PATH, "layout", "traind wrote %s, so it has Flax's layout",
                        safetensors_name(start->file));
    if (stated == NAMING_UNSTATED && safetensors_foreign(start->file))
        start->source.layout = NAMING_PYTORCH;
    else
        start->source.layout = start->is_ours ? NAMING_UNSTATED : stated;
    return true;
}

/* An error that names no key is about the file. */
static bool select_weights(struct warm_start *start, const struct init_spec *init,
                           struct error *error) {
    struct weight_source *source = &start->source;
    if (!weight_source_select(source, init->only, &init->naming.renames, start->warnings, error))
        return !*error->param && blame_file(error);
    return tree_count_leaves(source->selected) > 0 ||
           fail_key(error, SPEC_PATH, "", "selects no tensor of %s", init->path);
}

static bool check_selected(struct warm_start *start, struct error *error) {
    const struct weight_source *source = &start->source;
    if (source->layout == NAMING_UNSTATED)
        return tree_map(source->selected, source->model, check_fit,
                        &(struct weight_visit){start, error});
    if (weight_source_check(source, false, error))
        return true;
    error->code = ERROR_BAD_SPEC;
    return !*error->param && blame_file(error);
}

static bool match_file(struct warm_start *start, const struct init_spec *init,
                       const struct stage *stage, const struct opener *opener,
                       struct error *error) {
    if (!match_names(start, stage, init->path, opener, error) ||
        !open_file(start, init->path, opener, error))
        return false;
    start->source =
        (struct weight_source){start->file, stage_first_model(stage), .path = SPEC_PATH};
    return choose_layout(start, init->naming.layout, error) && select_weights(start, init, error) &&
           check_selected(start, error);
}

struct warm_start *warm_start_open(const struct init_spec *init, const struct stage *stage,
                                   const struct opener *opener, struct error *error) {
    struct warm_start *start = memory_new(1, sizeof *start);
    start->warnings = json_array();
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
    weight_source_done(&start->source);
    safetensors_close(start->file);
    json_decref(start->warnings);
    free(start);
}

size_t warm_start_memory_bytes(const struct warm_start *start) {
    return weight_source_memory_bytes(&start->source);
}

void warm_start_warn(const struct warm_start *start, const struct dataset_registry *datasets) {
    const struct weight_source *source = &start->source;
    json_array_extend(datasets->warnings, start->warnings);
    /* A head that is a sum of layers, say, is not found, but is surely among all the weights. */
    if (start->named > 0 || tree_count_leaves(source->selected) == tree_count_leaves(source->model))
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
    tree_map(start->source.model, start->source.selected, describe_leaf, transfer);
    return transfer;
}

struct named_load {
    const struct warm_start *start;
    const struct tensor *weight, *stored;
};

static bool write_by_name(void *context, void *values, struct error *error) {
    const struct named_load *load = context;
    const struct warm_start *start = load->start;
    return named_weights_load(values, &start->names, start->source.engine, load->weight,
                              start->file, load->stored, error) &&
           weight_check_finite(values, load->weight, load->stored, error);
}

static bool load_leaf(void *context, struct tensor *weight, const struct tensor *stored) {
    const struct weight_visit *visit = context;
    const struct warm_start *start = visit->start;
    struct engine *engine = start->source.engine;
    if (!stored)
        return true;
    if (!goes_by_name(start, weight, stored))
        return weight_source_load(&start->source, weight, stored->data, visit->error);
    struct named_load load = {start, weight, stored->data};
    const struct tensor_writer writer = {write_by_name, &load, .partial = true};
    return engine->type->set_tensor(engine, weight, &writer, visit->error);
}

/* The checksum covers the whole file, so a partial load, which reads only its own tensors, does
 * without it. */
bool warm_start_load(struct warm_start *start, struct error *error) {
    const struct weight_source *source = &start->source;
    return ((!source->whole || safetensors_verify(start->file, error)) &&
            tree_map(source->model, source->selected, load_leaf,
                     &(struct weight_visit){start, error})) ||
           blame_file(error);
}

/* Selecting, checking and loading a file's tensors. Owned by the job's thread. */
#include "train/weight_source.h"

#include <stdlib.h>

#include "kernels/kernels.h"
#include "params/misfits.h"
#include "params/weight_names.h"
#include "params/weights.h"

/* Selecting */

/* Takes `tree`, which is NULL if the rules could not be applied. */
static bool replace_selected(struct weight_source *source, struct tree *tree, struct error *error) {
    tree_free(source->selected);
    source->selected = tree;
    return tree || (!*error->param && fail_at(error, source->path, "rename"));
}

static bool apply_rules(struct weight_source *source, struct pattern *only,
                        const struct renames *renames, struct error *error) {
    const size_t stored_count = tree_count_leaves(source->selected);
    struct tree *chosen;
    if (only && !(tree_masks(&chosen, source->selected, &only, 1, false, error) &&
                  replace_selected(source, chosen, error)))
        return false;
    if (!replace_selected(source, tree_rename(source->selected, renames, error), error))
        return false;
    source->whole = tree_count_leaves(source->selected) == stored_count;
    return true;
}

static bool translate_names(struct weight_source *source, json_t *warnings, struct error *error) {
    struct tree *model = engine_weights(source->engine);
    struct tree *translated = weight_names_translate(source->selected, source->layout, model,
                                                     source->path, warnings, error);
    tree_free(model);
    return replace_selected(source, translated, error);
}

static bool find_forms(struct weight_source *source, json_t *warnings, struct error *error) {
    const struct engine *engine = source->engine;
    if (!engine->type->pytorch_forms)
        return fail_key(error, source->path, "layout", "a model of %s has no layout in PyTorch",
                        engine->type->model_key);
    struct tensor_list weights = {0};
    engine->type->list_state(engine, STATE_WEIGHTS, &weights);
    source->forms = memory_new(weights.count, sizeof *source->forms);
    for (size_t i = 0; i < weights.count; i++)
        weights.items[i].data = &source->forms[i];
    source->forms_by_name = weights_of_list(&weights);
    tensor_list_done(&weights);
    return engine->type->pytorch_forms(engine, source->forms, warnings, error);
}

bool weight_source_select(struct weight_source *source, struct pattern *only,
                          const struct renames *renames, json_t *warnings, struct error *error) {
    source->selected = source->layout == NAMING_FLAX ? weights_of_flax_file(source->file, error)
                                                     : weights_of_file(source->file, error);
    if (!source->selected || !apply_rules(source, only, renames, error))
        return false;
    if (source->layout != NAMING_UNSTATED && !translate_names(source, warnings, error))
        return false;
    engine_resize_weights(source->engine, source->selected);
    source->model = engine_weights(source->engine);
    return source->layout != NAMING_PYTORCH || find_forms(source, warnings, error);
}

void weight_source_done(struct weight_source *source) {
    tree_free(source->model);
    tree_free(source->selected);
    tree_free(source->forms_by_name);
    free(source->forms);
}

/* Checking */

static const struct weight_form *form_of(const struct weight_source *source,
                                         const struct tensor *weight) {
    static const struct weight_form as_ours;
    return source->forms ? tree_get(source->forms_by_name, weight->name)->tensor.data : &as_ours;
}

/* A position embedding or a class token is often stored with axes of 1 in front, for broadcasting.
 */
static bool equal_after_ones(const struct shape *stored, const struct shape *expected) {
    if (stored->rank < expected->rank)
        return false;
    const size_t extra = stored->rank - expected->rank;
    for (size_t axis = 0; axis < stored->rank; axis++)
        if (stored->dims[axis] != (axis < extra ? 1 : expected->dims[axis - extra]))
            return false;
    return true;
}

struct fit_check {
    const struct weight_source *source;
    struct misfits misfits;
    size_t missing; /* those of them that are weights without a tensor */
    struct error *error;
};

static bool check_weight(void *context, struct tensor *weight, const struct tensor *leaf) {
    struct fit_check *check = context;
    const struct tensor *stored = leaf ? leaf->data : NULL;
    const struct shape expected = weight_form_shape(form_of(check->source, weight), &weight->shape);
    if (!stored) {
        misfits_add(&check->misfits, NULL, NULL, weight->name, &expected);
        check->missing++;
    } else if (!equal_after_ones(&stored->shape, &expected)) {
        misfits_add(&check->misfits, stored->name, &stored->shape, weight->name, &expected);
    }
    return true;
}

static bool check_tensor(void *context, struct tensor *leaf, const struct tensor *weight) {
    struct fit_check *check = context;
    const struct tensor *stored = leaf->data;
    if (!weight)
        misfits_add(&check->misfits, stored->name, &stored->shape, NULL, NULL);
    return true;
}

static bool check_type(void *context, struct tensor *leaf, const struct tensor *weight) {
    const struct fit_check *check = context;
    const struct tensor *stored = leaf->data;
    if (weight && !safetensors_check_readable(check->source->file, stored, check->error))
        return false;
    return !weight || weight->dtype == DTYPE_F32 || weight->dtype == stored->dtype ||
           fail(check->error, ERROR_CONFLICT, "%s is %s in the file and %s in the model",
                stored->name, dtype_name(stored->dtype), dtype_name(weight->dtype));
}

bool weight_source_check(const struct weight_source *source, bool every_weight,
                         struct error *error) {
    struct fit_check check = {.source = source, .error = error};
    if (!tree_map(source->selected, source->model, check_type, &check))
        return false;
    tree_map(source->model, source->selected, check_weight, &check);
    tree_map(source->selected, source->model, check_tensor, &check);
    /* Where weights may be missing, they are listed only as candidates for the other misfits. */
    const bool tolerated = !every_weight && check.missing == check.misfits.count;
    struct error list;
    if (misfits_check(&check.misfits, safetensors_name(source->file), &list) || tolerated)
        return true;
    *error = list;
    error_locate(error, source->path, "");
    return fail_hint(error,
                     "the model's shapes are shown in the layout %s, which `layout` can change. "
                     "Give a tensor its weight's name with a `rename` rule, or leave it out with "
                     "a null one",
                     naming_layout_name(source->layout));
}

/* Loading */

struct scratch_count {
    const struct weight_source *source;
    size_t most_bytes;
};

static bool count_scratch(void *context, struct tensor *weight, const struct tensor *leaf) {
    struct scratch_count *count = context;
    if (leaf && weight_form_differs(form_of(count->source, weight)))
        count->most_bytes = size_max(count->most_bytes, tensor_size_bytes(weight));
    return true;
}

size_t weight_source_memory_bytes(const struct weight_source *source) {
    struct scratch_count count = {source};
    tree_map(source->model, source->selected, count_scratch, &count);
    return count.most_bytes;
}

bool weight_check_finite(const float *values, const struct tensor *weight,
                         const struct tensor *stored, struct error *error) {
    return kernels_best()->all_finite(values, shape_size(&weight->shape)) ||
           fail(error, ERROR_DIVERGED, "%s holds a NaN or an infinity", stored->name);
}

/* One float32 weight on its way from the file, where it may have another type and form. */
struct float_load {
    const struct safetensors *file;
    const struct tensor *weight, *stored;
    const struct weight_form *form;
};

static bool read_converted(float *values, const struct float_load *load, struct error *error) {
    struct arena scratch;
    if (!arena_init(&scratch, tensor_size_bytes(load->weight), load->stored->name, error))
        return false;
    float *theirs = (float *)scratch.base;
    const bool ok = safetensors_read_floats(load->file, load->stored, theirs, error);
    if (ok)
        weight_form_convert(values, theirs, load->form, &load->weight->shape);
    arena_done(&scratch);
    return ok;
}

static bool write_floats(void *context, void *values, struct error *error) {
    const struct float_load *load = context;
    const bool read = weight_form_differs(load->form)
                          ? read_converted(values, load, error)
                          : safetensors_read_floats(load->file, load->stored, values, error);
    return read && weight_check_finite(values, load->weight, load->stored, error);
}

bool weight_source_load(const struct weight_source *source, const struct tensor *weight,
                        const struct tensor *stored, struct error *error) {
    struct engine *engine = source->engine;
    if (weight->dtype != DTYPE_F32)
        return engine_load_tensor(engine, weight, source->file, stored, error);
    struct float_load load = {source->file, weight, stored, form_of(source, weight)};
    return engine->type->set_tensor(engine, weight, &(struct tensor_writer){write_floats, &load},
                                    error);
}

/* Picks the model that `auto` stands for on images, text, interactions and arrays. The effort
 * changes only the length of the run, so a model directory can be evaluated or resumed at any
 * effort. Any thread. */
#include "spec/presets/auto_choice.h"

#include "base/json.h"
#include "data/source.h"
#include "spec/data_spec.h"
#include "spec/image_defaults.h"
#include "spec/patch.h"
#include "spec/pretrained_defaults.h"
#include "spec/table_defaults.h"

enum {
    SEQUENCE_EVALUATIONS = 10, /* in a run on text or interactions, where each is costly */
    TEXT_BATCH_SIZE = 16,
    TEXT_EPOCHS = 20,
    TEXT_STEPS_MAX = 2000,
    TEXT_EVAL_BATCHES_MAX = 200,
    ARRAY_BATCH_SIZE = 64,
    IMAGE_SIDE_MIN = 8,
    IMAGE_CHANNELS_MAX = 4,
};

/* What the usual length of a run is multiplied by. */
static const double effort_scales[] = {
    [EFFORT_QUICK] = 0.25, [EFFORT_NORMAL] = 1, [EFFORT_THOROUGH] = 3};

struct auto_kind {
    const struct preset *preset; /* NULL for a pretrained model, and for layers */
    const char *warning;
    /* Writes the defaults for training at the normal effort, with a length in epochs. */
    void (*fill_training)(json_t *spec, enum mode mode, const struct data_facts *facts);
    /* Unless it is 0, the length is in steps instead, and at most this at the normal effort. */
    double steps_max;
};

/* Training */

static bool predicts_a_class(const json_t *spec, const struct field *labels) {
    const json_t *loss = spec_given(spec, "loss");
    return labels->ids && (!loss || spec_is_a(loss, "softmax_cross_entropy"));
}

/* On a large text, scoring all of a held-out tenth would take longer than the training. */
static void fill_for_text(json_t *spec, enum mode mode, const struct data_facts *facts) {
    spec_fill(spec_given(spec, "data"), "batch_size", json_size(TEXT_BATCH_SIZE));
    defaults_fill_length(spec, mode, TEXT_EPOCHS, SEQUENCE_EVALUATIONS);
    if (facts->examples > (size_t)TEXT_STEPS_MAX * TEXT_BATCH_SIZE)
        spec_fill(spec_given(spec, "trainer"), "eval_batches", json_size(TEXT_EVAL_BATCHES_MAX));
}

static void fill_for_interactions(json_t *spec, enum mode mode, const struct data_facts *facts) {
    defaults_fill_length(spec, mode, defaults_choose_epochs(facts, 4, 60), SEQUENCE_EVALUATIONS);
}

static void fill_for_arrays(json_t *spec, enum mode mode, const struct data_facts *facts) {
    spec_fill(spec_given(spec, "data"), "batch_size", json_size(ARRAY_BATCH_SIZE));
    defaults_fill_optimizer(spec, &resnet_preset, facts);
    defaults_fill_length(spec, mode, defaults_choose_epochs(facts, 10, 100), USUAL_EVALUATIONS);
}

/* The defaults for a folder of images shift and flip them, which only a class is sure to bear. */
static void fill_for_image_arrays(json_t *spec, enum mode mode, const struct data_facts *facts) {
    if (predicts_a_class(spec, &facts->fields[FIELD_LABELS]))
        image_fill_defaults(spec, mode, facts);
    else
        fill_for_arrays(spec, mode, facts);
}

static void scale_length(json_t *spec, const struct auto_choice *choice, size_t examples) {
    json_t *trainer = spec_given(spec, "trainer");
    const double epochs = json_number_value(spec_given(trainer, "train_epochs")),
                 scale = effort_scales[choice->effort], steps_max = choice->kind->steps_max;
    if (steps_max == 0) {
        json_object_set_new(trainer, "train_epochs", json_real(ceil(scale * epochs)));
        return;
    }
    const double batch_size =
        fmax(json_number_value(spec_given(spec_given(spec, "data"), "batch_size")), 1);
    const double steps = fmin(epochs * (double)examples / batch_size, steps_max);
    json_object_del(trainer, "train_epochs");
    json_object_set_new(trainer, "train_steps", json_size((size_t)ceil(scale * steps)));
}

static bool has_epochs(const json_t *spec) {
    return spec_given(spec_given(spec, "trainer"), "train_epochs") != NULL;
}

/* The kinds of data */

#define PICKED "model: \"auto\" picked "

static const struct auto_kind images = {
    &resnet_preset, PICKED "the preset \"resnet\" for these images", image_fill_defaults};
static const struct auto_kind text = {&gpt_preset, PICKED "the preset \"gpt\" for this text",
                                      fill_for_text, TEXT_STEPS_MAX};
static const struct auto_kind masked_text = {
    &bert_preset, PICKED "the preset \"bert\" for this masked text", fill_for_text, TEXT_STEPS_MAX};
static const struct auto_kind interactions = {
    &sasrec_preset, PICKED "the preset \"sasrec\" for these interactions", fill_for_interactions};
static const struct auto_kind image_arrays = {
    &resnet_preset, PICKED "the preset \"resnet\", as these arrays have the shape of images",
    fill_for_image_arrays};
static const struct auto_kind other_arrays = {
    NULL, PICKED "a small MLP, as these arrays do not have the shape of images", fill_for_arrays};
static const struct auto_kind pretrained = {
    NULL, PICKED "the model that model.pretrained names, and fine-tunes it",
    pretrained_fill_defaults};

/* Arrays count as images until their shape is known. */
static const struct {
    const char *format;
    const struct auto_kind *kind;
} formats[] = {
    {"images", &images},          {"text", &text},        {"interactions", &interactions},
    {"idx", &image_arrays},       {"npy", &image_arrays}, {"npz", &image_arrays},
    {"synthetic", &image_arrays}, {"chat", &text},
};

/* Reading a source writes its format into it. */
static const struct auto_kind *kind_of_source(json_t *object, bool has_target,
                                              const struct extension *extensions) {
    struct error unreadable;
    source_infer_format(object, NULL, has_target);
    struct source *source = source_new(object, "data", extensions, &unreadable);
    const struct auto_kind *kind = NULL;
    for (size_t i = 0; source && i < COUNT_OF(formats); i++)
        if (spec_is_a(spec_given(object, "format"), formats[i].format))
            kind = formats[i].kind;
    source_free(source);
    const bool is_masked = spec_is_a(spec_given(object, "objective"), "masked");
    return kind == &text && is_masked ? &masked_text : kind;
}

static const struct auto_kind *kind_of_data(const json_t *spec,
                                            const struct extension *extensions) {
    json_t *first = patch_complete(spec, NULL, 0);
    const json_t *data = spec_given(first, "data");
    json_t *source = data_spec_first_source(data);
    const struct auto_kind *kind =
        json_is_object(source)
            ? kind_of_source(source, spec_given(data, "target") != NULL, extensions)
            : NULL;
    /* A table has a target, so these are conversations. */
    if (!kind && !spec_given(data, "target") &&
        spec_given(spec_given(first, "model"), "pretrained"))
        kind = &pretrained;
    json_decref(first);
    return kind;
}

/* Before the data is opened */

/* Beside `pretrained`, the other keys are that model's to check. */
static bool read_effort(enum effort *effort, const json_t *model, struct error *error) {
    json_t *copy = json_deep_copy(model);
    const bool ok =
        keys_read_one(copy, "model", auto_preset.keys, effort, error) &&
        (spec_given(copy, "pretrained") || preset_expand(copy, "model", NULL, 0, error));
    json_decref(copy);
    return ok;
}

bool auto_choice_begin(struct auto_choice *choice, json_t *spec, const struct extension *extensions,
                       struct error *error) {
    *choice = (struct auto_choice){0};
    json_t *model = spec_given(spec, "model"), *data = spec_given(spec, "data");
    const struct auto_kind *kind =
        preset_of(model) == &auto_preset ? kind_of_data(spec, extensions) : NULL;
    if (!kind)
        return true;
    if (!read_effort(&choice->effort, model, error))
        return false;
    /* The other formats hold out some examples by themselves. */
    if (kind == &image_arrays && spec_given(data, "train") && !spec_given(data, "evals"))
        spec_fill(data, "eval", json_object());
    choice->kind = spec_given(model, "pretrained") ? &pretrained : kind;
    json_object_del(model, "effort");
    json_object_del(model, "preset");
    if (choice->kind->preset)
        json_object_set_new(model, "preset", json_string(choice->kind->preset->name));
    return true;
}

/* Once the data is known */

static bool is_image(const struct shape *shape) {
    return (shape->rank == 2 || (shape->rank == 3 && shape->dims[2] <= IMAGE_CHANNELS_MAX)) &&
           size_min(shape->dims[0], shape->dims[1]) >= IMAGE_SIDE_MIN;
}

/* Several labels for an example may be a distribution, a set of classes or measurements. */
static bool fill_array_loss(json_t *spec, const struct field *labels, struct error *error) {
    if (spec_given(spec, "loss") || labels->ids)
        return true;
    if (labels->shape.rank > 0) {
        error_set_key(error, "", "loss",
                      "is required, as \"auto\" cannot tell what labels of shape %s mean",
                      shape_text(&labels->shape).text);
        return fail_hint(error, "give \"softmax_cross_entropy\" for one-hot classes, "
                                "\"sigmoid_cross_entropy\" for sets of classes, or \"mse\"");
    }
    spec_fill(spec, "loss", json_string("mse"));
    spec_fill(spec, "metrics", json_pack("[sss]", "rmse", "mae", "r2"));
    return true;
}

/* The norm is there because nothing has brought an array's values to a common scale. */
static void use_mlp(json_t *spec, const struct field *labels) {
    const struct draft draft = {.layers = json_array()};
    draft_add(&draft, "flat", "flatten", "{}");
    draft_add(&draft, "norm", "batch_norm", "{s:f}", "momentum", 0.9);
    draft_add_stack(&draft, "hidden", NULL, &(struct shape){.rank = 2, .dims = {256, 128}}, "relu",
                    0.1);
    draft_add(&draft, "head", "dense", "{s:o}", "units",
              json_size(predicts_a_class(spec, labels) ? labels->ids : shape_size(&labels->shape)));
    json_t *model = spec_given(spec, "model");
    json_object_del(model, "preset");
    json_object_set_new(model, "layers", draft.layers);
}

static bool settle_arrays(struct auto_choice *choice, json_t *spec, const struct field *fields,
                          struct error *error) {
    if (!fill_array_loss(spec, &fields[FIELD_LABELS], error))
        return false;
    if (!is_image(&fields[FIELD_INPUTS].shape)) {
        choice->kind = &other_arrays;
        use_mlp(spec, &fields[FIELD_LABELS]);
    }
    return true;
}

bool auto_choice_finish(struct auto_choice *choice, json_t *spec, enum mode mode,
                        const struct data_facts *facts, struct error *error) {
    if (choice->kind == &image_arrays && !settle_arrays(choice, spec, facts->fields, error))
        return false;
    if (!choice->kind || !mode_trains(mode))
        return true;
    const bool had_epochs = has_epochs(spec);
    choice->kind->fill_training(spec, mode, facts);
    if (!had_epochs && has_epochs(spec))
        scale_length(spec, choice, facts->examples);
    return true;
}

const char *auto_choice_warning(const struct auto_choice *choice, enum mode mode) {
    return choice->kind && mode_trains(mode) ? choice->kind->warning : NULL;
}

/* The defaults for a folder of images. Like those for tables, they leave alone whatever they do not
 * understand. The images' size is the format's to choose, and the preset adapts to it. */
#include "spec/image_defaults.h"

#include "base/json.h"
#include "base/memory.h"
#include "spec/patch.h"
#include "spec/table_defaults.h"

enum {
    MANY_IMAGES = 10000,
    SHIFT_PARTS = 8, /* an image is shifted by up to one such part of its shorter side */
};

/* Whether the spec trains the preset `resnet`, or names no model and so gets that. */
static bool trains_resnet(const json_t *spec, enum mode mode) {
    json_t *first = patch_complete(spec, NULL, 0);
    const json_t *model = spec_given(first, "model");
    const bool is_resnet = !model || preset_of(model) == &resnet_preset;
    json_decref(first);
    return is_resnet && mode_trains(mode);
}

/* Grey images are often digits or letters, whose mirror image is something else. A number may be an
 * angle or a position, which neither change would keep. */
static json_t *choose_augmentation(const struct field *fields) {
    const size_t *image = fields[FIELD_INPUTS].shape.dims;
    if (fields[FIELD_LABELS].spread > 0)
        return json_object();
    return json_pack("{s:b, s:o}", "flip", image[2] == 3, "pad",
                     json_size(size_min(image[0], image[1]) / SHIFT_PARTS));
}

static void fill_training(json_t *spec, const struct data_facts *facts) {
    json_t *data = spec_fill(spec, "data", json_object());
    spec_fill(data, "batch_size", json_size(facts->examples < MANY_IMAGES ? 32 : 64));
    spec_fill(data, "augment", choose_augmentation(facts->fields));
    defaults_fill_optimizer(spec, &resnet_preset, facts);
    /* The length is that of a mode that never stops early. A ResNet's validation loss swings until
     * the rate has fallen, and stopping there would cost it its best epochs. */
    defaults_fill_length(spec, MODE_TRAIN, defaults_choose_epochs(facts, 10, 100),
                         USUAL_EVALUATIONS);
}

void image_fill_defaults(json_t *spec, enum mode mode, const struct data_facts *facts) {
    defaults_fill_loss(spec, facts);
    if (!trains_resnet(spec, mode))
        return;
    if (!spec_given(json_array_get(spec_given(spec, "stages"), 0), "model"))
        spec_fill(spec, "model", json_pack("{s:s}", "preset", resnet_preset.name));
    fill_training(spec, facts);
}

const char *image_defaults_warning(const json_t *spec, enum mode mode,
                                   const struct data_facts *facts) {
    if (!facts->has_images || !trains_resnet(spec, mode) ||
        spec_given(spec_given(spec, "trainer"), "init_from"))
        return NULL;
    return "model: this ResNet learns from scratch. On photos, a pretrained model is usually far "
           "more accurate: run `trainctl pull facebook/dinov2-small`, and set model.pretrained to "
           "\"upload:dinov2-small.zip\"";
}

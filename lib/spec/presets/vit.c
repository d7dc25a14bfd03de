/* The preset `vit`: a vision transformer that averages its patches, with no class token. */
#include "base/json.h"
#include "spec/preset.h"

struct vit_settings {
    size_t patch, width, depth, heads, mlp_width;
    double dropout;
};

static const struct key keys[] = {
    {"patch", KEY_SIZE, offsetof(struct vit_settings, patch), "the side of a patch",
     .fallback = "4", .min = 1, .max = 256},
    {"width", KEY_SIZE, offsetof(struct vit_settings, width), "the values for each patch",
     .fallback = "64", .min = 1, .max = 1 << 16},
    {"depth", KEY_SIZE, offsetof(struct vit_settings, depth), "the number of blocks",
     .fallback = "4", .min = 1, .max = 256},
    {"heads", KEY_SIZE, offsetof(struct vit_settings, heads), "how many heads share the width",
     .fallback = "4", .min = 1, .max = 1 << 16},
    {"mlp_width", KEY_SIZE, offsetof(struct vit_settings, mlp_width),
     "each MLP's hidden units; four times the width by default", .min = 1, .max = 1 << 24},
    {"dropout", KEY_NUMBER, offsetof(struct vit_settings, dropout), "the rate in each block",
     .fallback = "0", .max = 0.95},
    {0},
};

/* The layers would find these faults too, but their errors would name keys that the user's spec
 * does not have. */
static bool check(const struct draft *draft, const struct vit_settings *settings,
                  struct error *error) {
    const struct shape *image = &draft->facts->fields[FIELD_INPUTS].shape;
    if (image->rank != 2 && image->rank != 3)
        return fail_key(error, draft->path, "preset", "is for images, and the inputs have shape %s",
                        shape_text(image).text);
    if (image->dims[0] % settings->patch != 0 || image->dims[1] % settings->patch != 0)
        return fail_key(error, draft->path, "patch",
                        "must divide the height and the width of the images, which are %zu by %zu",
                        image->dims[0], image->dims[1]);
    if (settings->width % settings->heads != 0)
        return fail_key(error, draft->path, "heads", "must divide the width, which is %zu",
                        settings->width);
    return true;
}

static bool expand(const struct draft *draft, const void *given, struct error *error) {
    const struct vit_settings *settings = given;
    if (!check(draft, settings, error))
        return false;
    size_t mlp_width = settings->mlp_width ? settings->mlp_width : 4 * settings->width;
    draft_add(draft, "patches", "patch_embedding", "{s:o, s:o}", "patch",
              json_size(settings->patch), "width", json_size(settings->width));
    draft_add(draft, "positions", "position_embedding", "{}");
    draft_add(draft, "blocks", "repeat", "{s:o, s:[{s:s, s:s, s:o, s:o, s:f}]}", "count",
              json_size(settings->depth), "layers", "name", "block", "type", "transformer_block",
              "heads", json_size(settings->heads), "mlp_width", json_size(mlp_width), "dropout",
              settings->dropout);
    draft_add(draft, "norm", "layer_norm", "{}");
    draft_add(draft, "mean", "sequence_mean", "{}");
    draft_add(draft, "head", "dense", "{s:o}", "units", json_size(draft->outputs));
    return true;
}

const struct preset vit_preset = {
    .name = "vit",
    .keys = keys,
    .settings_size = sizeof(struct vit_settings),
    .expand = expand,
    .epoch_scale = 1,
};

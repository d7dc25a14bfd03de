/* The preset `resnet`: a small residual network for images, to be trained from scratch. */
#include "pretrained/architectures/resnet.h"

#include "base/json.h"
#include "base/memory.h"
#include "spec/preset.h"

enum {
    /* The stem halves an image until it has no more positions than this. The stages then cost about
     * the same whatever its size. */
    STAGE_POSITIONS_MAX = 32 * 32,
};

struct resnet_settings {
    struct shape widths;
    size_t depth;
    double dropout;
};

static const struct key keys[] = {
    {"widths", KEY_SHAPE, offsetof(struct resnet_settings, widths), "the channels of each stage",
     .fallback = "[32, 64, 128]", .min = 1, .max = 4096},
    {"depth", KEY_SIZE, offsetof(struct resnet_settings, depth), "the blocks in each stage",
     .fallback = "1", .min = 1, .max = 40},
    {"dropout", KEY_NUMBER, offsetof(struct resnet_settings, dropout), "the rate before the head",
     .fallback = "0", .max = 0.95},
    {0},
};

/* One convolution, or one for each halving. Returns the name of the last layer. */
static struct key_path add_stem(const struct draft *draft, size_t filters) {
    const struct shape *image = &draft->facts->fields[FIELD_INPUTS].shape;
    size_t height = image->dims[0], width = image->dims[1], index = 0;
    const size_t stride = height * width > STAGE_POSITIONS_MAX ? 2 : 1;
    struct key_path norm;
    do {
        draft_add(draft, key_path("stem%zu_conv", index).text, "conv2d",
                  "{s:o, s:i, s:o, s:s, s:b}", "filters", json_size(filters), "kernel", 3, "stride",
                  json_size(stride), "padding", "half", "use_bias", false);
        norm = key_path("stem%zu_norm", index++);
        draft_add(draft, norm.text, "batch_norm", "{s:f, s:s}", "momentum", 0.9, "activation",
                  "relu");
        height = size_div_up(height, stride);
        width = size_div_up(width, stride);
    } while (height * width > STAGE_POSITIONS_MAX);
    return norm;
}

static bool expand(const struct draft *draft, const void *given, struct error *error) {
    const struct resnet_settings *settings = given;
    const struct shape *image = &draft->facts->fields[FIELD_INPUTS].shape;
    if (image->rank != 2 && image->rank != 3)
        return fail_key(error, draft->path, "preset", "is for images, and the inputs have shape %s",
                        shape_text(image).text);
    if (settings->widths.rank == 0)
        return fail_key(error, draft->path, "widths", "expected the width of at least one stage");

    struct resnet_design design = {settings->widths.dims[0], settings->widths.rank};
    for (size_t i = 0; i < design.stages; i++) {
        design.depths[i] = settings->depth;
        design.widths[i] = settings->widths.dims[i];
    }
    resnet_add_stages(draft->layers, &design, add_stem(draft, design.stem_width).text);
    draft_add(draft, "pooled", "global_avg_pool", "{}");
    if (settings->dropout > 0)
        draft_add(draft, "dropout", "dropout", "{s:f}", "rate", settings->dropout);
    draft_add(draft, "head", "dense", "{s:o}", "units", json_size(draft->outputs));
    return true;
}

const struct preset resnet_preset = {
    .name = "resnet",
    .keys = keys,
    .settings_size = sizeof(struct resnet_settings),
    .expand = expand,
    .epoch_scale = 1,
};

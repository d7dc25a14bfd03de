/* ResNet, as transformers and as timm name it. The network is the same. */
#include "pretrained/architectures/resnet.h"

#include <string.h>

#include "base/json.h"

enum {
    BOTTLENECK_SHRINK = 4,
    STAGE_BLOCKS_MAX = 40,
    STEM = RESNET_STAGES_MAX, /* in place of a stage's number */
    SHORTCUT = 3,             /* in place of a convolution's number in its block */
};

struct conv_place {
    size_t stage, block, index;
};

struct module_pair {
    struct key_path conv, norm;
};

typedef struct module_pair module_namer(struct conv_place place);

struct conv_unit {
    struct conv_place place;
    const char *input;
    size_t filters, kernel, stride;
    bool activates;
};

/* A convolution and its norm. Returns the name of the latter. `namer` may be NULL. */
static struct key_path add_unit(struct blueprint *blueprint, const char *stem,
                                struct conv_unit unit, module_namer *namer) {
    const struct key_path conv = key_path("%s_conv", stem), norm = key_path("%s_norm", stem);
    blueprint_add(blueprint, conv.text, "conv2d", "{s:s*, s:o, s:o, s:o, s:s, s:b}", "inputs",
                  unit.input, "filters", json_size(unit.filters), "kernel", json_size(unit.kernel),
                  "stride", json_size(unit.stride), "padding", "half", "use_bias", false);
    blueprint_add(blueprint, norm.text, "batch_norm", "{s:f, s:b, s:s*}", "momentum", 0.9,
                  "unbiased", true, "activation", unit.activates ? "relu" : NULL);
    if (namer) {
        const struct module_pair theirs = namer(unit.place);
        blueprint_link_kernel(blueprint, conv.text, theirs.conv.text, false);
        blueprint_link_batch_norm(blueprint, norm.text, theirs.norm.text);
    }
    return norm;
}

/* Returns the name of its last layer. */
static struct key_path add_block(struct blueprint *blueprint, const struct resnet_design *design,
                                 struct conv_place place, const char *input, module_namer *namer) {
    const struct key_path name = key_path("stage%zu_%zu", place.stage, place.block);
    const size_t width = design->widths[place.stage], convs = design->bottleneck ? 3 : 2;
    const size_t before = place.block   ? width
                          : place.stage ? design->widths[place.stage - 1]
                                        : design->stem_width;
    const size_t stride =
        place.block == 0 && (place.stage > 0 || design->strides_first_stage) ? 2 : 1;
    const size_t strided = design->bottleneck && !design->strides_first_conv;
    struct key_path branch, shortcut = key_path("%s", input);
    for (; place.index < convs; place.index++) {
        const bool last = place.index + 1 == convs;
        const struct conv_unit unit = {
            .place = place,
            .filters = design->bottleneck && !last ? width / BOTTLENECK_SHRINK : width,
            .kernel = design->bottleneck && place.index != 1 ? 1 : 3,
            .stride = place.index == strided ? stride : 1,
            .activates = !last,
        };
        branch = add_unit(blueprint, key_path("%s_%zu", name.text, place.index).text, unit, namer);
    }
    place.index = SHORTCUT;
    if (stride != 1 || before != width)
        shortcut = add_unit(blueprint, key_path("%s_shortcut", name.text).text,
                            (struct conv_unit){place, input, width, 1, stride}, namer);
    blueprint_add(blueprint, name.text, "add", "{s:[ss], s:s}", "inputs", branch.text,
                  shortcut.text, "activation", "relu");
    return name;
}

static void add_stages(struct blueprint *blueprint, const struct resnet_design *design,
                       const char *stem, module_namer *namer) {
    struct key_path last = key_path("%s", stem);
    for (size_t stage = 0; stage < design->stages; stage++)
        for (size_t block = 0; block < design->depths[stage]; block++)
            last =
                add_block(blueprint, design, (struct conv_place){stage, block}, last.text, namer);
}

void resnet_add_stages(json_t *layers, const struct resnet_design *design, const char *stem) {
    add_stages(&(struct blueprint){layers}, design, stem, NULL);
}

static void add_network(struct blueprint *blueprint, const struct resnet_design *design,
                        module_namer *namer) {
    add_unit(blueprint, "stem", (struct conv_unit){{STEM}, NULL, design->stem_width, 7, 2, true},
             namer);
    blueprint_add(blueprint, "stem_pool", "max_pool", "{s:i, s:i, s:s}", "size", 3, "stride", 2,
                  "padding", "half");
    add_stages(blueprint, design, "stem_pool", namer);
}

static void add_pooling(struct blueprint *blueprint, const struct model_config *config) {
    (void)config;
    blueprint_add(blueprint, "pooled", "global_avg_pool", "{}");
}

/* The sizes of a design, as lists. */
struct stage_sizes {
    struct shape depths, widths;
};

static bool take_sizes(struct model_config *config, const struct stage_sizes *sizes, size_t growth,
                       struct error *error) {
    struct resnet_design *design = &config->resnet;
    if (sizes->depths.rank != sizes->widths.rank || sizes->depths.rank == 0)
        return fail(error, ERROR_BAD_DATA, "it has %zu depths for %zu widths", sizes->depths.rank,
                    sizes->widths.rank);
    design->stages = sizes->depths.rank;
    for (size_t i = 0; i < design->stages; i++) {
        design->depths[i] = sizes->depths.dims[i];
        config->width = design->widths[i] = growth * sizes->widths.dims[i];
    }
    return true;
}

/* transformers */

#define DESIGN(member) offsetof(struct model_config, resnet.member)

static const struct key keys[] = {
    {"embedding_size", KEY_SIZE, DESIGN(stem_width), .fallback = "64", .min = 1, .max = 1 << 16},
    {"downsample_in_first_stage", KEY_BOOL, DESIGN(strides_first_stage)},
    {"downsample_in_bottleneck", KEY_BOOL, DESIGN(strides_first_conv)},
    {0},
};

static const struct key size_keys[] = {
    {"depths", KEY_SHAPE, offsetof(struct stage_sizes, depths), .fallback = "[3, 4, 6, 3]",
     .min = 1, .max = STAGE_BLOCKS_MAX},
    {"hidden_sizes", KEY_SHAPE, offsetof(struct stage_sizes, widths),
     .fallback = "[256, 512, 1024, 2048]", .min = BOTTLENECK_SHRINK, .max = 1 << 16},
    {0},
};

static const char *const block_types[] = {"basic", "bottleneck", NULL};

static bool complete(struct model_config *config, json_t *json, const struct assets *assets,
                     struct error *error) {
    static const struct key type_key = {"layer_type", KEY_CHOICE, .fallback = "\"bottleneck\"",
                                        .choices = block_types};
    (void)assets;
    struct stage_sizes sizes;
    int type;
    if (!config_read_keys(json, "", size_keys, &sizes, error) ||
        !keys_read_one(json, "", &type_key, &type, error))
        return false;
    config->resnet.bottleneck = type == 1;
    return take_sizes(config, &sizes, 1, error);
}

static struct module_pair name_module(struct conv_place place) {
    const struct key_path block =
        key_path("encoder.stages.%zu.layers.%zu", place.stage, place.block);
    const struct key_path unit = place.stage == STEM ? key_path("embedder.embedder")
                                 : place.index == SHORTCUT
                                     ? key_path("%s.shortcut", block.text)
                                     : key_path("%s.layer.%zu", block.text, place.index);
    return (struct module_pair){key_path("%s.convolution", unit.text),
                                key_path("%s.normalization", unit.text)};
}

static void add_body(struct blueprint *blueprint, const struct model_config *config) {
    add_network(blueprint, &config->resnet, name_module);
}

static void add_classifier(struct blueprint *blueprint, const struct model_config *config) {
    (void)config;
    blueprint_add_dense(blueprint, OUTPUT_LAYER, "classifier.1", blueprint->outputs, NULL);
}

const struct architecture resnet_architecture = {
    .name = "resnet",
    .stem = "ResNet",
    .prefix = "resnet.",
    .keys = keys,
    .fixed = (const struct fixed_option[]){{"hidden_act", "\"relu\""}, {0}},
    .image_processor = "ConvNext",
    .complete = complete,
    .add_body = add_body,
    .add_pooling = add_pooling,
    .add_classifier = add_classifier,
};

/* timm */

static const char *const timm_names[] = {"resnet18",  "resnet26",  "resnet34", "resnet50",
                                         "resnet101", "resnet152", NULL};

static const struct {
    bool bottleneck;
    struct shape depths;
} timm_designs[] = {
    {false, {4, {2, 2, 2, 2}}}, {true, {4, {2, 2, 2, 2}}},  {false, {4, {3, 4, 6, 3}}},
    {true, {4, {3, 4, 6, 3}}},  {true, {4, {3, 4, 23, 3}}}, {true, {4, {3, 8, 36, 3}}},
};

static const struct key timm_argument_keys[] = {
    {"layers", KEY_SHAPE, offsetof(struct stage_sizes, depths), .min = 1, .max = STAGE_BLOCKS_MAX},
    {"channels", KEY_SHAPE, offsetof(struct stage_sizes, widths), .min = 1, .max = 1 << 14},
    {"num_classes", KEY_PICKED},
    {"in_chans", KEY_PICKED},
    {"global_pool", KEY_PICKED},
    {0},
};

/* timm writes these at the top of config.json, and also among the `model_args`. */
static const struct fixed_option timm_fixed[] = {
    {"global_pool", "\"avg\""}, {"in_chans", "3"}, {0}};

static bool complete_timm(struct model_config *config, json_t *json, const struct assets *assets,
                          struct error *error) {
    static const struct key name_key = {"architecture", KEY_CHOICE, .required = true,
                                        .choices = timm_names};
    (void)assets;
    int index;
    if (!keys_read_one(json, "", &name_key, &index, error))
        return false;
    struct stage_sizes sizes = {timm_designs[index].depths, {4, {64, 128, 256, 512}}};
    json_t *arguments = json_object_get(json, "model_args");
    if (!config_check_fixed(arguments, timm_fixed, error))
        return false;
    if (arguments && !json_is_null(arguments) &&
        !keys_read(arguments, "model_args", &(struct key_set){timm_argument_keys, &sizes}, 1,
                   error))
        return false;
    config->resnet.stem_width = 64;
    config->resnet.bottleneck = timm_designs[index].bottleneck;
    return take_sizes(config, &sizes, config->resnet.bottleneck ? BOTTLENECK_SHRINK : 1, error);
}

static struct module_pair name_timm_module(struct conv_place place) {
    if (place.stage == STEM)
        return (struct module_pair){key_path("conv1"), key_path("bn1")};
    const struct key_path block = key_path("layer%zu.%zu", place.stage + 1, place.block);
    if (place.index == SHORTCUT)
        return (struct module_pair){key_path("%s.downsample.0", block.text),
                                    key_path("%s.downsample.1", block.text)};
    return (struct module_pair){key_path("%s.conv%zu", block.text, place.index + 1),
                                key_path("%s.bn%zu", block.text, place.index + 1)};
}

static void add_timm_body(struct blueprint *blueprint, const struct model_config *config) {
    add_network(blueprint, &config->resnet, name_timm_module);
}

static void add_timm_classifier(struct blueprint *blueprint, const struct model_config *config) {
    (void)config;
    blueprint_add_dense(blueprint, OUTPUT_LAYER, "fc", blueprint->outputs, NULL);
}

const struct architecture timm_architecture = {
    .name = "timm",
    .prefix = "",
    .fixed = timm_fixed,
    .image_processor = "timm",
    .complete = complete_timm,
    .add_body = add_timm_body,
    .add_pooling = add_pooling,
    .add_classifier = add_timm_classifier,
};

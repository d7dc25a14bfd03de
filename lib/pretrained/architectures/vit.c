/* ViT, and DINOv2, which adds LayerScale and resamples its positions to the image. */
#include <math.h>

#include "base/json.h"
#include "pretrained/architectures/transformer.h"

#define IMAGE_SIZE_KEY                                                                             \
    { "image_size", KEY_PAIR, CONFIG(image_size), .fallback = "224", .min = 1, .max = 1 << 14 }

static void add_patches(struct blueprint *blueprint, const struct model_config *config) {
    blueprint_add(blueprint, "patches", "patch_embedding", "{s:o, s:o}", "patch",
                  json_size(config->patch), "width", json_size(config->width));
    blueprint_link_kernel(blueprint, "patches", "embeddings.patch_embeddings.projection", true);
    blueprint_add(blueprint, "class_token", "class_token", "{}");
    blueprint_link(blueprint, "class_token/token", "embeddings.cls_token", LAYOUT_SAME)->rank = 3;
}

/* What follows the layer "positions". */
static void add_encoder(struct blueprint *blueprint, const struct model_config *config,
                        const struct block_names *names) {
    blueprint_link(blueprint, "positions/embedding", "embeddings.position_embeddings", LAYOUT_SAME)
        ->rank = 3;
    blueprint_add_dropout(blueprint, "embedding_dropout", config->dropout);
    transformer_add_blocks(blueprint, config, names);
    blueprint_add_norm(blueprint, "norm", "layernorm", config->epsilon);
}

static void add_classifier(struct blueprint *blueprint, const struct model_config *config) {
    (void)config;
    blueprint_add_dense(blueprint, OUTPUT_LAYER, "classifier", blueprint->outputs, NULL);
}

/* ViT has all of these, and DINOv2 all but the first. */
static const struct module_rename renames[] = {
    {"encoder.layer.", "layers."},
    {"attention.query", "q_proj"},
    {"attention.key", "k_proj"},
    {"attention.value", "v_proj"},
    {"attention.output.dense", "attention.o_proj"},
    {"intermediate.dense", "mlp.fc1"},
    {"output.dense", "mlp.fc2"},
    {0},
};

/* ViT */

static const struct key vit_keys[] = {
    TRANSFORMER_KEYS("1e-12", "0.0"),
    SIZE_KEY("patch_size", patch, "16", 1024),
    IMAGE_SIZE_KEY,
    {0},
};

static bool complete_vit(struct model_config *config, json_t *json, const struct assets *assets,
                         struct error *error) {
    (void)json, (void)assets;
    if (config->patch > size_min(config->image_size[0], config->image_size[1]))
        return fail_key(error, "", "patch_size", "is larger than the image_size");
    return transformer_check_heads(config, error);
}

static void add_vit_body(struct blueprint *blueprint, const struct model_config *config) {
    static const struct block_names names = {
        .stem = "encoder.layer",
        .projections = {"attention.attention.query", "attention.attention.key",
                        "attention.attention.value"},
        .out = "attention.output.dense",
        .attention_norm = "layernorm_before",
        .mlp_in = "intermediate.dense",
        .mlp_out = "output.dense",
        .mlp_norm = "layernorm_after",
    };
    add_patches(blueprint, config);
    blueprint_add(blueprint, "positions", "position_embedding", "{}");
    add_encoder(blueprint, config, &names);
}

const struct architecture vit_architecture = {
    .name = "vit",
    .stem = "ViT",
    .prefix = "vit.",
    .keys = vit_keys,
    .fixed = (const struct fixed_option[]){{"qkv_bias", "true"}, {0}},
    .image_processor = "ViT",
    .renames = renames,
    .complete = complete_vit,
    .add_body = add_vit_body,
    .add_pooling = transformer_add_first,
    .add_classifier = add_classifier,
};

/* DINOv2 */

static const struct key dinov2_keys[] = {
    TRANSFORMER_KEYS("1e-6", "0.0"),
    SIZE_KEY("patch_size", patch, "14", 1024),
    IMAGE_SIZE_KEY,
    {0},
};

static bool complete_dinov2(struct model_config *config, json_t *json, const struct assets *assets,
                            struct error *error) {
    static const struct key ratio_key = {"mlp_ratio", KEY_NUMBER, .fallback = "4", .min = 0.25,
                                         .max = 64};
    double ratio;
    if (!keys_read_one(json, "", &ratio_key, &ratio, error))
        return false;
    config->mlp_width = (size_t)fmax((double)config->width * ratio, 1);
    return complete_vit(config, json, assets, error);
}

static void add_dinov2_body(struct blueprint *blueprint, const struct model_config *config) {
    static const struct block_names names = {
        .stem = "encoder.layer",
        .projections = {"attention.attention.query", "attention.attention.key",
                        "attention.attention.value"},
        .out = "attention.output.dense",
        .attention_norm = "norm1",
        .attention_scale = "layer_scale1.lambda1",
        .mlp_in = "mlp.fc1",
        .mlp_out = "mlp.fc2",
        .mlp_norm = "norm2",
        .mlp_scale = "layer_scale2.lambda1",
    };
    add_patches(blueprint, config);
    blueprint_add(blueprint, "positions", "grid_embedding", "{s:[oo]}", "grid",
                  json_size(config->image_size[0] / config->patch),
                  json_size(config->image_size[1] / config->patch));
    add_encoder(blueprint, config, &names);
}

static void add_dinov2_pooling(struct blueprint *blueprint, const struct model_config *config) {
    transformer_add_first(blueprint, config);
    blueprint_add(blueprint, "mean", "sequence_mean", "{s:s, s:i}", "inputs", "norm", "skip", 1);
    blueprint_add(blueprint, "pooled", "concat", "{s:[ss]}", "inputs", "first", "mean");
}

const struct architecture dinov2_architecture = {
    .name = "dinov2",
    .stem = "Dinov2",
    .prefix = "dinov2.",
    .keys = dinov2_keys,
    .fixed = (const struct fixed_option[]){{"qkv_bias", "true"}, {"use_swiglu_ffn", "false"}, {0}},
    .spares = (const char *const[]){"embeddings.mask_token", NULL},
    .image_processor = "Bit",
    .renames = renames + 1,
    .complete = complete_dinov2,
    .add_body = add_dinov2_body,
    .add_pooling = add_dinov2_pooling,
    .add_classifier = add_classifier,
};

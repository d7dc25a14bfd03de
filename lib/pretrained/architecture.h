/* What an architecture implements. A new one is a file in architectures/, and a row of the table in
 * architecture.c. */
#pragma once

#include "data/assets.h"
#include "pretrained/blueprint.h"

#define CONFIG_FILE "config.json"
#define LM_HEAD_TENSOR "lm_head.weight"

enum {
    RESNET_STAGES_MAX = 8,
    DEPTH_MAX_BLOCKS = 96,
};

/* What config.json says. An architecture fills the members that it has a use for. */
struct model_config {
    size_t width; /* of what the body gives for a position */

    /* Transformers. */
    size_t depth, heads, mlp_width;
    int activation; /* an index in hidden_activations */
    double epsilon, dropout, head_dropout;
    size_t kv_heads, head_width; /* 0 where they follow from the others */
    bool lacks_bias, lacks_qkv_bias, has_rms_norm, has_qk_norm;
    struct rope_config {
        double theta;
        double factor, low_turns, high_turns; /* Llama 3's, with its `original_length` */
        size_t original_length;
    } rope;

    /* Models of text. */
    size_t vocabulary, positions, token_types;
    size_t first_position; /* the row of the positions' table that a text starts at */
    bool is_tied;          /* its head for tokens shares the table of tokens */
    bool has_pooler;
    double embedding_dropout; /* of a decoder */

    /* Models of images. */
    size_t image_size[2], patch;
    struct resnet_design {
        size_t stem_width, stages;
        size_t depths[RESNET_STAGES_MAX], widths[RESNET_STAGES_MAX];
        bool bottleneck;
        bool strides_first_stage;
        bool strides_first_conv; /* of a bottleneck, and not its middle one */
    } resnet;
};

/* An option of config.json that traind knows with one value only. Left out, it has that. */
struct fixed_option {
    const char *name, *value; /* the latter as JSON text */
};

/* A part of a module's name that transformers 5 has otherwise in memory than in its files. */
struct module_rename {
    const char *stored, *in_memory;
};

struct architecture {
    const char *name;   /* the config's `model_type` */
    const char *stem;   /* of transformers' classes, as "Bert" in BertModel; NULL for timm */
    const char *prefix; /* of the body's tensors, in a model with a head */
    const struct key *keys;
    const struct fixed_option *fixed; /* ends with one that has no name */
    /* Tensors of the body that a blueprint may lack, but that an export should have. Ends with
     * NULL, and may be NULL. */
    const char *const *spares;
    /* The image processor of a folder that names none. NULL for a model of text. */
    const char *image_processor;
    /* Of a decoder: its class in transformers. NULL for any other model. */
    const char *causal_class;
    /* For PEFT. The renames apply in order, end with an empty one, and may be NULL. */
    const struct module_rename *renames;
    const char *masked_decoder; /* the module that gives a masked head's logits */

    /* Works out what the keys do not give, and checks it. `json` is a copy of config.json. */
    bool (*complete)(struct model_config *config, json_t *json, const struct assets *assets,
                     struct error *error);

    /* These add to a blueprint, in this order. */
    void (*add_body)(struct blueprint *blueprint, const struct model_config *config);
    /* Makes one vector of the body's output. */
    void (*add_pooling)(struct blueprint *blueprint, const struct model_config *config);
    /* Ends in OUTPUT_LAYER. */
    void (*add_classifier)(struct blueprint *blueprint, const struct model_config *config);
    /* In place of those two, which a decoder lacks: the head for masked tokens, or a decoder's for
     * the next. NULL for a model of images. */
    void (*add_token_head)(struct blueprint *blueprint, const struct model_config *config);
};

extern const struct architecture bert_architecture, distilbert_architecture, roberta_architecture,
    xlm_roberta_architecture, gpt2_architecture, llama_architecture, qwen2_architecture,
    qwen3_architecture, vit_architecture, dinov2_architecture, resnet_architecture,
    timm_architecture;

/* The one that a config.json is of. Another is refused with the list of those known. */
const struct architecture *architecture_of(const json_t *json, struct error *error);

bool architecture_read_config(struct model_config *config, const struct architecture *architecture,
                              const json_t *json, const struct assets *assets, struct error *error);

/* Reads the keys of a table from a model's own JSON, where any others are none of our business. */
bool config_read_keys(json_t *object, const char *path, const struct key *keys, void *settings,
                      struct error *error);
bool config_check_fixed(const json_t *object, const struct fixed_option *fixed,
                        struct error *error);

/* The name that transformers 5 has in memory for a module or a tensor of its files. */
struct key_path architecture_name_in_memory(const struct architecture *architecture,
                                            const char *stored);

/* The name under which a spare tensor is among the assets. */
struct key_path spare_name(const char *tensor);

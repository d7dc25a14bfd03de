/* The blocks of any transformer, and the two ends of an encoder of text. */
#include "pretrained/architectures/transformer.h"

#include "base/json.h"

const char *const hidden_activations[] = {
    "gelu", "gelu_python", "gelu_new", "gelu_pytorch_tanh", "gelu_fast", "relu",
    "silu", "swish",       NULL};

const char *transformer_activation(const struct model_config *config) {
    static const char *const ours[] = {"gelu_erf", "gelu_erf", "gelu", "gelu",
                                       "gelu",     "relu",     "silu", "silu"};
    return ours[config->activation];
}

bool transformer_check_heads(const struct model_config *config, struct error *error) {
    return config->width % config->heads == 0 ||
           fail(error, ERROR_BAD_DATA, "%zu heads cannot share a width of %zu evenly",
                config->heads, config->width);
}

static void link_block(struct blueprint *blueprint, const struct block_names *names, size_t index) {
    const struct key_path ours = key_path("blocks/%zu/block", index);
    const struct key_path theirs = key_path("%s.%zu", names->stem, index);
#define PAIR(our_name, their_name)                                                                 \
    key_path("%s/%s", ours.text, our_name).text, key_path("%s.%s", theirs.text, their_name).text
    for (size_t part = 0; part < COUNT_OF(names->projections); part++) {
        const size_t first = blueprint->link_count;
        blueprint_link_kernel(blueprint, PAIR("attention/qkv", names->projections[part]), true);
        for (size_t i = first; i < blueprint->link_count; i++) {
            blueprint->links[i].part = part;
            blueprint->links[i].parts = COUNT_OF(names->projections);
        }
    }
    blueprint_link_kernel(blueprint, PAIR("attention/out", names->out), true);
    blueprint_link_norm(blueprint, PAIR("attention_norm", names->attention_norm));
    blueprint_link_kernel(blueprint, PAIR("mlp_in", names->mlp_in), true);
    blueprint_link_kernel(blueprint, PAIR("mlp_out", names->mlp_out), true);
    blueprint_link_norm(blueprint, PAIR("mlp_norm", names->mlp_norm));
    if (names->attention_scale) {
        blueprint_link(blueprint, PAIR("attention_scale/scale", names->attention_scale),
                       LAYOUT_SAME);
        blueprint_link(blueprint, PAIR("mlp_scale/scale", names->mlp_scale), LAYOUT_SAME);
    }
#undef PAIR
}

void transformer_add_blocks(struct blueprint *blueprint, const struct model_config *config,
                            const struct block_names *names) {
    const bool reads_text = config->vocabulary > 0;
    json_t *block = json_pack(
        "{s:s, s:s, s:o, s:o, s:s, s:f, s:f, s:b, s:b, s:b}", "name", "block", "type",
        "transformer_block", "heads", json_size(config->heads), "mlp_width",
        json_size(config->mlp_width), "mlp_activation", transformer_activation(config), "epsilon",
        config->epsilon, "dropout", blueprint->trains_body ? config->dropout : 0, "mask_padding",
        reads_text, "post_norm", reads_text, "layer_scale", names->attention_scale != NULL);
    blueprint_add(blueprint, "blocks", "repeat", "{s:o, s:[o]}", "count", json_size(config->depth),
                  "layers", block);
    for (size_t i = 0; i < config->depth; i++)
        link_block(blueprint, names, i);
}

void transformer_add_embeddings(struct blueprint *blueprint, const struct model_config *config) {
    blueprint_add(blueprint, "tokens", "embedding", "{s:o, s:o}", "width", json_size(config->width),
                  "vocabulary", json_size(config->vocabulary));
    blueprint_link_table(blueprint, "tokens", "embeddings.word_embeddings");
    if (config->token_types) {
        blueprint_add(blueprint, "types", "embedding", "{s:s, s:o, s:o}", "inputs", "token_types",
                      "width", json_size(config->width), "vocabulary",
                      json_size(config->token_types));
        blueprint_link_table(blueprint, "types", "embeddings.token_type_embeddings");
        blueprint_add(blueprint, "typed_tokens", "add", "{s:[ss]}", "inputs", "tokens", "types");
    }
    blueprint_add(blueprint, "positions", "position_embedding", "{s:o, s:o}", "length",
                  json_size(config->positions), "offset", json_size(config->first_position));
    blueprint_link_table(blueprint, "positions", "embeddings.position_embeddings");
    blueprint_add_norm(blueprint, "embedding_norm", "embeddings.LayerNorm", config->epsilon);
    blueprint_add_dropout(blueprint, "embedding_dropout", config->dropout);
}

void transformer_add_first(struct blueprint *blueprint, const struct model_config *config) {
    blueprint_add(blueprint, "first", "sequence_first", "{s:b}", "mask_padding",
                  config->vocabulary > 0);
}

void transformer_add_masked_head(struct blueprint *blueprint, const struct model_config *config,
                                 const char *dense, const char *norm, const char *bias) {
    blueprint_add_dense(blueprint, "head_transform", dense, config->width,
                        transformer_activation(config));
    blueprint_add_norm(blueprint, "head_norm", norm, config->epsilon);
    blueprint_add(blueprint, "head_tokens", "unembedding", "{s:s, s:b}", "tied", "tokens",
                  "use_bias", true);
    blueprint_link(blueprint, "head_tokens/bias", bias, LAYOUT_SAME);
}

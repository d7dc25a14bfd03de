/* The blocks of any transformer, and the two ends of a model of text. */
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

static void link_kernel(struct blueprint *blueprint, const struct block_names *names,
                        const char *layer, const char *module, bool has_bias) {
    const size_t kernel = blueprint->link_count;
    blueprint_link_kernel(blueprint, layer, module, has_bias);
    if (names->has_inputs_first)
        blueprint->links[kernel].layout = LAYOUT_INPUTS_FIRST;
}

static void link_norm(struct blueprint *blueprint, const struct model_config *config,
                      const char *layer, const char *module) {
    if (config->has_rms_norm)
        blueprint_link(blueprint, key_path("%s/scale", layer).text,
                       key_path("%s.weight", module).text, LAYOUT_SAME);
    else
        blueprint_link_norm(blueprint, layer, module);
}

/* Our name for a part of a block, and theirs. */
#define PAIR(our_name, their_name)                                                                 \
    key_path("blocks/%zu/block/%s", index, our_name).text,                                         \
        key_path("%s.%zu.%s", names->stem, index, their_name).text

static void link_attention(struct blueprint *blueprint, const struct model_config *config,
                           const struct block_names *names, size_t index) {
    static const char *const ours[] = {"query", "key", "value"};
    const size_t heads = config->heads, kv_heads = config->kv_heads ? config->kv_heads : heads;
    const struct slice shares[] = {{0, heads}, {heads, kv_heads}, {heads + kv_heads, kv_heads}};
    for (size_t i = 0; i < COUNT_OF(ours) && names->projections[i]; i++) {
        const size_t first = blueprint->link_count;
        link_kernel(blueprint, names, PAIR("attention/qkv", names->projections[i]),
                    !config->lacks_qkv_bias);
        if (names->projections[1])
            blueprint_share_links(blueprint, first, ours[i], shares[i], heads + 2 * kv_heads);
    }
    if (config->has_qk_norm) {
        blueprint_link(blueprint, PAIR("attention/heads/query_scale", names->query_scale),
                       LAYOUT_SAME);
        blueprint_link(blueprint, PAIR("attention/heads/key_scale", names->key_scale), LAYOUT_SAME);
    }
    link_kernel(blueprint, names, PAIR("attention/out", names->out), !config->lacks_bias);
    link_norm(blueprint, config, PAIR("attention_norm", names->attention_norm));
}

static void link_mlp(struct blueprint *blueprint, const struct model_config *config,
                     const struct block_names *names, size_t index) {
    static const char *const ours[] = {"mlp_gate", "mlp_up"};
    const char *const theirs[] = {names->mlp_gate, names->mlp_in};
    for (size_t i = !names->mlp_gate; i < COUNT_OF(ours); i++) {
        const size_t first = blueprint->link_count;
        link_kernel(blueprint, names, PAIR("mlp_in", theirs[i]), !config->lacks_bias);
        if (names->mlp_gate)
            blueprint_share_links(blueprint, first, ours[i], (struct slice){i, 1}, COUNT_OF(ours));
    }
    link_kernel(blueprint, names, PAIR("mlp_out", names->mlp_out), !config->lacks_bias);
    link_norm(blueprint, config, PAIR("mlp_norm", names->mlp_norm));
}

void transformer_add_stack(struct blueprint *blueprint, const struct model_config *config,
                           const struct block_names *names, json_t *options) {
    json_t *block = json_pack("{s:s, s:s, s:o, s:o, s:s, s:f, s:f}", "name", "block", "type",
                              "transformer_block", "heads", json_size(config->heads), "mlp_width",
                              json_size(config->mlp_width), "mlp_activation",
                              transformer_activation(config), "epsilon", config->epsilon, "dropout",
                              blueprint->trains_body ? config->dropout : 0);
    json_object_update_new(block, options);
    blueprint_add(blueprint, "blocks", "repeat", "{s:o, s:[o]}", "count", json_size(config->depth),
                  "layers", block);
    for (size_t index = 0; index < config->depth; index++) {
        link_attention(blueprint, config, names, index);
        link_mlp(blueprint, config, names, index);
        if (!names->attention_scale)
            continue;
        blueprint_link(blueprint, PAIR("attention_scale/scale", names->attention_scale),
                       LAYOUT_SAME);
        blueprint_link(blueprint, PAIR("mlp_scale/scale", names->mlp_scale), LAYOUT_SAME);
    }
}

#undef PAIR

void transformer_add_blocks(struct blueprint *blueprint, const struct model_config *config,
                            const struct block_names *names) {
    const bool reads_text = config->vocabulary > 0;
    transformer_add_stack(blueprint, config, names,
                          json_pack("{s:b, s:b, s:b}", "mask_padding", reads_text, "post_norm",
                                    reads_text, "layer_scale", names->attention_scale != NULL));
}

void transformer_add_tokens(struct blueprint *blueprint, const struct model_config *config,
                            const char *module) {
    blueprint_add(blueprint, "tokens", "embedding", "{s:o, s:o}", "width", json_size(config->width),
                  "vocabulary", json_size(config->vocabulary));
    blueprint_link_table(blueprint, "tokens", module);
}

/* Its name makes it a part of the body, which LoRA leaves frozen. */
void transformer_add_next_token_head(struct blueprint *blueprint,
                                     const struct model_config *config) {
    if (config->is_tied) {
        blueprint_add(blueprint, "unembedding", "unembedding", "{s:s}", "tied", "tokens");
        blueprint->links[0].has_twin = true; /* the table of tokens */
        return;
    }
    blueprint_add(blueprint, "unembedding", "unembedding", "{s:o}", "vocabulary",
                  json_size(config->vocabulary));
    blueprint_link(blueprint, "unembedding/kernel", LM_HEAD_TENSOR, LAYOUT_OUTPUTS_FIRST)
        ->optional = false;
}

void transformer_add_embeddings(struct blueprint *blueprint, const struct model_config *config) {
    transformer_add_tokens(blueprint, config, "embeddings.word_embeddings");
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

/* GPT-2: causal blocks with their norms first, on learnt positions. */
#include "base/field.h"
#include "base/json.h"
#include "pretrained/architectures/transformer.h"

static const struct key keys[] = {
    SIZE_KEY("n_embd", width, "768", 1 << 16),
    SIZE_KEY("n_layer", depth, "12", DEPTH_MAX_BLOCKS),
    SIZE_KEY("n_head", heads, "12", 1 << 16),
    SIZE_KEY("n_inner", mlp_width, NULL, 1 << 24),
    SIZE_KEY("vocab_size", vocabulary, "50257", IDS_MAX),
    SIZE_KEY("n_positions", positions, "1024", 1 << 20),
    {"activation_function", KEY_CHOICE, CONFIG(activation), .fallback = "\"gelu_new\"",
     .choices = hidden_activations},
    RATE_KEY("resid_pdrop", dropout, "0.1"),
    RATE_KEY("embd_pdrop", embedding_dropout, "0.1"),
    {"layer_norm_epsilon", KEY_NUMBER, CONFIG(epsilon), .fallback = "1e-5", .min = 1e-30, .max = 1},
    {"tie_word_embeddings", KEY_BOOL, CONFIG(is_tied), .fallback = "true"},
    {0},
};

static const struct fixed_option fixed[] = {
    {"scale_attn_weights", "true"},
    {"scale_attn_by_inverse_layer_idx", "false"},
    {"add_cross_attention", "false"},
    {0},
};

static bool complete(struct model_config *config, json_t *json, const struct assets *assets,
                     struct error *error) {
    (void)json, (void)assets;
    config->mlp_width = config->mlp_width ? config->mlp_width : 4 * config->width;
    return transformer_check_heads(config, error);
}

static void add_body(struct blueprint *blueprint, const struct model_config *config) {
    static const struct block_names names = {
        .stem = "h",
        .projections = {"attn.c_attn"},
        .out = "attn.c_proj",
        .attention_norm = "ln_1",
        .mlp_in = "mlp.c_fc",
        .mlp_out = "mlp.c_proj",
        .mlp_norm = "ln_2",
        .has_inputs_first = true,
    };
    transformer_add_tokens(blueprint, config, "wte");
    blueprint_add(blueprint, "positions", "position_embedding", "{s:o}", "length",
                  json_size(config->positions));
    blueprint_link_table(blueprint, "positions", "wpe");
    blueprint_add_dropout(blueprint, "embedding_dropout", config->embedding_dropout);
    transformer_add_stack(blueprint, config, &names,
                          json_pack("{s:b, s:b}", "causal", true, "qkv_adapter", true));
    blueprint_add_norm(blueprint, "norm", "ln_f", config->epsilon);
}

const struct architecture gpt2_architecture = {
    .name = "gpt2",
    .stem = "GPT2",
    .causal_class = "GPT2LMHeadModel",
    .prefix = "transformer.",
    .keys = keys,
    .fixed = fixed,
    .complete = complete,
    .add_body = add_body,
    .add_token_head = transformer_add_next_token_head,
};

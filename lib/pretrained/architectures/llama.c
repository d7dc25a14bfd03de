/* Llama and its relatives: rotary positions, RMS norms, gated MLPs and grouped queries. Qwen2 adds
 * biases to the queries, keys and values, and Qwen3 a norm to each head of the first two. */
#include "base/field.h"
#include "base/json.h"
#include "pretrained/architectures/transformer.h"

static const struct key keys[] = {
    SIZE_KEY("hidden_size", width, "4096", 1 << 16),
    SIZE_KEY("num_hidden_layers", depth, "32", DEPTH_MAX_BLOCKS),
    SIZE_KEY("num_attention_heads", heads, "32", 1 << 16),
    SIZE_KEY("num_key_value_heads", kv_heads, NULL, 1 << 16),
    SIZE_KEY("head_dim", head_width, NULL, 1 << 12),
    SIZE_KEY("intermediate_size", mlp_width, "11008", 1 << 24),
    SIZE_KEY("vocab_size", vocabulary, "32000", IDS_MAX),
    SIZE_KEY("max_position_embeddings", positions, "2048", 1 << 20),
    {"hidden_act", KEY_CHOICE, CONFIG(activation), .fallback = "\"silu\"",
     .choices = hidden_activations},
    {"rms_norm_eps", KEY_NUMBER, CONFIG(epsilon), .fallback = "1e-6", .min = 1e-30, .max = 1},
    {"rope_theta", KEY_NUMBER, CONFIG(rope.theta), .fallback = "10000.0", .min = 1, .max = 1e12},
    {"tie_word_embeddings", KEY_BOOL, CONFIG(is_tied), .fallback = "false"},
    {0},
};

static const struct fixed_option fixed[] = {
    {"attention_bias", "false"},     {"mlp_bias", "false"},          {"rope_interleaved", "false"},
    {"use_sliding_window", "false"}, {"partial_rotary_factor", "1"}, {0},
};

/* transformers 5 has all of this under "rope_parameters", and 4 all but the theta under
 * "rope_scaling". */
static bool read_rope(struct model_config *config, json_t *json, struct error *error) {
    static const char *const types[] = {"default", "llama3", NULL};
    static const struct key type_keys[] = {
        {"type", KEY_CHOICE, .choices = types}, {"rope_type", KEY_CHOICE, .choices = types}, {0}};
    static const struct key theta_keys[] = {
        {"rope_theta", KEY_NUMBER, CONFIG(rope.theta), .min = 1, .max = 1e12}, {0}};
    static const struct key llama3_keys[] = {
        {"factor", KEY_NUMBER, CONFIG(rope.factor), "a factor", .required = true, .min = 1,
         .max = 1e6},
        {"low_freq_factor", KEY_NUMBER, CONFIG(rope.low_turns), "a factor", .required = true,
         .max = 1e6},
        {"high_freq_factor", KEY_NUMBER, CONFIG(rope.high_turns), "a factor", .required = true,
         .max = 1e6},
        {"original_max_position_embeddings", KEY_SIZE, CONFIG(rope.original_length), "a size",
         .required = true, .min = 1, .max = 1 << 24},
        {0},
    };
    const char *path =
        json_is_object(json_object_get(json, "rope_scaling")) ? "rope_scaling" : "rope_parameters";
    json_t *rope = json_object_get(json, path);
    int is_llama3 = 0;
    return !json_is_object(rope) ||
           (config_check_fixed(rope, fixed, error) &&
            config_read_keys(rope, path, type_keys, &is_llama3, error) &&
            config_read_keys(rope, path, theta_keys, config, error) &&
            (!is_llama3 || config_read_keys(rope, path, llama3_keys, config, error)));
}

static bool complete_llama(struct model_config *config, json_t *json, const struct assets *assets,
                           struct error *error) {
    (void)assets;
    config->lacks_bias = config->lacks_qkv_bias = config->has_rms_norm = true;
    config->kv_heads = config->kv_heads ? config->kv_heads : config->heads;
    if (config->heads % config->kv_heads != 0)
        return fail_key(error, "", "num_key_value_heads", "must divide num_attention_heads");
    if (!config->head_width && !transformer_check_heads(config, error))
        return false;
    config->head_width = config->head_width ? config->head_width : config->width / config->heads;
    return read_rope(config, json, error);
}

static bool complete_qwen2(struct model_config *config, json_t *json, const struct assets *assets,
                           struct error *error) {
    const bool ok = complete_llama(config, json, assets, error);
    config->lacks_qkv_bias = false;
    return ok;
}

static bool complete_qwen3(struct model_config *config, json_t *json, const struct assets *assets,
                           struct error *error) {
    enum {
        USUAL_HEAD_WIDTH = 128
    };
    config->has_qk_norm = true;
    config->head_width = config->head_width ? config->head_width : USUAL_HEAD_WIDTH;
    return complete_llama(config, json, assets, error);
}

static json_t *describe_rotary(const struct rope_config *rope) {
    if (!rope->original_length)
        return json_pack("{s:f}", "theta", rope->theta);
    return json_pack("{s:f, s:o, s:f, s:f, s:f}", "theta", rope->theta, "original_length",
                     json_size(rope->original_length), "factor", rope->factor, "low_turns",
                     rope->low_turns, "high_turns", rope->high_turns);
}

static void add_body(struct blueprint *blueprint, const struct model_config *config) {
    static const struct block_names names = {
        .stem = "layers",
        .projections = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
        .out = "self_attn.o_proj",
        .attention_norm = "input_layernorm",
        .mlp_gate = "mlp.gate_proj",
        .mlp_in = "mlp.up_proj",
        .mlp_out = "mlp.down_proj",
        .mlp_norm = "post_attention_layernorm",
        .query_scale = "self_attn.q_norm.weight",
        .key_scale = "self_attn.k_norm.weight",
    };
    transformer_add_tokens(blueprint, config, "embed_tokens");
    transformer_add_stack(blueprint, config, &names,
                          json_pack("{s:b, s:o, s:o, s:o, s:b, s:s, s:b, s:b, s:b}", "causal", true,
                                    "kv_heads", json_size(config->kv_heads), "head_width",
                                    json_size(config->head_width), "rotary",
                                    describe_rotary(&config->rope), "qk_norm", config->has_qk_norm,
                                    "norm", "rms_norm", "gated", true, "use_bias", false,
                                    "qkv_bias", !config->lacks_qkv_bias));
    blueprint_add(blueprint, "norm", "rms_norm", "{s:f}", "epsilon", config->epsilon);
    blueprint_link(blueprint, "norm/scale", "norm.weight", LAYOUT_SAME);
}

#define LLAMA_ARCHITECTURE(model_type, class_stem, complete_config)                                \
    {                                                                                              \
        .name = (model_type), .stem = #class_stem, .causal_class = #class_stem "ForCausalLM",      \
        .prefix = "model.", .keys = keys, .fixed = fixed, .complete = (complete_config),           \
        .add_body = add_body, .add_token_head = transformer_add_next_token_head,                   \
    }

const struct architecture llama_architecture = LLAMA_ARCHITECTURE("llama", Llama, complete_llama);
const struct architecture qwen2_architecture = LLAMA_ARCHITECTURE("qwen2", Qwen2, complete_qwen2);
const struct architecture qwen3_architecture = LLAMA_ARCHITECTURE("qwen3", Qwen3, complete_qwen3);

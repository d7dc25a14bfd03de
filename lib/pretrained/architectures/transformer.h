/* What the architectures that are transformers share. */
#pragma once

#include "pretrained/architecture.h"

/* As config.json spells them; ends with NULL. */
extern const char *const hidden_activations[];
/* The same as traind's layer. */
const char *transformer_activation(const struct model_config *config);

#define CONFIG(member) offsetof(struct model_config, member)

// clang-format off
#define SIZE_KEY(name, member, default_text, most)                                                 \
    {name, KEY_SIZE, CONFIG(member), "a size", .fallback = (default_text), .min = 1, .max = (most)}
#define RATE_KEY(name, member, default_text)                                                       \
    {name, KEY_NUMBER, CONFIG(member), "a rate", .fallback = (default_text), .max = 0.95}
#define ACTIVATION_KEY(name)                                                                       \
    {name, KEY_CHOICE, CONFIG(activation), "an activation", .fallback = "\"gelu\"",                \
     .choices = hidden_activations}

/* The keys that most have, with transformers' defaults. */
#define TRANSFORMER_KEYS(epsilon_text, dropout_text)                                               \
    SIZE_KEY("hidden_size", width, "768", 1 << 16),                                                \
    SIZE_KEY("num_hidden_layers", depth, "12", DEPTH_MAX_BLOCKS),                                  \
    SIZE_KEY("num_attention_heads", heads, "12", 1 << 16),                                         \
    SIZE_KEY("intermediate_size", mlp_width, "3072", 1 << 24),                                     \
    ACTIVATION_KEY("hidden_act"),                                                                  \
    RATE_KEY("hidden_dropout_prob", dropout, dropout_text),                                        \
    {"layer_norm_eps", KEY_NUMBER, CONFIG(epsilon), "an epsilon", .fallback = (epsilon_text),      \
     .min = 1e-30, .max = 1}
// clang-format on

bool transformer_check_heads(const struct model_config *config, struct error *error);

/* Their names for the modules of a block, which is `stem`.N. Those that it lacks are NULL. */
struct block_names {
    const char *stem;
    const char *projections[3]; /* for queries, keys and values, or one for all three */
    const char *out, *attention_norm;
    const char *mlp_gate, *mlp_in, *mlp_out, *mlp_norm;
    const char *attention_scale, *mlp_scale, *query_scale, *key_scale; /* these are tensors */
    bool has_inputs_first;                                             /* see LAYOUT_INPUTS_FIRST */
};

/* Adds the stack "blocks". Takes `options`, the keys of a block that are particular to it. */
void transformer_add_stack(struct blueprint *blueprint, const struct model_config *config,
                           const struct block_names *names, json_t *options);
/* The same for an encoder. Those for text mask padding, and have their norms after the sums. */
void transformer_add_blocks(struct blueprint *blueprint, const struct model_config *config,
                            const struct block_names *names);

/* The two ends of a decoder. */
void transformer_add_tokens(struct blueprint *blueprint, const struct model_config *config,
                            const char *module);
void transformer_add_next_token_head(struct blueprint *blueprint,
                                     const struct model_config *config);

/* Adds the embeddings of BERT and of its relatives. */
void transformer_add_embeddings(struct blueprint *blueprint, const struct model_config *config);
/* Their pooling, which takes the first token. */
void transformer_add_first(struct blueprint *blueprint, const struct model_config *config);
/* Their head for masked tokens, from the names of its dense layer, of its norm and of its bias. */
void transformer_add_masked_head(struct blueprint *blueprint, const struct model_config *config,
                                 const char *dense, const char *norm, const char *bias);

/* DistilBERT, which is BERT without token types or a pooler, under other names. */
#include "base/field.h"
#include "pretrained/architectures/transformer.h"

static const struct key keys[] = {
    SIZE_KEY("dim", width, "768", 1 << 16),
    SIZE_KEY("n_layers", depth, "6", DEPTH_MAX_BLOCKS),
    SIZE_KEY("n_heads", heads, "12", 1 << 16),
    SIZE_KEY("hidden_dim", mlp_width, "3072", 1 << 24),
    SIZE_KEY("vocab_size", vocabulary, "30522", IDS_MAX),
    SIZE_KEY("max_position_embeddings", positions, "512", 1 << 20),
    ACTIVATION_KEY("activation"),
    RATE_KEY("dropout", dropout, "0.1"),
    RATE_KEY("seq_classif_dropout", head_dropout, "0.2"),
    {"tie_word_embeddings", KEY_BOOL, CONFIG(is_tied), .fallback = "true"},
    {0},
};

static bool complete(struct model_config *config, json_t *json, const struct assets *assets,
                     struct error *error) {
    (void)json, (void)assets;
    config->epsilon = 1e-12;
    return transformer_check_heads(config, error);
}

static void add_body(struct blueprint *blueprint, const struct model_config *config) {
    static const struct block_names names = {
        .stem = "transformer.layer",
        .projections = {"attention.q_lin", "attention.k_lin", "attention.v_lin"},
        .out = "attention.out_lin",
        .attention_norm = "sa_layer_norm",
        .mlp_in = "ffn.lin1",
        .mlp_out = "ffn.lin2",
        .mlp_norm = "output_layer_norm",
    };
    transformer_add_embeddings(blueprint, config);
    transformer_add_blocks(blueprint, config, &names);
}

static void add_classifier(struct blueprint *blueprint, const struct model_config *config) {
    blueprint_add_dense(blueprint, "head_dense", "pre_classifier", config->width, "relu");
    blueprint_add_dropout(blueprint, "head_dropout", config->head_dropout);
    blueprint_add_dense(blueprint, OUTPUT_LAYER, "classifier", blueprint->outputs, NULL);
}

static void add_masked_head(struct blueprint *blueprint, const struct model_config *config) {
    transformer_add_masked_head(blueprint, config, "vocab_transform", "vocab_layer_norm",
                                "vocab_projector.bias");
}

const struct architecture distilbert_architecture = {
    .name = "distilbert",
    .stem = "DistilBert",
    .prefix = "distilbert.",
    .keys = keys,
    .masked_decoder = "vocab_projector",
    .complete = complete,
    .add_body = add_body,
    .add_pooling = transformer_add_first,
    .add_classifier = add_classifier,
    .add_token_head = add_masked_head,
};

/* BERT, and RoBERTa and XLM-R, which have its body with other heads. */
#include "base/field.h"
#include "data/text/token_inputs.h"
#include "pretrained/architectures/transformer.h"

static const struct key keys[] = {
    TRANSFORMER_KEYS("1e-12", "0.1"),
    SIZE_KEY("vocab_size", vocabulary, "30522", IDS_MAX),
    SIZE_KEY("max_position_embeddings", positions, "512", 1 << 20),
    SIZE_KEY("type_vocab_size", token_types, "2", TOKEN_TYPES_MAX),
    RATE_KEY("classifier_dropout", head_dropout, NULL),
    {"tie_word_embeddings", KEY_BOOL, CONFIG(is_tied), .fallback = "true"},
    {0},
};

static const struct fixed_option fixed[] = {
    {"position_embedding_type", "\"absolute\""},
    {"is_decoder", "false"},
    {"add_cross_attention", "false"},
    {0},
};

static const char *const spares[] = {"pooler.dense.weight", "pooler.dense.bias", NULL};

static bool complete(struct model_config *config, json_t *json, const struct assets *assets,
                     struct error *error) {
    (void)json;
    config->has_pooler = assets_find(assets, spare_name(spares[0]).text) != NULL;
    if (config->head_dropout < 0)
        config->head_dropout = config->dropout;
    return transformer_check_heads(config, error);
}

static void add_body(struct blueprint *blueprint, const struct model_config *config) {
    static const struct block_names names = {
        .stem = "encoder.layer",
        .projections = {"attention.self.query", "attention.self.key", "attention.self.value"},
        .out = "attention.output.dense",
        .attention_norm = "attention.output.LayerNorm",
        .mlp_in = "intermediate.dense",
        .mlp_out = "output.dense",
        .mlp_norm = "output.LayerNorm",
    };
    transformer_add_embeddings(blueprint, config);
    transformer_add_blocks(blueprint, config, &names);
}

/* A pooler that the folder lacks has to be learnt, so it then belongs to the head. */
static void add_pooler(struct blueprint *blueprint, const struct model_config *config) {
    transformer_add_first(blueprint, config);
    const size_t first = blueprint->link_count;
    blueprint_add_dense(blueprint, config->has_pooler ? "pooler" : "head_pooler", "pooler.dense",
                        config->width, "tanh");
    for (size_t i = first; i < blueprint->link_count; i++)
        blueprint->links[i].optional = !config->has_pooler;
}

static void add_classifier(struct blueprint *blueprint, const struct model_config *config) {
    blueprint_add_dropout(blueprint, "head_dropout", config->head_dropout);
    blueprint_add_dense(blueprint, OUTPUT_LAYER, "classifier", blueprint->outputs, NULL);
}

static void add_masked_head(struct blueprint *blueprint, const struct model_config *config) {
    transformer_add_masked_head(blueprint, config, "cls.predictions.transform.dense",
                                "cls.predictions.transform.LayerNorm", "cls.predictions.bias");
}

const struct architecture bert_architecture = {
    .name = "bert",
    .stem = "Bert",
    .prefix = "bert.",
    .keys = keys,
    .fixed = fixed,
    .spares = spares,
    .masked_decoder = "cls.predictions.decoder",
    .complete = complete,
    .add_body = add_body,
    .add_pooling = add_pooler,
    .add_classifier = add_classifier,
    .add_token_head = add_masked_head,
};

/* RoBERTa counts positions from after its padding token's id. */
static bool complete_roberta(struct model_config *config, json_t *json, const struct assets *assets,
                             struct error *error) {
    static const struct key padding_key = {"pad_token_id", KEY_SIZE, CONFIG(first_position),
                                           .fallback = "1", .max = IDS_MAX};
    if (!keys_read_one(json, "", &padding_key, config, error))
        return false;
    if (++config->first_position >= config->positions)
        return fail_key(error, "", "max_position_embeddings", "leaves no position for a text");
    return complete(config, json, assets, error);
}

static void add_roberta_classifier(struct blueprint *blueprint, const struct model_config *config) {
    blueprint_add_dropout(blueprint, "head_first_dropout", config->head_dropout);
    blueprint_add_dense(blueprint, "head_dense", "classifier.dense", config->width, "tanh");
    blueprint_add_dropout(blueprint, "head_dropout", config->head_dropout);
    blueprint_add_dense(blueprint, OUTPUT_LAYER, "classifier.out_proj", blueprint->outputs, NULL);
}

/* Its activation is the exact GELU, whatever the body's is. */
static void add_roberta_masked_head(struct blueprint *blueprint,
                                    const struct model_config *config) {
    struct model_config head = *config;
    head.activation = 0;
    transformer_add_masked_head(blueprint, &head, "lm_head.dense", "lm_head.layer_norm",
                                "lm_head.bias");
}

#define ROBERTA(model_type, class_stem)                                                            \
    {                                                                                              \
        .name = (model_type), .stem = (class_stem), .prefix = "roberta.", .keys = keys,            \
        .fixed = fixed, .spares = spares, .complete = complete_roberta, .add_body = add_body,      \
        .add_pooling = transformer_add_first, .add_classifier = add_roberta_classifier,            \
        .add_token_head = add_roberta_masked_head, .masked_decoder = "lm_head.decoder",            \
    }

const struct architecture roberta_architecture = ROBERTA("roberta", "Roberta");
const struct architecture xlm_roberta_architecture = ROBERTA("xlm-roberta", "XLMRoberta");

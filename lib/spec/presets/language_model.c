/* A stack of transformer blocks on tokens, and the defaults for training one. Any thread. */
#include "spec/presets/language_model.h"

#include "base/json.h"
#include "data/table/reader.h"

#define AT(member) offsetof(struct language_model, member)

const struct key language_model_keys[] = {
    {"width", KEY_SIZE, AT(width), "the values for each token", .fallback = "128", .min = 1,
     .max = 1 << 16},
    {"depth", KEY_SIZE, AT(depth), "the number of blocks", .fallback = "4", .min = 1, .max = 128},
    {"heads", KEY_SIZE, AT(heads), "the attention heads of each block", .fallback = "4", .min = 1,
     .max = 1024},
    {"mlp_width", KEY_SIZE, AT(mlp_width), "the hidden units of each block; four times the width",
     .min = 1, .max = 1 << 18},
    {"dropout", KEY_NUMBER, AT(dropout), "the rate in each block", .fallback = "0.0", .max = 0.95},
    {0},
};

static bool is_text(const json_t *object, const char *key, const char *text) {
    const char *value = json_string_value(json_object_get(object, key));
    return value && strcmp(value, text) == 0;
}

/* A source that looks like CSV is not taken for text, so that a missing `target` gets its own
 * error. */
static bool may_be_text(const json_t *source) {
    const char *path = json_string_value(json_object_get(source, "path"));
    if (json_is_string(json_object_get(source, "format")))
        return is_text(source, "format", "text");
    return path && table_reader_for_file(path) != &csv_reader && !json_object_get(source, "inputs");
}

json_t *language_model_optimizer(const struct data_facts *facts, double batch_size) {
    (void)facts, (void)batch_size;
    return json_pack("{s:s, s:f, s:f, s:f, s:{s:s, s:f}}", "type", "adamw", "learning_rate", 0.002,
                     "weight_decay", 0.05, "clip_norm", 1.0, "schedule", "type", "cosine",
                     "warmup_percent", 0.05);
}

json_t *language_model_claim_source(json_t *data, enum objective objective) {
    json_t *source = json_object_get(data, json_object_get(data, "train") ? "train" : "eval");
    if (json_object_get(data, "target") || json_object_get(data, "columns") || !may_be_text(source))
        return NULL;
    spec_fill(source, "format", json_string("text"));
    spec_fill(source, "objective", json_string(objective_names[objective]));
    return source;
}

void language_model_prepare(json_t *spec, enum objective objective) {
    if (!language_model_claim_source(json_object_get(spec, "data"), objective))
        return;
    spec_fill(spec, "metrics", json_pack("[ss]", "accuracy", "perplexity"));

    json_t *optimizer = spec_fill(spec, "optimizer", json_object());
    if (!json_object_get(optimizer, "type") || is_text(optimizer, "type", "adamw"))
        json_object_update_missing_new(optimizer, language_model_optimizer(NULL, 0));
}

bool language_model_add_encoder(const struct draft *draft, const struct language_model *model,
                                bool causal, struct error *error) {
    if (model->width % model->heads)
        return fail_key(error, draft->path, "heads", "%zu heads cannot share a width of %zu evenly",
                        model->heads, model->width);
    json_t *block = json_pack("{s:s, s:s, s:o, s:o, s:b, s:b, s:f}", "name", "block", "type",
                              "transformer_block", "heads", json_size(model->heads), "mlp_width",
                              json_size(model->mlp_width ? model->mlp_width : 4 * model->width),
                              "causal", causal, "mask_padding", !causal, "dropout", model->dropout);
    draft_add(draft, "tokens", "embedding", "{s:o, s:o}", "width", json_size(model->width),
              "vocabulary", json_size(draft->facts->fields[FIELD_INPUTS].ids));
    /* Positions are initialised on the same scale as tokens, since a masked model takes longer to
     * learn from smaller ones. */
    draft_add(draft, "positions", "position_embedding", "{s:f}", "deviation",
              1 / sqrt((double)model->width));
    draft_add(draft, "blocks", "repeat", "{s:o, s:[o]}", "count", json_size(model->depth), "layers",
              block);
    draft_add(draft, "norm", "layer_norm", "{}");
    return true;
}

bool language_model_expand(const struct draft *draft, const struct language_model *model,
                           enum objective objective, struct error *error) {
    const struct prompt_codec *codec = draft->facts->codec;
    if (!codec || (codec->mask != NO_ID) != (objective == OBJECTIVE_MASKED))
        return fail_key(error, draft->path, "preset",
                        "is for data of the format \"text\" with the objective \"%s\"",
                        objective_names[objective]);
    if (!language_model_add_encoder(draft, model, objective == OBJECTIVE_NEXT_TOKEN, error))
        return false;
    draft_add(draft, "unembedding", "unembedding", "{s:s}", "tied", "tokens");
    return true;
}

/* The preset `sasrec`: Kang and McAuley's SASRec. It is a causal transformer over a user's items,
 * which scores the next item with the same table that embeds them. It is trained on the softmax
 * over all items. */
#include "base/json.h"
#include "spec/preset.h"

struct sasrec_settings {
    size_t width, depth, heads, mlp_width;
    double dropout;
};

#define AT(member) offsetof(struct sasrec_settings, member)

static const struct key keys[] = {
    {"width", KEY_SIZE, AT(width), "the values for each item", .fallback = "48", .min = 1,
     .max = 1 << 14},
    {"depth", KEY_SIZE, AT(depth), "the number of blocks", .fallback = "2", .min = 1, .max = 64},
    {"heads", KEY_SIZE, AT(heads), "the heads of attention", .fallback = "2", .min = 1, .max = 256},
    {"mlp_width", KEY_SIZE, AT(mlp_width),
     "the units of each block's MLP; twice the width by default", .min = 1, .max = 1 << 16},
    {"dropout", KEY_NUMBER, AT(dropout), "the rate after the embeddings and in each block",
     .fallback = "0.4", .max = 0.95},
    {0},
};

static void prepare(json_t *spec) {
    json_t *data = json_object_get(spec, "data"), *source;
    const char *name;
    json_object_foreach(data, name, source) {
        if (json_object_get(source, "path"))
            spec_fill(source, "format", json_string("interactions"));
    }
    json_object_foreach(json_object_get(data, "evals"), name, source) {
        if (json_object_get(source, "path"))
            spec_fill(source, "format", json_string("interactions"));
    }
    spec_fill(spec, "metrics", json_pack("[ss]", "hit_rate", "ndcg"));
    spec_fill(spec, "optimizer",
              json_pack("{s:f, s:f, s:{s:s, s:f}}", "learning_rate", 0.004, "weight_decay", 0.2,
                        "schedule", "type", "cosine", "warmup_percent", 0.05));
}

static bool expand(const struct draft *draft, const void *given, struct error *error) {
    const struct sasrec_settings *settings = given;
    const struct field *fields = draft->facts->fields;
    if (!fields[FIELD_INPUTS].ids ||
        !shape_equal(&fields[FIELD_INPUTS].shape, &fields[FIELD_LABELS].shape))
        return fail_key(error, draft->path, "preset", "needs a source of the format interactions");
    if (settings->width % settings->heads != 0)
        return fail_key(error, draft->path, "heads", "must divide the width, %zu", settings->width);
    draft_add(draft, "items", "embedding", "{s:o, s:o, s:f}", "vocabulary",
              json_size(fields[FIELD_INPUTS].ids), "width", json_size(settings->width), "deviation",
              0.02);
    draft_add(draft, "positions", "position_embedding", "{}");
    draft_add(draft, "dropout", "dropout", "{s:f}", "rate", settings->dropout);
    draft_add(draft, "blocks", "repeat", "{s:o, s:[{s:s, s:s, s:o, s:o, s:b, s:b, s:f}]}", "count",
              json_size(settings->depth), "layers", "name", "block", "type", "transformer_block",
              "heads", json_size(settings->heads), "mlp_width",
              json_size(settings->mlp_width ? settings->mlp_width : 2 * settings->width), "causal",
              true, "mask_padding", true, "dropout", settings->dropout);
    draft_add(draft, "norm", "layer_norm", "{}");
    draft_add(draft, "head", "unembedding", "{s:s}", "tied", "items");
    return true;
}

const struct preset sasrec_preset = {
    .name = "sasrec",
    .keys = keys,
    .settings_size = sizeof(struct sasrec_settings),
    .prepare = prepare,
    .expand = expand,
};

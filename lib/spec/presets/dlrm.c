/* The preset `dlrm`: DLRM with the cross layers of DCN-v2. The numbers go through a bottom MLP and
 * are joined with the embeddings as x0. Each cross layer computes x0 * (x U V + b) + x, and a top
 * MLP gives the output. */
#include "base/json.h"
#include "spec/preset.h"

struct dlrm_settings {
    size_t embedding_width, cross_layers, cross_rank;
    struct shape bottom, top;
};

#define AT(member) offsetof(struct dlrm_settings, member)

static const struct key keys[] = {
    {"embedding_width", KEY_SIZE, AT(embedding_width), "the values for each category",
     .fallback = "16", .min = 1, .max = 4096},
    {"bottom", KEY_SHAPE, AT(bottom), "the units of the layers for the numbers",
     .fallback = "[64, 16]", .min = 1, .max = 1 << 16},
    {"cross_layers", KEY_SIZE, AT(cross_layers), "how many cross layers there are", .fallback = "2",
     .max = 64},
    {"cross_rank", KEY_SIZE, AT(cross_rank), "the rank of their weights", .fallback = "32",
     .min = 1, .max = 1 << 16},
    {"top", KEY_SHAPE, AT(top), "the units of the last hidden layers", .fallback = "[128, 64]",
     .min = 1, .max = 1 << 16},
    {0},
};

/* Adds the layers up to x0, and returns its name and its width. Bins are not embedded. */
static struct key_path add_features(const struct draft *draft, const struct dlrm_settings *settings,
                                    size_t *width) {
    const struct encoder *encoder = draft->facts->encoder;
    json_t *columns = json_array();
    for (size_t i = 0; i < encoder->feature_count; i++)
        if (feature_is_of_ids(&encoder->features[i]))
            json_array_append_new(columns, json_string(encoder->features[i].name));
    size_t embedded = json_array_size(columns);
    *width = embedded * settings->embedding_width;
    if (embedded)
        draft_add(draft, "embedding", "embedding", "{s:s, s:O, s:o, s:b, s:f, s:f}", "inputs",
                  "categories", "columns", columns, "width", json_size(settings->embedding_width),
                  "sparse", true, "deviation", 0.05, "unknown_rate", 0.01);
    json_decref(columns);
    if (embedded == encoder->feature_count)
        return key_path("embedding");

    *width += shape_last(&settings->bottom);
    struct key_path bottom =
        draft_add_stack(draft, "bottom", "inputs", &settings->bottom, "relu", 0);
    if (!embedded)
        return bottom;
    draft_add(draft, "features", "concat", "{s:[ss]}", "inputs", bottom.text, "embedding");
    return key_path("features");
}

static bool expand(const struct draft *draft, const void *given, struct error *error) {
    (void)error;
    const struct dlrm_settings *settings = given;
    size_t width;
    struct key_path first = add_features(draft, settings, &width), x = first;
    for (size_t i = 0; i < settings->cross_layers; i++) {
        struct key_path up = key_path("cross_%zu_up", i), gate = key_path("cross_%zu_gate", i),
                        sum = key_path("cross_%zu", i);
        draft_add(draft, key_path("cross_%zu_down", i).text, "dense", "{s:s, s:o, s:b}", "inputs",
                  x.text, "units", json_size(settings->cross_rank), "use_bias", false);
        draft_add(draft, up.text, "dense", "{s:o}", "units", json_size(width));
        draft_add(draft, gate.text, "multiply", "{s:[ss]}", "inputs", up.text, first.text);
        draft_add(draft, sum.text, "add", "{s:[ss]}", "inputs", gate.text, x.text);
        x = sum;
    }
    draft_add_stack(draft, "top", x.text, &settings->top, "relu", 0);
    draft_add(draft, "head", "dense", "{s:o}", "units", json_size(draft->outputs));
    return true;
}

const struct preset dlrm_preset = {
    .name = "dlrm",
    .keys = keys,
    .settings_size = sizeof(struct dlrm_settings),
    .needs_table = true,
    .expand = expand,

    .epoch_scale = 1,
};

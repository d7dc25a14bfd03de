/* The preset `tabular`: an MLP on a table's scaled numbers, the embeddings of their bins, and those
 * of its categories. */
#include "base/json.h"
#include "spec/preset.h"

struct tabular_settings {
    size_t embedding_width;
    struct shape hidden;
    double dropout;
};

static const struct key keys[] = {
    {"embedding_width", KEY_SIZE, offsetof(struct tabular_settings, embedding_width),
     "the values for each category or bin", .fallback = "8", .min = 1, .max = 4096},
    {"hidden", KEY_SHAPE, offsetof(struct tabular_settings, hidden),
     "the units of each hidden layer", .fallback = "[256, 128]", .min = 1, .max = 1 << 16},
    {"dropout", KEY_NUMBER, offsetof(struct tabular_settings, dropout),
     "the rate after each of them", .fallback = "0.1", .max = 0.95},
    {0},
};

static bool expand(const struct draft *draft, const void *given, struct error *error) {
    (void)error;
    const struct tabular_settings *settings = given;
    const char *features = draft_add_features(draft, settings->embedding_width);
    draft_add_stack(draft, "hidden", features, &settings->hidden, "relu", settings->dropout);
    draft_add(draft, "head", "dense", "{s:o}", "units", json_size(draft->outputs));
    return true;
}

const struct preset tabular_preset = {
    .name = "tabular",
    .keys = keys,
    .settings_size = sizeof(struct tabular_settings),
    .needs_table = true,
    .expand = expand,

    .epoch_scale = 1,
};

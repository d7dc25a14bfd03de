/* The preset `gpt`: a causal transformer, which predicts each token of a text from those before
 * it. */
#include "spec/presets/language_model.h"

static void prepare(json_t *spec) {
    language_model_prepare(spec, OBJECTIVE_NEXT_TOKEN);
}

static bool expand(const struct draft *draft, const void *settings, struct error *error) {
    if (language_model_expand(draft, settings, OBJECTIVE_NEXT_TOKEN, error))
        return true;
    return draft->facts->encoder && fail_hint(error, "\"bert\" reads a text column of a table");
}

const struct preset gpt_preset = {
    .name = "gpt",
    .keys = language_model_keys,
    .settings_size = sizeof(struct language_model),
    .prepare = prepare,
    .expand = expand,
    .epoch_scale = 1,
};

/* The preset `bert`: a bidirectional transformer. It fills in the masked tokens of a text, or, with
 * the same encoder, predicts a table's target from its text column. */
#include "base/json.h"
#include "spec/presets/language_model.h"

static void prepare(json_t *spec) {
    language_model_prepare(spec, OBJECTIVE_MASKED);
}

static bool expand(const struct draft *draft, const void *settings, struct error *error) {
    if (!draft->facts->encoder)
        return language_model_expand(draft, settings, OBJECTIVE_MASKED, error);
    if (!encoder_text(draft->facts->encoder)) {
        error_set_key(error, draft->path, "preset", "reads a text column, and the table has none");
        return fail_hint(error, "give one the type \"text\" in data.columns");
    }
    if (!language_model_add_encoder(draft, settings, false, error))
        return false;
    draft_add(draft, "mean", "sequence_mean", "{s:b}", "mask_padding", true);
    draft_add(draft, "head", "dense", "{s:o}", "units", json_size(draft->outputs));
    return true;
}

const struct preset bert_preset = {
    .name = "bert",
    .keys = language_model_keys,
    .settings_size = sizeof(struct language_model),
    .prepare = prepare,
    .expand = expand,
    .optimizer = language_model_optimizer,
    .epoch_scale = 0.25,
};

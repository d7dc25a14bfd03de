/* Expanding a model that reads a frozen encoder. Any thread. */
#include "spec/encoded_model.h"

#include "engine/encoded/encoded.h"
#include "pretrained/pretrained.h"

bool encoded_model_is(const json_t *model) {
    const struct preset *preset = preset_of(model) ? preset_of(model) : preset_of_engine(model);
    return preset && preset->model_key && spec_given(model, "pretrained");
}

static bool add_encoder(json_t *model, const char *path, const struct data_facts *facts,
                        struct error *error) {
    if (!facts->pretrained || !facts->encoder || !facts->encoder->tokenized)
        return fail_key(error, path, "pretrained", "needs a table with a column of text here");
    if (!pretrained_check_task(facts->pretrained,
                               &(struct pretrained_task){facts->fields, .tune = TUNE_HEAD}, error))
        return false;
    spec_fill(model, "encoder",
              json_pack("{s:o}", "layers", pretrained_frozen_body(facts->pretrained)));
    return true;
}

bool encoded_model_expand(json_t *model, const char *path, const struct data_facts *facts,
                          size_t outputs, struct error *error) {
    struct data_facts encoded = facts ? *facts : (struct data_facts){0};
    if (facts) {
        if (!add_encoder(model, path, facts, error))
            return false;
        encoded.fields[FIELD_INPUTS] =
            encoded_inputs(facts->fields, facts->pretrained->config.width);
    }
    /* Only the data tells whether `auto` takes the keys of fine-tuning. */
    if (!json_object_get(model, "preset") || (!facts && preset_of(model) == &auto_preset))
        return true;
    json_t *kept = json_object();
    for (const struct key *key = encoded_keys; key->name; key++) {
        json_object_set(kept, key->name, json_object_get(model, key->name));
        json_object_del(model, key->name);
    }
    const bool ok = preset_expand(model, path, facts ? &encoded : NULL, outputs, error);
    json_object_update_new(model, kept);
    return ok;
}

/* Expanding `model.pretrained`. Any thread. */
#include "spec/pretrained_model.h"

#include "base/json.h"
#include "base/schema.h"
#include "data/text/language.h"
#include "spec/decoder_defaults.h"
#include "spec/presets/language_model.h"

const char *pretrained_model_path(const json_t *model) {
    return json_string_value(json_object_get(model, "pretrained"));
}

enum tune pretrained_model_tune(const json_t *model, const struct pretrained *pretrained) {
    for (enum tune tune = 0; tune_names[tune]; tune++)
        if (spec_is_a(json_object_get(model, "tune"), tune_names[tune]))
            return tune;
    if (spec_given(model, "lora"))
        return TUNE_LORA;
    /* Another trainer's checkpoint is only scored, and new adapters would add nothing to it. */
    if (pretrained_is_decoder(pretrained) && !pretrained->overlay)
        return TUNE_LORA;
    return pretrained_reads_text(pretrained) ? TUNE_FULL : TUNE_HEAD;
}

bool pretrained_model_wants_sigmoids(const json_t *spec) {
    const json_t *data = spec_given(spec, "data"), *loss = spec_given(spec, "loss");
    const char *target = json_string_value(spec_given(data, "target"));
    return loss
               ? spec_is_a(loss, "sigmoid_cross_entropy")
               : target && spec_given(spec_given(spec_given(data, "columns"), target), "separator");
}

/* The texts share a length, so one that any of them states is the default of the others. */
static void fill_column_lengths(json_t *columns, size_t length) {
    const char *name;
    json_t *column;
    json_object_foreach(columns, name, column) {
        const double stated = json_number_value(json_object_get(column, "length"));
        if (stated >= 1 && stated <= TEXT_LENGTH_MAX)
            length = (size_t)stated;
    }
    json_object_foreach(columns, name, column) {
        if (!spec_is_a(column, "text"))
            continue;
        if (json_is_string(column))
            json_object_set_new(columns, name, column = json_pack("{s:s}", "type", "text"));
        spec_fill(column, "length", json_size(length));
    }
}

void pretrained_model_prepare(json_t *spec, const struct pretrained *pretrained) {
    enum {
        WINDOW_LENGTH = 128
    };
    static const char *const losses[] = {[OUTPUTS_ONE_CLASS] = "softmax_cross_entropy",
                                         [OUTPUTS_ANY_LABELS] = "sigmoid_cross_entropy",
                                         [OUTPUTS_A_NUMBER] = "mse"};
    json_t *data = json_object_get(spec, "data");
    const bool reads_text = pretrained_reads_text(pretrained);
    if (pretrained_is_decoder(pretrained)) {
        decoder_defaults_fill(spec, pretrained);
        return;
    }
    if (pretrained->inputs.outputs && (!reads_text || spec_given(data, "target")))
        spec_fill(spec, "loss", json_string(losses[pretrained->inputs.outputs->meaning]));
    if (!reads_text)
        return;
    fill_column_lengths(json_object_get(data, "columns"), pretrained->inputs.length);
    json_t *corpus = language_model_claim_source(data, OBJECTIVE_MASKED);
    if (corpus)
        spec_fill(corpus, "length", json_size(size_min(pretrained->inputs.length, WINDOW_LENGTH)));
}

static bool check_keys(json_t *model, const char *path, struct error *error) {
    if (spec_given(model, "preset"))
        return fail_key(error, path, "preset", "pretrained is given too; keep one of them");
    if (spec_given(model, "layers"))
        return true;
    struct tuning_choice choice;
    static const struct key engine_keys[] = {{"folds", KEY_PICKED}, {0}};
    const struct key_set sets[] = {{tuning_keys, &choice}, {engine_keys, NULL}};
    struct tuning tuning = {0};
    const bool ok = keys_read(model, path, sets, COUNT_OF(sets), error) &&
                    tuning_read(&tuning, model, path, error);
    tuning_done(&tuning);
    return ok;
}

bool pretrained_model_expand(json_t *model, const char *path, const struct data_facts *facts,
                             size_t outputs, struct error *error) {
    if (!check_keys(model, path, error))
        return false;
    if (!facts || spec_given(model, "layers"))
        return true;
    if (!facts->pretrained)
        return fail_key(error, path, "pretrained", "has to be in the first stage too");
    const struct pretrained_task task = {facts->fields, facts->codec != NULL, outputs,
                                         pretrained_model_tune(model, facts->pretrained)};
    if (!pretrained_check_task(facts->pretrained, &task, error))
        return false;
    if (task.of_tokens && task.tune == TUNE_HEAD)
        return fail_key(error, path, "tune",
                        "\"head\" would leave the model as it is; choose \"full\" or \"lora\"");
    struct blueprint blueprint = pretrained_blueprint(facts->pretrained, &task);
    spec_fill(model, "tune", json_string(tune_names[task.tune]));
    json_object_set(model, "layers", blueprint.layers);
    blueprint_done(&blueprint);
    return true;
}

bool pretrained_model_check_stage(const json_t *model, const json_t *before, const char *path,
                                  struct error *error) {
    if (!pretrained_model_path(model) && !pretrained_model_path(before))
        return true;
    if (!json_members_equal(model, before, "pretrained"))
        return fail_key(error, path, "pretrained", "has to be the same in all stages");
    return !json_object_get(before, "lora") || json_members_equal(model, before, "lora") ||
           fail_key(error, path, json_object_get(model, "lora") ? "lora" : "tune",
                    "cannot change after a stage of \"lora\", whose adapters would be lost");
}

json_t *pretrained_model_schema(void) {
    json_t *model = SCHEMA_OBJECT(tuning_keys);
    tuning_refine_schema(model);
    json_object_set_new(model, "required", json_pack("[s]", "pretrained"));
    return model;
}

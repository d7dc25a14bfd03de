/* A whole model's folder. The small files are those of the pretrained folder, changed only where
 * training has made them untrue. */
#include "pretrained/export.h"

#include <string.h>

#include "base/json.h"
#include "pretrained/export_decoder.h"
#include "pretrained/export_weights.h"

/* config.json */

static void remove_members(json_t *object, const char *const *keys, size_t count) {
    for (size_t i = 0; i < count; i++)
        json_object_del(object, keys[i]);
}

/* Sets a member only if the object has it. Takes `value`. */
static void replace_member(json_t *object, const char *key, json_t *value) {
    if (json_object_get(object, key))
        json_object_set(object, key, value);
    json_decref(value);
}

static const char *task_class(const struct tuned_model *model) {
    if (model->of_tokens)
        return "ForMaskedLM";
    if (tuned_model_encodes_sentences(model))
        return "Model";
    return pretrained_reads_text(model->pretrained) ? "ForSequenceClassification"
                                                    : "ForImageClassification";
}

static void complete_for_transformers(json_t *config, const struct tuned_model *model) {
    const struct architecture *architecture = model->pretrained->architecture;
    json_t *class = architecture->causal_class
                        ? json_string(architecture->causal_class)
                        : json_sprintf("%s%s", architecture->stem, task_class(model));
    json_object_set_new(config, "architectures", json_pack("[o]", class));
    json_object_update_new(config, tuned_model_describe_head(model));
    json_object_set_new(config, "dtype", json_string("float32"));
}

static void complete_for_timm(json_t *config, const struct tuned_model *model) {
    const size_t outputs = model->blueprint.outputs;
    json_object_set_new(config, "num_classes", json_size(outputs));
    json_object_set_new(config, "label_names", tuned_model_output_names(model));
    replace_member(json_object_get(config, "model_args"), "num_classes", json_size(outputs));
    replace_member(json_object_get(config, "pretrained_cfg"), "num_classes", json_size(outputs));
    replace_member(config, "dtype", json_string("float32"));
}

static json_t *make_config(const struct tuned_model *model) {
    static const char *const of_old_head[] = {"id2label",    "label2id",          "num_labels",
                                              "_num_labels", "problem_type",      "finetuning_task",
                                              "label_names", "label_descriptions"};
    json_t *config = json_deep_copy(model->pretrained->config_json);
    remove_members(config, of_old_head, COUNT_OF(of_old_head));
    remove_members(json_object_get(config, "pretrained_cfg"), of_old_head, COUNT_OF(of_old_head));
    replace_member(config, "torch_dtype", json_string("float32"));
    if (model->pretrained->architecture->stem)
        complete_for_transformers(config, model);
    else
        complete_for_timm(config, model);
    return config;
}

/* The other small files */

/* Adds a file of settings whose `key` makes others cut a text where training did. */
static bool add_with_length(struct export_files *files, const struct tuned_model *model,
                            const char *name, const char *key, struct error *error) {
    json_t *given, *settings = json_object();
    const bool ok = assets_parse(model->pretrained->assets, name, &given, error);
    json_object_update_new(settings, given);
    json_object_set_new(settings, key,
                        json_size(shape_size(&model->preprocessor->fields[FIELD_INPUTS].shape)));
    export_files_add_json(files, name, settings);
    return ok;
}

static bool add_sentence_files(struct export_files *files, const struct tuned_model *model,
                               struct error *error) {
    const struct assets *assets = model->pretrained->assets;
    json_t *modules;
    if (!assets_parse(assets, MODULES_FILE, &modules, error))
        return false;
    export_files_copy(files, assets, MODULES_FILE);
    export_files_copy(files, assets, SENTENCE_OPTIONS_FILE);
    for (size_t i = 0; i < json_array_size(modules); i++)
        export_files_copy(files, assets, sentence_module_config(modules, i).text);
    const bool has_settings = modules || assets_find(assets, SENTENCE_CONFIG_FILE);
    json_decref(modules);
    return !has_settings ||
           add_with_length(files, model, SENTENCE_CONFIG_FILE, "max_seq_length", error);
}

static bool add_preprocessing(struct export_files *files, const struct tuned_model *model,
                              struct error *error) {
    const struct assets *assets = model->pretrained->assets;
    if (!pretrained_reads_text(model->pretrained)) {
        export_files_copy(files, assets, PROCESSOR_FILE);
        return true;
    }
    if (pretrained_is_decoder(model->pretrained))
        return export_decoder_files(files, model, error);
    export_files_copy(files, assets, TOKENIZER_FILE);
    export_files_copy(files, assets, SPECIAL_TOKENS_FILE);
    return add_with_length(files, model, TOKENIZER_CONFIG_FILE, "model_max_length", error) &&
           add_sentence_files(files, model, error);
}

/* Weights */

static bool has_link_to(const struct blueprint *blueprint, const char *theirs) {
    for (size_t i = 0; i < blueprint->link_count; i++)
        if (strcmp(blueprint->links[i].theirs.text, theirs) == 0)
            return true;
    return false;
}

static void add_spares(struct weight_export *export, const struct tuned_model *model) {
    for (const char *const *name = model->pretrained->architecture->spares; name && *name; name++) {
        const struct weight_link link = {key_path(ASSETS_PREFIX "%s", spare_name(*name).text),
                                         key_path("%s", *name), LAYOUT_SAME, .span = 1, .parts = 1};
        if (tuned_model_find(model, link.ours.text) && !has_link_to(&model->blueprint, *name))
            weight_export_add(export, tuned_model_prefix(model), &link);
    }
}

static bool add_weights(struct export_files *files, const struct tuned_model *model,
                        struct error *error) {
    const bool head_is_apart = tuned_model_encodes_sentences(model);
    struct weight_export export = {0};
    for (size_t i = 0; i < model->blueprint.link_count; i++) {
        const struct weight_link *link = &model->blueprint.links[i];
        if (!link->outside || !head_is_apart)
            weight_export_add(&export, link->outside ? "" : tuned_model_prefix(model), link);
    }
    add_spares(&export, model);
    return weight_export_finish(&export, files, WEIGHTS_FILE, model, error) &&
           (!head_is_apart || export_sentence_head(files, model, error));
}

bool export_folder(struct export_files *files, const struct tuned_model *model,
                   struct error *error) {
    export_files_add_json(files, CONFIG_FILE, make_config(model));
    return add_preprocessing(files, model, error) && add_weights(files, model, error);
}

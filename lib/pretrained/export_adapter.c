/* A PEFT adapter. It names modules as transformers 5 has them in memory, since PEFT 0.22 does not
 * rename those of ViT and DINOv2 as it loads one. */
#include "pretrained/export.h"

#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "pretrained/adapter.h"
#include "pretrained/export_decoder.h"
#include "pretrained/export_weights.h"

struct adapter_export {
    const struct tuned_model *model;
    struct weight_export weights;
    json_t *targets, *saved; /* arrays of modules' names */
    bool has_inputs_first;
};

/* Adds a name to a list, unless it is its last one. */
static void list_module(json_t *modules, const char *name) {
    const json_t *last = json_array_get(modules, json_array_size(modules) - 1);
    if (!last || strcmp(json_string_value(last), name) != 0)
        json_array_append_new(modules, json_string(name));
}

/* The whole name of the module that holds a link's tensor. */
static struct key_path module_of(const struct tuned_model *model, const struct weight_link *link) {
    const char *tensor = link->theirs.text;
    const struct key_path name = key_path("%s%.*s", link->outside ? "" : tuned_model_prefix(model),
                                          (int)(strrchr(tensor, '.') - tensor), tensor);
    return architecture_name_in_memory(model->pretrained->architecture, name.text);
}

static void add_tensor(struct adapter_export *export, const char *ours, const char *module,
                       const char *member, enum weight_layout layout) {
    const struct weight_link link = {key_path("%s", ours), key_path("%s.%s", module, member),
                                     layout, .span = 1, .parts = 1};
    weight_export_add(&export->weights, PEFT_PREFIX, &link);
}

static void add_adapter(struct adapter_export *export, const struct weight_link *link,
                        const struct adapter_names *names) {
    const struct key_path module = module_of(export->model, link);
    add_tensor(export, names->a.text, module.text, "lora_A.weight", LAYOUT_OUTPUTS_FIRST);
    add_tensor(export, names->b.text, module.text, "lora_B.weight", LAYOUT_OUTPUTS_FIRST);
    list_module(export->targets, module.text);
    export->has_inputs_first |= link->layout == LAYOUT_INPUTS_FIRST;
}

/* PEFT saves whole modules. So the decoder that has the bias comes with the table that it shares.
 */
static void add_masked_decoder(struct adapter_export *export, const struct weight_link *bias) {
    const char *module = export->model->pretrained->architecture->masked_decoder;
    add_tensor(export, "tokens/embedding", module, "weight", LAYOUT_SAME);
    add_tensor(export, bias->ours.text, module, "bias", LAYOUT_SAME);
    list_module(export->saved, module);
}

/* PEFT always saves a "classifier" as one module, so the parts of RoBERTa's may not be listed. */
static void add_head_weight(struct adapter_export *export, const struct weight_link *link) {
    const struct key_path module = module_of(export->model, link);
    add_tensor(export, link->ours.text, module.text, strrchr(link->theirs.text, '.') + 1,
               link->layout);
    list_module(export->saved, text_after(module.text, "classifier.") ? "classifier" : module.text);
}

static void add_link(struct adapter_export *export, const struct weight_link *link) {
    struct adapter_names adapter;
    if (tuned_model_find_adapter(export->model, link, &adapter))
        add_adapter(export, link, &adapter);
    else if (strcmp(link->ours.text, "head_tokens/bias") == 0)
        add_masked_decoder(export, link);
    else if (text_after(link->ours.text, HEAD_PREFIX) &&
             !tuned_model_encodes_sentences(export->model))
        add_head_weight(export, link);
}

/* PEFT has none for images or for masked tokens. */
static const char *task_type(const struct tuned_model *model) {
    if (tuned_model_encodes_sentences(model))
        return "FEATURE_EXTRACTION";
    if (pretrained_is_decoder(model->pretrained))
        return "CAUSAL_LM";
    return pretrained_reads_text(model->pretrained) && !model->of_tokens ? "SEQ_CLS" : NULL;
}

/* Takes the export's two lists. */
static json_t *make_config(const struct adapter_export *export) {
    const struct tuned_model *model = export->model;
    const struct lora_settings *lora = &model->tuning.lora;
    return json_pack("{s:s, s:s?, s:o, s:o, s:f, s:f, s:s, s:b, s:b, s:o, s:o}", "peft_type",
                     "LORA", "task_type", task_type(model), "base_model_name_or_path",
                     json_text(model->pretrained->path.text), "r", json_size(lora->rank),
                     "lora_alpha", lora->alpha, "lora_dropout", lora->dropout, "bias", "none",
                     "fan_in_fan_out", export->has_inputs_first, "inference_mode", true,
                     "target_modules", export->targets, "modules_to_save", export->saved);
}

bool export_adapter(struct export_files *files, const struct tuned_model *model,
                    struct error *error) {
    struct adapter_export export = {model, .targets = json_array(), .saved = json_array()};
    for (size_t i = 0; i < model->blueprint.link_count; i++)
        add_link(&export, &model->blueprint.links[i]);
    export_files_add_json(files, ADAPTER_CONFIG_FILE, make_config(&export));
    if (!model->of_tokens)
        export_files_add_json(files, LABELS_FILE, tuned_model_describe_head(model));
    if (pretrained_is_decoder(model->pretrained) && !export_decoder_files(files, model, error))
        return false;
    return weight_export_finish(&export.weights, files, ADAPTER_WEIGHTS_FILE, model, error) &&
           (!tuned_model_encodes_sentences(model) || export_sentence_head(files, model, error));
}

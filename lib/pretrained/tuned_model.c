/* Finding a stored model's blueprint again, and checking that the model still follows it. */
#include "pretrained/tuned_model.h"

#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "params/weights.h"

#define USE_ONNX "export it as ONNX"

const struct tensor *tuned_model_find(const struct tuned_model *model, const char *name) {
    if (text_after(name, ASSETS_PREFIX))
        return safetensors_find(model->file, name);
    const struct tree *leaf = tree_get(model->weights, name);
    return leaf && leaf->kind == TREE_LEAF ? leaf->tensor.data : NULL;
}

/* Projections that share a kernel each have an adapter of their own, which is named beside it. */
bool tuned_model_find_adapter(const struct tuned_model *model, const struct weight_link *link,
                              struct adapter_names *names) {
    const char *ours = link->ours.text;
    if (model->tuning.tune != TUNE_LORA || !text_ends_with(ours, "/kernel"))
        return false;
    struct key_path layer = key_path("%.*s", (int)(strlen(ours) - strlen("/kernel")), ours);
    if (link->projection)
        layer = key_path("%.*s/%s", (int)(strrchr(layer.text, '/') - layer.text), layer.text,
                         link->projection);
    *names = (struct adapter_names){key_path("%s/lora_a", layer.text),
                                    key_path("%s/lora_b", layer.text)};
    return tuned_model_find(model, names->a.text) && tuned_model_find(model, names->b.text);
}

/* Checks */

static bool check_one_input(const struct field *fields, struct error *error) {
    return (!shape_size(&fields[FIELD_NUMBERS].shape) &&
            !shape_size(&fields[FIELD_CATEGORIES].shape)) ||
           fail(error, ERROR_UNSUPPORTED,
                "the model's head reads other columns besides the text, and no Hugging Face class "
                "has such a head") ||
           fail_hint(error, USE_ONNX);
}

static bool refuse_changed(const char *what, const char *name, struct error *error) {
    error_set(error, ERROR_UNSUPPORTED,
              "the model's %s \"%s\" is not as `pretrained` makes it, so no Hugging Face class "
              "computes the model",
              what, name);
    return fail_hint(error, USE_ONNX);
}

/* A copy of the layers without their dropout, which does nothing in a prediction. */
static json_t *without_dropout(const json_t *layers) {
    json_t *kept = json_array();
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const json_t *layer = json_array_get(layers, i);
        const char *type = json_string_value(json_object_get(layer, "type"));
        if (type && strcmp(type, "dropout") == 0)
            continue;
        json_t *copy = json_deep_copy(layer);
        json_object_del(json_array_get(json_object_get(copy, "layers"), 0), "dropout");
        json_array_append_new(kept, copy);
    }
    return kept;
}

static bool compare_layers(const json_t *given, const json_t *wanted, struct error *error) {
    for (size_t i = 0; i < size_max(json_array_size(given), json_array_size(wanted)); i++) {
        const json_t *layer = json_array_get(given, i), *other = json_array_get(wanted, i);
        const char *name = json_string_value(json_object_get(layer ? layer : other, "name"));
        if (!json_equal(layer, other))
            return refuse_changed("layer", name ? name : "", error);
    }
    return true;
}

/* A spec may list layers of its own beside `pretrained`. They have their defaults written in, so an
 * engine first does the same for the blueprint's. */
static bool check_layers(const struct tuned_model *model, const struct engine_spec *spec,
                         struct error *error) {
    struct engine_spec usual = *spec;
    usual.model = json_deep_copy(spec->model);
    json_object_set(usual.model, "layers", model->blueprint.layers);
    struct engine *engine = engine_new(&usual, error);
    json_t *given = without_dropout(json_object_get(spec->model, "layers"));
    json_t *wanted = without_dropout(json_object_get(usual.model, "layers"));
    const bool ok = engine && compare_layers(given, wanted, error);
    json_decref(wanted);
    json_decref(given);
    engine_free(engine);
    json_decref(usual.model);
    return ok;
}

static bool check_weights(const struct tuned_model *model, struct error *error) {
    for (size_t i = 0; i < model->blueprint.link_count; i++) {
        const struct weight_link *link = &model->blueprint.links[i];
        const struct tensor *ours = tuned_model_find(model, link->ours.text);
        if (link->layout != LAYOUT_COUNTER && (!ours || shape_last(&ours->shape) % link->parts))
            return refuse_changed("weight", link->ours.text, error);
    }
    return true;
}

/* Opening */

static size_t count_outputs(const struct loss *loss) {
    return size_max(loss->outputs, loss->type->kind == OUTPUT_BINARY ? 2 : 1);
}

bool tuned_model_init(struct tuned_model *model, const struct engine *engine,
                      const struct engine_spec *spec, const struct preprocessor *preprocessor,
                      const struct safetensors *file, struct error *error) {
    *model = (struct tuned_model){file, preprocessor, engine->loss};
    const char *base = json_string_value(json_object_get(spec->model, "pretrained"));
    if (!base || !preprocessor->assets)
        return fail(error, ERROR_UNSUPPORTED,
                    "only a model that was trained with model.pretrained has this format") ||
               fail_hint(error, "export it as safetensors or ONNX");
    if (engine->first_model)
        return fail(error, ERROR_UNSUPPORTED, "no Hugging Face class computes a model %s",
                    engine->folds ? "with folds" : "of trees") ||
               fail_hint(error, USE_ONNX);
    if (!check_one_input(preprocessor->fields, error) ||
        !tuning_read(&model->tuning, spec->model, spec->model_path.text, error))
        return false;
    model->pretrained = pretrained_from_assets(preprocessor->assets, base, error);
    model->weights = model->pretrained ? weights_of_file(file, error) : NULL;
    if (!model->weights)
        return false;
    model->of_tokens = pretrained_predicts_tokens(model->pretrained, engine->loss->vocabulary);
    const struct pretrained_task task = {preprocessor->fields, model->of_tokens,
                                         engine->loss->outputs, model->tuning.tune};
    model->blueprint = pretrained_blueprint(model->pretrained, &task);
    model->blueprint.outputs = count_outputs(engine->loss);
    return check_layers(model, spec, error) && check_weights(model, error);
}

void tuned_model_done(struct tuned_model *model) {
    tree_free(model->weights);
    blueprint_done(&model->blueprint);
    tuning_done(&model->tuning);
    pretrained_close(model->pretrained);
}

/* The head */

json_t *tuned_model_output_names(const struct tuned_model *model) {
    const struct label_names *labels = &model->preprocessor->labels;
    const size_t count = model->blueprint.outputs;
    if (json_array_size(labels->names) == count)
        return json_deep_copy(labels->names);
    if (count == 1 && labels->target)
        return json_pack("[o]", json_text(labels->target));
    json_t *names = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(names, json_sprintf("LABEL_%zu", i));
    return names;
}

static const char *problem_type(const struct loss *loss) {
    if (loss->type->kind == OUTPUT_VALUES)
        return "regression";
    return loss->type->kind == OUTPUT_BINARY && loss->outputs > 1 ? "multi_label_classification"
                                                                  : "single_label_classification";
}

json_t *tuned_model_describe_head(const struct tuned_model *model) {
    if (model->of_tokens)
        return json_object();
    json_t *names = tuned_model_output_names(model), *by_id = json_object(), *ids = json_object();
    for (size_t i = 0; i < json_array_size(names); i++) {
        json_t *name = json_array_get(names, i);
        json_object_set(by_id, key_path("%zu", i).text, name);
        json_object_set_new(ids, json_string_value(name), json_size(i));
    }
    json_decref(names);
    return json_pack("{s:o, s:o, s:s}", "id2label", by_id, "label2id", ids, "problem_type",
                     problem_type(model->loss));
}

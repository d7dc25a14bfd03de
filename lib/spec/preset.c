/* The table of presets, and what they share. Any thread. */
#include "spec/preset.h"

#include <stdarg.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/schema.h"
#include "data/features/table_preprocessor.h"
#include "data/images/image_reader.h"
#include "engine/encoded/encoded.h"

static const struct preset *const presets[] = {&tabular_preset, &matrix_factorization_preset,
                                               &dlrm_preset,    &gpt_preset,
                                               &bert_preset,    &sasrec_preset,
                                               &vit_preset,     &resnet_preset,
                                               &mlp_preset,     &trees_preset,
                                               &auto_preset};

static const char *preset_name_at(size_t index) {
    return index < COUNT_OF(presets) ? presets[index]->name : NULL;
}

const struct preset *preset_of(const json_t *model) {
    const char *name = json_string_value(json_object_get(model, "preset"));
    for (size_t i = 0; name && i < COUNT_OF(presets); i++)
        if (strcmp(presets[i]->name, name) == 0)
            return presets[i];
    return NULL;
}

const struct preset *preset_of_engine(const json_t *model) {
    for (size_t i = 0; i < COUNT_OF(presets); i++)
        if (presets[i]->model_key && spec_given(model, presets[i]->model_key))
            return presets[i];
    return NULL;
}

void preset_prepare_table(json_t *spec) {
    json_t *data = spec_given(spec, "data");
    if (!spec_given(data, "target"))
        return;
    if (!spec_given(spec_given(spec, "model"), "pretrained"))
        spec_fill(data, "text", json_string("ngrams"));
    spec_fill(data, "numbers", json_string("knots"));
}

void data_facts_take(struct data_facts *facts, const struct preprocessor *preprocessor) {
    facts->encoder = preprocessor_encoder(preprocessor);
    facts->has_images = preprocessor_is_of_images(preprocessor);
    facts->codec = preprocessor ? preprocessor->codec : NULL;
}

size_t data_facts_classes(const struct data_facts *facts) {
    return facts->encoder ? encoder_classes(facts->encoder) : facts->fields[FIELD_LABELS].ids;
}

bool data_facts_give_defaults(const struct data_facts *facts) {
    return facts->encoder || facts->pretrained;
}

static const struct key name_key = {
    "preset", KEY_CHOICE, 0, "a model by name", .required = true, .choice_at = preset_name_at};

static const struct key common_keys[] = {{"preset", KEY_PICKED}, {"folds", KEY_PICKED}, {0}};

bool preset_expand(json_t *model, const char *path, const struct data_facts *facts, size_t outputs,
                   struct error *error) {
    int index;
    if (json_is_array(json_object_get(model, "layers")))
        return fail_key(error, path, "preset", "layers are given too; keep one of them");
    if (!keys_read_one(model, path, &name_key, &index, error))
        return false;
    const struct preset *preset = presets[index];
    if (facts && preset->needs_table && !facts->encoder)
        return fail_key(error, path, "preset", "is for tables, and the data is none");
    if (facts && preset->needs_table && encoder_text(facts->encoder) && !facts->encoder->tokenized)
        return fail_key(error, path, "preset", "cannot read the text column \"%s\"; \"bert\" can",
                        encoder_text(facts->encoder)->name);
    void *settings = memory_new(1, preset->settings_size);
    const struct key_set sets[] = {{common_keys, NULL}, {preset->keys, settings}};
    json_t *expanded = json_pack("{s:O*}", "folds", spec_given(model, "folds"));
    const struct draft draft = {json_array(), path, facts, outputs, model, expanded};
    if (!preset->model_key)
        json_object_set(expanded, "layers", draft.layers);
    bool ok = keys_read(model, path, sets, COUNT_OF(sets), error) &&
              (!facts || preset->expand(&draft, settings, error));
    if (ok && facts) {
        json_object_clear(model);
        json_object_update(model, expanded);
    }
    json_decref(expanded);
    json_decref(draft.layers);
    free(settings);
    return ok;
}

json_t *spec_given(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

bool spec_is_a(const json_t *value, const char *type) {
    const char *name =
        json_string_value(json_is_object(value) ? json_object_get(value, "type") : value);
    return name && strcmp(name, type) == 0;
}

json_t *spec_fill(json_t *object, const char *key, json_t *value) {
    if (spec_given(object, key))
        json_decref(value);
    else
        json_object_set_new(object, key, value);
    return json_object_get(object, key);
}

void draft_add(const struct draft *draft, const char *name, const char *type, const char *format,
               ...) {
    json_t *layer = json_pack("{s:s, s:s}", "name", name, "type", type);
    va_list arguments;
    va_start(arguments, format);
    json_object_update_new(layer, json_vpack_ex(NULL, 0, format, arguments));
    va_end(arguments);
    json_array_append_new(draft->layers, layer);
}

struct key_path draft_add_stack(const struct draft *draft, const char *stem, const char *input,
                                const struct shape *units, const char *activation, double dropout) {
    struct key_path name = {0};
    for (size_t i = 0; i < units->rank; i++) {
        name = key_path("%s_%zu", stem, i);
        draft_add(draft, name.text, "dense", "{s:s*, s:o, s:s}", "inputs", i ? NULL : input,
                  "units", json_size(units->dims[i]), "activation", activation);
        if (dropout == 0)
            continue;
        name = key_path("%s_%zu_dropout", stem, i);
        draft_add(draft, name.text, "dropout", "{s:f}", "rate", dropout);
    }
    return name;
}

const char *draft_add_features(const struct draft *draft, size_t width) {
    const struct field *fields = draft->facts->encoder->fields,
                       *categories = &fields[FIELD_CATEGORIES];
    size_t ids = 0;
    for (size_t i = 0; i < categories->column_count; i++)
        ids += categories->columns[i].ids;
    if (ids == 0)
        return "inputs";
    draft_add(draft, "embedding", "embedding", "{s:s, s:o, s:b, s:f, s:f}", "inputs", "categories",
              "width", json_size(width), "sparse", ids > DENSE_IDS_MAX, "deviation", 0.05,
              "unknown_rate", 0.02);
    if (shape_size(&fields[FIELD_INPUTS].shape) == 0)
        return "embedding";
    draft_add(draft, "features", "concat", "{s:[ss]}", "inputs", "inputs", "embedding");
    return "features";
}

static bool is_text(const json_t *value, const char *text) {
    return json_is_string(value) && strcmp(json_string_value(value), text) == 0;
}

/* Layers that say where a table's fields go, or that have the names needed here, are left alone. */
static bool arranges_itself(const json_t *layer) {
    const json_t *inputs = json_object_get(layer, "inputs"), *name = json_object_get(layer, "name");
    bool found = is_text(name, "embedding") || is_text(name, "features") ||
                 is_text(json_object_get(layer, "type"), "embedding");
    for (size_t i = 0; i <= json_array_size(inputs); i++) {
        const json_t *input = i ? json_array_get(inputs, i - 1) : inputs;
        found |= is_text(input, "inputs") || is_text(input, "categories");
    }
    return found;
}

size_t preset_imply_layers(json_t *model, const struct data_facts *facts) {
    json_t *layers = json_object_get(model, "layers");
    bool wanted = false;
    for (size_t i = 0; facts && facts->encoder && i < facts->encoder->feature_count; i++)
        wanted |= feature_is_of_ids(&facts->encoder->features[i]) && json_array_size(layers) > 0;
    for (size_t i = 0; i < json_array_size(layers); i++)
        wanted &= !arranges_itself(json_array_get(layers, i));
    if (!wanted)
        return 0;
    const struct draft draft = {.layers = json_array(), .facts = facts};
    draft_add_features(&draft, 8);
    size_t count = json_array_size(draft.layers);
    json_array_extend(draft.layers, layers);
    json_object_set_new(model, "layers", draft.layers);
    return count;
}

static json_t *variant_schema(size_t index) {
    json_t *model = SCHEMA_OBJECT(common_keys, presets[index]->keys);
    if (presets[index]->model_key)
        encoded_add_schema(model);
    return model;
}

json_t *preset_schema(void) {
    struct key key = name_key;
    key.required = false; /* a table brings one of its own */
    return schema_variants(&key, variant_schema);
}

size_t preset_room_for_items(const json_t *model) {
    const json_t *layers = json_object_get(model, "layers");
    size_t room = SIZE_MAX;
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const json_t *ids = json_object_get(json_array_get(layers, i), "vocabulary");
        if (json_number_value(ids) >= 1)
            room = size_min(room, (size_t)fmin(json_number_value(ids), IDS_MAX));
    }
    return room;
}

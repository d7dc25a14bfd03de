/* Gathers the modules' schemas under the names by which they refer to each other. Any thread. */
#include "spec/spec_schema.h"

#include "base/memory.h"
#include "base/schema.h"
#include "engine/encoded/encoded.h"
#include "spec/preset.h"
#include "spec/pretrained_model.h"
#include "spec/spec.h"
#include "spec/sweep_spec.h"
#include "spec/top_level.h"

/* A model is that of one of the engines, or a preset. */
static json_t *model_schema(void) {
    json_t *schema = preset_schema();
    for (size_t i = 0; engine_types[i]; i++) {
        json_t *model = engine_types[i]->schema("Model");
        if (engine_types[i]->takes_encoder)
            encoded_add_schema(model);
        json_array_insert_new(json_object_get(schema, "anyOf"), i, model);
    }
    json_array_append_new(json_object_get(schema, "anyOf"), pretrained_model_schema());
    json_t *variant;
    size_t index;
    json_array_foreach(json_object_get(schema, "anyOf"), index, variant) {
        schema_add(variant, engine_folds_key.name, engine_folds_key.help,
                   schema_value(&engine_folds_key));
    }
    return schema;
}

/* That of the first engine that defines the name. */
static json_t *engine_schema(const char *name) {
    json_t *schema = NULL;
    for (size_t i = 0; !schema && engine_types[i]; i++)
        schema = engine_types[i]->schema(name);
    return schema;
}

static const struct {
    const char *name;
    json_t *(*schema)(void); /* NULL where an engine defines it */
    bool patched;            /* a stage can change a part of it */
} definitions[] = {
    {"Data", data_spec_schema, true},
    {"Source", source_schema, true},
    {"Column", column_spec_schema, true},
    {"Model", model_schema, true},
    {"Layer", NULL},
    {"Loss", loss_schema},
    {"Metric", metric_schema},
    {"Optimizer", NULL, true},
    {"Schedule", NULL, true},
    {"Group", NULL},
    {"Trainer", trainer_spec_schema},
    {"Stage", stage_spec_schema},
    {"Checkpoints", watch_spec_schema},
    {"PredictData", scoring_data_schema},
    {"From", model_reference_schema},
    {"Publish", publish_spec_schema},
    {"Sweep", sweep_spec_schema},
};

json_t *spec_schema(void) {
    json_t *parts = json_object();
    for (size_t i = 0; i < COUNT_OF(definitions); i++) {
        json_t *part =
            definitions[i].schema ? definitions[i].schema() : engine_schema(definitions[i].name);
        json_object_set_new(parts, definitions[i].name, part);
        if (definitions[i].patched)
            json_object_set_new(parts, key_path("%sPatch", definitions[i].name).text,
                                schema_patch(part));
    }
    json_t *schema =
        json_pack("{s:s, s:s}", "$schema", "https://json-schema.org/draft/2020-12/schema", "title",
                  "traind job");
    json_object_update_new(schema, top_level_schema());
    json_object_set_new(schema, "$defs", parts);
    return schema;
}

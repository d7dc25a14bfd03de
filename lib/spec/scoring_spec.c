/* Reads and checks those parts of a spec. Any thread. */
#include "spec/scoring_spec.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "base/schema.h"
#include "base/text.h"
#include "spec/trainer_spec.h"

enum {
    KEPT_COLUMNS_MAX = 1000
};

static const struct key reference_keys[] = {
    {"model", KEY_NAME, offsetof(struct model_reference, model), "a named model"},
    {"version", KEY_SIZE, offsetof(struct model_reference, version),
     "which of its versions; by default the current one", .min = 1, .max = 1e9},
    {"job", KEY_NAME, offsetof(struct model_reference, job), "the id of a job"},
    {"checkpoint", KEY_PICKED, 0, "which of its checkpoints; by default the best"},
    {0},
};

static const struct key data_keys[] = {
    {"predict", KEY_OBJECT, offsetof(struct scoring_spec, source),
     "the table or the folder of images to score", .required = true},
    {"keep_columns", KEY_LIST, offsetof(struct scoring_spec, keep_columns),
     "the columns, such as ids, to copy to the predictions", .max = KEPT_COLUMNS_MAX},
    {0},
};

static const struct key publish_keys[] = {
    {"model", KEY_NAME, offsetof(struct publish_spec, model),
     "the named model whose current version the result becomes", .required = true},
    {"if_better", KEY_BOOL, offsetof(struct publish_spec, if_better),
     "whether it first has to beat the current version", .fallback = "false"},
    {0},
};

static bool read_checkpoint(struct model_reference *reference, const json_t *value,
                            const char *path, struct error *error) {
    const char *word = json_string_value(value);
    if (word && (strcmp(word, "best") == 0 || strcmp(word, "latest") == 0))
        return text_format(reference->checkpoint, sizeof reference->checkpoint, "%s", word);
    if (json_is_integer(value) && json_integer_value(value) > 0)
        return text_format(reference->checkpoint, sizeof reference->checkpoint,
                           "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    return !value || json_is_null(value) ||
           fail_key(error, path, "checkpoint", "expected \"best\", \"latest\" or a step");
}

bool model_reference_read(struct model_reference *reference, json_t *object, const char *path,
                          struct error *error) {
    *reference = (struct model_reference){0};
    if (!keys_read(object, path, &(struct key_set){reference_keys, reference}, 1, error) ||
        !read_checkpoint(reference, json_object_get(object, "checkpoint"), path, error))
        return false;
    if (reference->job && (reference->model || reference->version))
        return fail_key(error, path, reference->model ? "model" : "version",
                        "cannot go with \"job\"");
    return reference->job || !*reference->checkpoint ||
           fail_key(error, path, "checkpoint", "goes only with \"job\"");
}

static bool check_kept(const json_t *names, struct error *error) {
    for (size_t i = 0; i < json_array_size(names); i++) {
        const json_t *name = json_array_get(names, i);
        const struct key_path key = key_path("keep_columns[%zu]", i);
        if (json_string_length(name) == 0)
            return fail_key(error, "data", key.text, "expected the name of a column");
        for (size_t earlier = 0; earlier < i; earlier++)
            if (json_equal(name, json_array_get(names, earlier)))
                return fail_key(error, "data", key.text, "is listed twice");
    }
    return true;
}

bool scoring_spec_read(struct scoring_spec *scoring, json_t *spec, struct error *error) {
    json_t *from = json_object_get(spec, "from"), *data = json_object_get(spec, "data");
    const json_t *threshold = json_object_get(spec, "threshold");
    *scoring = (struct scoring_spec){.threshold = threshold ? json_number_value(threshold) : NAN};
    if (from && !model_reference_read(&scoring->from, from, "from", error))
        return false;
    if (!scoring->from.model && !scoring->from.job) {
        error_set_key(error, "", "from", "has to name a \"model\" or a \"job\"");
        return fail_hint(error, "as in \"from\": {\"model\": \"churn\"}");
    }
    if (!data)
        return fail_key(error, "", "data", "is required");
    return keys_read(data, "data", &(struct key_set){data_keys, scoring}, 1, error) &&
           check_kept(scoring->keep_columns, error);
}

bool publish_spec_read(struct publish_spec *publish, json_t *object, struct error *error) {
    return keys_read(object, "publish", &(struct key_set){publish_keys, publish}, 1, error);
}

json_t *model_reference_schema(void) {
    json_t *schema = SCHEMA_OBJECT(reference_keys);
    schema_refine(schema, "checkpoint", chosen_checkpoint_schema());
    return schema;
}

json_t *scoring_data_schema(void) {
    json_t *schema = SCHEMA_OBJECT(data_keys);
    schema_refine(schema, "predict", schema_ref("Source"));
    schema_refine_items(schema, "keep_columns", schema_type("string"));
    return schema;
}

json_t *publish_spec_schema(void) {
    return SCHEMA_OBJECT(publish_keys);
}

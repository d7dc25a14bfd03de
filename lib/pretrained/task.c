/* Fitting a pretrained model to a task: its blueprint, with the head that the task calls for. */
#include <string.h>

#include "base/json.h"
#include "pretrained/output_layer.h"
#include "pretrained/pretrained.h"

enum {
    OUTPUTS_MAX = 1 << 17,
    COLUMN_EMBEDDING_WIDTH = 8,
    COLUMN_HIDDEN_UNITS = 256,
};

bool pretrained_refuse_table(const struct pretrained *pretrained, struct error *error) {
    error_set_key(error, "model", "pretrained",
                  "%s is a language model, which learns from a text or from conversations",
                  pretrained->path.text);
    return fail_hint(error, "give data.train the format \"text\" or \"chat\", and no target; to "
                            "classify a table's texts, take an encoder such as all-MiniLM-L6-v2");
}

static bool check_text(const struct pretrained *pretrained, const struct pretrained_task *task,
                       struct error *error) {
    const size_t length = shape_size(&task->fields[FIELD_INPUTS].shape);
    if (length > pretrained->length_max)
        return fail_key(error, "model", "pretrained",
                        "has positions for %zu tokens, but the data's length is %zu",
                        pretrained->length_max, length);
    if (pretrained_is_decoder(pretrained))
        return task->of_tokens || pretrained_refuse_table(pretrained, error);
    return !task->of_tokens || pretrained->config.is_tied ||
           fail_key(error, "model", "pretrained",
                    "tie_word_embeddings: false is not supported for masked tokens");
}

bool pretrained_check_task(const struct pretrained *pretrained, const struct pretrained_task *task,
                           struct error *error) {
    if (pretrained_reads_text(pretrained))
        return check_text(pretrained, task, error);
    const struct image_size size = pretrained->processor.conversion.size;
    const struct shape wanted = {3, {size.height, size.width, size.channels}};
    const struct shape *given = &task->fields[FIELD_INPUTS].shape;
    const size_t patch = pretrained->config.patch;
    if (!shape_equal(given, &wanted))
        return fail_key(error, "model", "pretrained",
                        "reads images of shape %s, but the inputs have shape %s",
                        shape_text(&wanted).text, shape_text(given).text);
    if (patch && (size.height % patch || size.width % patch))
        return fail_key(error, "model", "pretrained",
                        "its images of %zu by %zu are no whole number of patches of %zu",
                        size.height, size.width, patch);
    return patch || task->tune != TUNE_LORA ||
           fail_key(error, "model", "tune",
                    "\"lora\" is for transformers; choose \"head\" or \"full\"");
}

static const char *last_name(const struct blueprint *blueprint) {
    const json_t *last = json_array_get(blueprint->layers, json_array_size(blueprint->layers) - 1);
    return json_string_value(json_object_get(last, "name"));
}

/* A table's other columns meet the text in a hidden layer, so that one can change what the other
 * means. No folder has such a head, so it has no links. */
static void add_columns_head(struct blueprint *blueprint, const struct field *fields) {
    json_t *inputs = json_pack("[s]", last_name(blueprint));
    if (shape_size(&fields[FIELD_NUMBERS].shape))
        json_array_append_new(inputs, json_string(field_name(FIELD_NUMBERS)));
    if (shape_size(&fields[FIELD_CATEGORIES].shape)) {
        blueprint_add(blueprint, "head_categories", "embedding", "{s:s, s:i, s:f}", "inputs",
                      field_name(FIELD_CATEGORIES), "width", COLUMN_EMBEDDING_WIDTH, "unknown_rate",
                      0.02);
        json_array_append_new(inputs, json_string("head_categories"));
    }
    blueprint_add(blueprint, "head_features", "concat", "{s:o}", "inputs", inputs);
    blueprint_add(blueprint, "head_hidden", "dense", "{s:i, s:s}", "units", COLUMN_HIDDEN_UNITS,
                  "activation", "relu");
    blueprint_add_dropout(blueprint, "head_dropout", 0.1);
    blueprint_add(blueprint, OUTPUT_LAYER, "dense", "{s:o}", "units",
                  json_size(blueprint->outputs));
}

static void add_pooling(struct blueprint *blueprint, const struct pretrained *pretrained) {
    const struct model_config *config = &pretrained->config;
    if (pretrained->pooling.count)
        sentence_pooling_add(blueprint, &pretrained->pooling);
    else
        pretrained->architecture->add_pooling(blueprint, config);
    blueprint->in_head = true;
    sentence_pooling_add_gain(blueprint, &pretrained->pooling, config);
}

static void add_head(struct blueprint *blueprint, const struct pretrained *pretrained,
                     const struct field *fields) {
    add_pooling(blueprint, pretrained);
    if (shape_size(&fields[FIELD_NUMBERS].shape) || shape_size(&fields[FIELD_CATEGORIES].shape))
        add_columns_head(blueprint, fields);
    else if (pretrained->pooling.count)
        blueprint_add_dense(blueprint, OUTPUT_LAYER, "linear", blueprint->outputs, NULL);
    else
        pretrained->architecture->add_classifier(blueprint, &pretrained->config);
}

struct blueprint pretrained_blueprint(const struct pretrained *pretrained,
                                      const struct pretrained_task *task) {
    struct blueprint blueprint = {.layers = json_array(),
                                  .trains_body = task->tune != TUNE_HEAD,
                                  .outputs = task->outputs,
                                  .input_gain = 1};
    if (!pretrained_reads_text(pretrained))
        image_processor_add_layer(&blueprint, &pretrained->processor);
    pretrained->architecture->add_body(&blueprint, &pretrained->config);
    blueprint.in_head = task->of_tokens;
    if (task->of_tokens)
        pretrained->architecture->add_token_head(&blueprint, &pretrained->config);
    else
        add_head(&blueprint, pretrained, task->fields);
    return blueprint;
}

json_t *pretrained_frozen_body(const struct pretrained *pretrained) {
    struct blueprint blueprint = {.layers = json_array(), .input_gain = 1};
    pretrained->architecture->add_body(&blueprint, &pretrained->config);
    add_pooling(&blueprint, pretrained);
    json_t *layers = json_incref(blueprint.layers);
    blueprint_done(&blueprint);
    return layers;
}

/* The rows of its last layer's kernel, or 0 if it has no such layer. */
static size_t count_outputs(const struct pretrained *pretrained) {
    struct field fields[FIELD_COUNT] = {0};
    fields_clear_optional(fields);
    struct blueprint blueprint =
        pretrained_blueprint(pretrained, &(struct pretrained_task){fields, .outputs = 1});
    const struct tensor *kernel = NULL;
    for (size_t i = 0; i < blueprint.link_count; i++)
        if (strcmp(blueprint.links[i].ours.text, OUTPUT_LAYER "/kernel") == 0)
            kernel = pretrained_find(pretrained, blueprint.links[i].theirs.text, true).tensor;
    blueprint_done(&blueprint);
    return kernel && kernel->shape.rank == 2 && kernel->shape.dims[1] ? kernel->shape.dims[0] : 0;
}

void pretrained_use_as_is(struct pretrained *pretrained, bool sigmoids) {
    static const char *const of_head[] = {"id2label", "label_names", "problem_type"};
    json_t *config = pretrained->config_json;
    const size_t count = pretrained_is_decoder(pretrained) ? 0 : count_outputs(pretrained);
    if (count == 0 || count > OUTPUTS_MAX)
        return;
    /* A config that came from a checkpoint's base may describe a head that was replaced. */
    const size_t described = size_max(json_object_size(json_object_get(config, "id2label")),
                                      json_array_size(json_object_get(config, "label_names")));
    for (size_t i = 0; described && described != count && i < COUNT_OF(of_head); i++)
        json_object_del(config, of_head[i]);
    /* A single logit tells two classes apart, which have no names. */
    const bool is_binary = sigmoids && count == 1;
    pretrained->outputs = output_layer_describe(is_binary ? NULL : config, is_binary ? 2 : count);
    if (sigmoids && !is_binary)
        pretrained->outputs.meaning = OUTPUTS_ANY_LABELS;
    pretrained->inputs.outputs = &pretrained->outputs;
}

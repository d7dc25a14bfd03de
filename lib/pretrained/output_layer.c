/* Matching and scaling the last layer's weights. */
#include "pretrained/output_layer.h"

#include <stdlib.h>
#include <strings.h>

#include "base/json.h"
#include "base/text.h"

struct weight_scaling output_layer_scaling(const struct weight_link *link,
                                           const struct blueprint *blueprint,
                                           const struct preprocessor *preprocessor) {
    const struct field *labels = &preprocessor->fields[FIELD_LABELS];
    const double spread = labels->spread > 0 ? labels->spread : 1;
    if (text_ends_with(link->ours.text, "/kernel"))
        return (struct weight_scaling){spread * blueprint->input_gain};
    return (struct weight_scaling){spread, labels->center + preprocessor->labels.offset};
}

/* The name of one of their outputs, or NULL if it has only transformers' default. */
static const char *name_of(const json_t *config, size_t index) {
    const json_t *listed = json_array_get(json_object_get(config, "label_names"), index);
    const char *name = json_string_value(
        listed ? listed
               : json_object_get(json_object_get(config, "id2label"), key_path("%zu", index).text));
    return name && strcmp(name, key_path("LABEL_%zu", index).text) != 0 ? name : NULL;
}

/* An output goes by its number if it has no name, or if the data's classes are as many as the
 * outputs. That, and another case, count only if no name is the same. Of two outputs with one
 * name, a class takes that in its own place. */
static size_t find_output(const json_t *config, size_t count, const json_t *names, size_t class) {
    const char *label = json_string_value(json_array_get(names, class));
    const size_t classes = json_array_size(names);
    size_t near = count;
    for (size_t tried = 0; tried < count; tried++) {
        const size_t i = (class + tried) % count;
        const char *name = name_of(config, i);
        const struct key_path number = key_path("%zu", i);
        if (strcmp(name ? name : number.text, label) == 0)
            return i;
        if (name && near == count &&
            (strcasecmp(name, label) == 0 || (classes == count && strcmp(number.text, label) == 0)))
            near = i;
    }
    return near;
}

static enum output_meaning meaning_of(const json_t *config, size_t count) {
    const char *problem = json_string_value(json_object_get(config, "problem_type"));
    if (problem && strcmp(problem, "multi_label_classification") == 0)
        return OUTPUTS_ANY_LABELS;
    return count == 1 || (problem && strcmp(problem, "regression") == 0) ? OUTPUTS_A_NUMBER
                                                                         : OUTPUTS_ONE_CLASS;
}

struct model_outputs output_layer_describe(const json_t *config, size_t count) {
    struct model_outputs outputs = {meaning_of(config, count), json_array()};
    for (size_t i = 0; i < count; i++) {
        const char *name = name_of(config, i);
        outputs.named |= name != NULL;
        json_array_append_new(outputs.names, name ? json_string(name) : json_sprintf("%zu", i));
    }
    return outputs;
}

size_t *output_layer_match(const json_t *config, size_t count,
                           const struct preprocessor *preprocessor, size_t outputs) {
    const json_t *names = preprocessor->labels.names;
    const bool named = json_array_size(names) == outputs;
    size_t *sources = memory_new(outputs, sizeof *sources), found = 0;
    while (named && found < outputs && outputs <= count &&
           (sources[found] = find_output(config, count, names, found)) < count)
        found++;
    if (found == outputs)
        return sources;
    /* Outputs without names go by sorted order, which the choice of a positive class may undo. */
    const bool swapped = named && outputs == 2 &&
                         strcmp(json_string_value(json_array_get(names, 0)),
                                json_string_value(json_array_get(names, 1))) > 0;
    for (size_t i = 0; i < outputs; i++)
        sources[i] = swapped ? 1 - i : i;
    if (count == outputs && (!named || !name_of(config, 0)))
        return sources;
    free(sources);
    return NULL;
}

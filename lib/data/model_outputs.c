/* All classes go by their names, or all by their numbers, so that no mix can be half right. */
#include "data/model_outputs.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/name_list.h"
#include "base/text.h"
#include "base/warnings.h"

struct class_matching {
    const struct model_outputs *outputs;
    const json_t *labels, *values;
    size_t *places;
    size_t class_count, output_count;
    bool by_number;
};

static const char *text_at(const json_t *array, size_t index) {
    return json_string_value(json_array_get(array, index));
}

/* NaN unless all of the text is a number. */
static double number_in(const char *text) {
    char *end;
    const double number = strtod(text, &end);
    return *text && !*end && isfinite(number) ? number : NAN;
}

static size_t find_by_name(const struct class_matching *matching, size_t class) {
    const char *label = text_at(matching->labels, class);
    const double value = json_measure_value(json_array_get(matching->values, class));
    size_t near = matching->output_count;
    for (size_t i = matching->output_count; i-- > 0;) {
        const char *name = text_at(matching->outputs->names, i);
        if (strcmp(name, label) == 0)
            return i;
        if (strcasecmp(name, label) == 0 || number_in(name) == value)
            near = i;
    }
    return near;
}

/* transformers calls an output without a name LABEL_0, and so on. */
static size_t find_by_number(const struct class_matching *matching, size_t class) {
    const char *label = text_at(matching->labels, class), *digits = text_after(label, "LABEL_");
    const double number = matching->values
                              ? json_number_value(json_array_get(matching->values, class))
                              : number_in(digits && !matching->outputs->named ? digits : label);
    return number >= 0 && number < (double)matching->output_count && number == floor(number)
               ? (size_t)number
               : matching->output_count;
}

/* Returns the classes that find no output. */
static struct name_list place_all(const struct class_matching *matching,
                                  size_t (*find)(const struct class_matching *, size_t)) {
    struct name_list unknown = {0};
    for (size_t i = 0; i < matching->class_count; i++)
        if ((matching->places[i] = find(matching, i)) == matching->output_count)
            name_list_add(&unknown, text_at(matching->labels, i));
    return unknown;
}

static bool check_distinct(const struct class_matching *matching, struct error *error) {
    const char **spellings = memory_new(matching->output_count, sizeof *spellings);
    bool ok = true;
    for (size_t i = 0; ok && i < matching->class_count; i++) {
        const char **spelling = &spellings[matching->places[i]],
                   *label = text_at(matching->labels, i);
        ok = !*spelling ||
             fail_key(error, "data", "",
                      "has both \"%s\" and \"%s\" for one of the model's classes; spell them alike",
                      *spelling, label);
        *spelling = label;
    }
    free((void *)spellings);
    return ok;
}

static struct name_list list_all(const json_t *names) {
    struct name_list list = {0};
    for (size_t i = 0; i < json_array_size(names); i++)
        name_list_add(&list, text_at(names, i));
    return list;
}

static bool refuse(const struct class_matching *matching, const struct name_list *unknown,
                   struct error *error) {
    if (matching->outputs->named)
        error_set_key(error, "model", "", "it has no class %s; its id2label has %s", unknown->text,
                      list_all(matching->outputs->names).text);
    else
        error_set_key(error, "model", "",
                      "its %zu outputs have no names, so it is not known which is %s",
                      matching->output_count, unknown->text);
    return fail_hint(error, "give the data's classes the names in the id2label of config.json, or "
                            "the numbers of the outputs, from 0. For lists of labels, give the "
                            "loss sigmoid_cross_entropy");
}

/* ImageNet has two cranes. */
static void warn_of_namesakes(const struct class_matching *matching, json_t *warnings) {
    const json_t *names = matching->outputs->names;
    struct name_list shared = {0};
    for (size_t i = 0; i < matching->class_count; i++) {
        size_t namesakes = 0;
        for (size_t j = 0; j < matching->output_count; j++)
            namesakes += strcmp(text_at(names, j), text_at(names, matching->places[i])) == 0;
        if (namesakes > 1)
            name_list_add(&shared, text_at(matching->labels, i));
    }
    if (shared.count)
        warnings_add(warnings,
                     "several of the model's outputs are named %s, and only one of them counts as "
                     "right. Give the data's classes the numbers of the outputs instead",
                     shared.text);
}

static bool place(struct class_matching *matching, json_t *warnings, struct error *error) {
    const struct name_list unknown = place_all(matching, find_by_name);
    if (!unknown.count) {
        warn_of_namesakes(matching, warnings);
        return true;
    }
    const bool all_unknown = unknown.count == matching->class_count;
    matching->by_number = all_unknown && !place_all(matching, find_by_number).count;
    if (matching->by_number)
        return true;
    if (matching->outputs->named || !all_unknown || matching->class_count != matching->output_count)
        return refuse(matching, &unknown, error);
    for (size_t i = 0; i < matching->class_count; i++)
        matching->places[i] = i;
    warnings_add(warnings,
                 "the model's outputs have no names, so they are taken to be the classes in sorted "
                 "order: %s. If they are not, give config.json an id2label",
                 list_all(matching->labels).text);
    return true;
}

/* A cell of text finds its class by the label, which therefore has the data's spelling. A number
 * finds it by the value, so there the label can be the model's name for it. */
static json_t *describe(const struct class_matching *matching) {
    const bool keeps_names = matching->values && matching->outputs->named;
    json_t *labels = json_array(), *values = matching->values ? json_array() : NULL;
    for (size_t i = 0; i < matching->output_count; i++) {
        const char *name = text_at(matching->outputs->names, i);
        const double number = matching->by_number ? (double)i : number_in(name);
        json_array_append_new(labels, matching->by_number && !keeps_names ? json_sprintf("%zu", i)
                                                                          : json_string(name));
        json_array_append_new(values, json_real(isnan(number) ? FLT_MAX : number));
    }
    for (size_t i = 0; i < matching->class_count; i++) {
        if (!keeps_names)
            json_array_set(labels, matching->places[i], json_array_get(matching->labels, i));
        json_array_set(values, matching->places[i], json_array_get(matching->values, i));
    }
    return json_pack("{s:o, s:o*}", "labels", labels, "values", values);
}

json_t *model_outputs_match(const struct model_outputs *outputs, const json_t *labels,
                            const json_t *values, size_t *places, json_t *warnings,
                            struct error *error) {
    struct class_matching matching = {
        outputs, labels, values, places, json_array_size(labels), json_array_size(outputs->names)};
    return place(&matching, warnings, error) && check_distinct(&matching, error)
               ? describe(&matching)
               : NULL;
}

bool model_outputs_check_labels(const struct model_outputs *outputs, json_t *labels,
                                struct error *error) {
    json_t *lacking = json_copy(labels);
    for (size_t i = 0; i < json_array_size(outputs->names); i++)
        json_object_del(lacking, text_at(outputs->names, i));
    struct name_list unknown = {0};
    for (void *at = json_object_iter(lacking); at; at = json_object_iter_next(lacking, at))
        name_list_add(&unknown, json_object_iter_key(at));
    json_decref(lacking);
    return !unknown.count || fail_key(error, "model", "", "it has no label %s; its outputs are %s",
                                      unknown.text, list_all(outputs->names).text);
}

/* Recognising, fitting and reading lists of labels. */
#include "data/features/label_lists.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"
#include "base/warnings.h"
#include "data/features/items.h"
#include "data/table/style.h"

enum {
    LABELS_MAX = 1 << 14
};

/* As items_next. In a list as Python or JSON prints it, brackets and quotes are no part of a label.
 */
static bool next_label(struct items *items, const char *cell) {
    static const char marks[] = "[]'\" ";
    const bool printed = *cell == '[' && text_ends_with(cell, "]");
    while (items_next(items)) {
        for (; printed && items->length && strchr(marks, *items->text); items->length--)
            items->text++;
        while (printed && items->length && strchr(marks, items->text[items->length - 1]))
            items->length--;
        if (items->length)
            return true;
    }
    return false;
}

/* {label: in how many distinct cells}. It stops once there are more than LABELS_MAX. */
static json_t *count_labels(const struct table *table, const struct table_column *target,
                            const char *separator) {
    json_t *counts = json_object();
    for (size_t code = 1; code < target->category_count; code++) {
        const char *cell = table_category(table, target, code);
        struct items items = {cell, separator};
        while (json_object_size(counts) <= LABELS_MAX && next_label(&items, cell)) {
            const json_t *count = json_object_getn(counts, items.text, items.length);
            json_object_setn_new(counts, items.text, items.length,
                                 json_integer(json_integer_value(count) + 1));
        }
    }
    return counts;
}

/* Names of classes may have the same marks, but their parts seldom recur as much. A bar is rare in
 * a name, so there one part that recurs is enough. */
static bool shows_lists(const struct table *table, const struct table_column *target,
                        const char *separator) {
    bool occurs = false;
    for (size_t code = 1; !occurs && code < target->category_count; code++)
        occurs = strstr(table_category(table, target, code), separator) != NULL;
    if (!occurs)
        return false;
    json_t *counts = count_labels(table, target, separator);
    const size_t labels = json_object_size(counts);
    bool recur = labels < target->category_count - 1;
    const char *label;
    json_t *cells;
    json_object_foreach(counts, label, cells) {
        recur |= *separator == '|' && json_integer_value(cells) > 1;
    }
    json_decref(counts);
    return labels >= 2 && labels <= LABELS_MAX && recur;
}

/* Two ids in a list, as "5,7", look like a number with a decimal comma. */
static void warn_of_commas(const struct table *table, const struct table_column *target,
                           json_t *warnings) {
    const json_t *own = json_object_get(json_object_get(table->style, "columns"), target->name);
    const enum notation mark = style_notation(own, CONVENTION_DECIMAL);
    if (target->type == CELL_NUMBER &&
        (mark ? mark : style_notation(table->style, CONVENTION_DECIMAL)) == NOTATION_SECOND)
        warnings_add(warnings,
                     "the target \"%s\" is read as numbers with decimal commas. If its cells are "
                     "lists of labels, "
                     "declare it in data.columns as \"categorical\" with the separator \",\"",
                     target->name);
}

static const char *find_separator(const struct table *table, const struct table_column *target,
                                  const struct table_spec *spec, json_t *warnings) {
    static const char *const candidates[] = {"|", ";", ","};
    const struct column_spec *declared = table_spec_column(spec, table, target);
    if (!declared)
        warn_of_commas(table, target, warnings);
    if (declared || target->type != CELL_TEXT || spec->has_one_class)
        return declared ? declared->separator : NULL;
    for (size_t i = 0; i < COUNT_OF(candidates); i++) {
        if (!shows_lists(table, target, candidates[i]))
            continue;
        warnings_add(warnings,
                     "the target \"%s\" is read as lists of labels with \"%s\" between them. If "
                     "each cell is one class, make it \"categorical\" in data.columns",
                     target->name, candidates[i]);
        return candidates[i];
    }
    return NULL;
}

const char *label_lists_separator(const struct table *table, const struct table_column *target,
                                  const struct table_spec *spec,
                                  const struct pretrained_inputs *pretrained, json_t *warnings) {
    const struct model_outputs *outputs = pretrained ? pretrained->outputs : NULL;
    const char *found = find_separator(table, target, spec, warnings);
    const bool takes_lists = outputs && outputs->meaning == OUTPUTS_ANY_LABELS;
    return !found && takes_lists && target->type == CELL_TEXT ? "|" : found;
}

static int compare_texts(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static json_t *sorted_keys(json_t *object) {
    const size_t count = json_object_size(object);
    const char **keys = memory_new(count, sizeof *keys);
    void *at = json_object_iter(object);
    for (size_t i = 0; i < count; i++, at = json_object_iter_next(object, at))
        keys[i] = json_object_iter_key(at);
    qsort(keys, count, sizeof *keys, compare_texts);
    json_t *sorted = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(sorted, json_string(keys[i]));
    free(keys);
    return sorted;
}

size_t *label_lists_count(const struct target *target, const struct table *table,
                          const struct table_column *column, const struct row_set *rows) {
    const size_t labels = json_array_size(target->labels);
    size_t *counts = memory_new(labels, sizeof *counts);
    float *listed = memory_new(labels, sizeof *listed);
    for (size_t row = 0; row < table->rows; row++) {
        if (!row_set_has(rows, row))
            continue;
        (void)label_list_read(listed, target, table_cell_text(table, column, row));
        for (size_t i = 0; i < labels; i++)
            counts[i] += listed[i] > 0;
    }
    free(listed);
    return counts;
}

static json_t *measure_shares(const struct fitting *fitting, const struct target *target) {
    size_t *counts = label_lists_count(target, fitting->table, fitting->target, fitting->rows);
    json_t *shares = json_array();
    for (size_t i = 0; i < json_array_size(target->labels); i++)
        json_array_append_new(shares, json_real((double)counts[i] / (double)fitting->rows->count));
    free(counts);
    return shares;
}

json_t *label_lists_fit(const struct fitting *fitting, const char *separator, struct error *error) {
    if (fitting->spec->positive_label || fitting->spec->class_weights) {
        error_set_key(error, fitting->spec->path.text,
                      fitting->spec->class_weights ? "class_weights" : "positive_label",
                      "is not for a target with lists of labels");
        return NULL;
    }
    json_t *counts = count_labels(fitting->table, fitting->target, separator), *fitted = NULL;
    const size_t count = json_object_size(counts);
    const struct model_outputs *outputs = fitting_outputs(fitting);
    if (outputs && !model_outputs_check_labels(outputs, counts, error)) {
        json_decref(counts);
        return NULL;
    }
    if (outputs || (count >= 2 && count <= LABELS_MAX)) {
        json_t *labels = outputs ? json_deep_copy(outputs->names) : sorted_keys(counts);
        const struct target target = {
            .labels = labels, .separator = separator, .vocabulary = vocabulary_new(labels)};
        fitted = json_pack("{s:o, s:o, s:s}", "labels", labels, "shares",
                           measure_shares(fitting, &target), "separator", separator);
        vocabulary_free(target.vocabulary);
    } else {
        error_set_key(error, fitting->spec->path.text, "target",
                      "the lists in \"%s\" need from 2 to %d different labels",
                      fitting->target->name, LABELS_MAX);
    }
    json_decref(counts);
    return fitted;
}

bool label_list_read(float *out, const struct target *target, const char *cell) {
    if (out)
        memset(out, 0, json_array_size(target->labels) * sizeof *out);
    for (struct items items = {cell, target->separator}; next_label(&items, cell);) {
        const size_t index = vocabulary_find(target->vocabulary, items.text, items.length);
        if (index == NO_CATEGORY)
            return false;
        if (out)
            out[index] = 1;
    }
    return true;
}

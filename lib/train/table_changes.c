/* Comparing a table with an earlier one's encoder. Owned by the job's thread. */
#include "train/table_changes.h"

#include <stdlib.h>
#include <strings.h>

#include "base/json.h"
#include "base/name_list.h"

json_t *table_changes_list_columns(const struct table_dataset *labelled) {
    json_t *names = json_array();
    for (size_t i = 0; i < labelled->table->column_count; i++)
        json_array_append_new(names, json_text(labelled->table->columns[i].name));
    return names;
}

static bool has_name(const json_t *names, const char *name) {
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *other = json_string_value(json_array_get(names, i));
        if (other && strcasecmp(other, name) == 0)
            return true;
    }
    return false;
}

static const struct feature *feature_of(const struct encoder *encoder, const char *name) {
    for (size_t i = 0; i < encoder->feature_count; i++)
        if (strcasecmp(encoder->features[i].name, name) == 0)
            return &encoder->features[i];
    return NULL;
}

static bool has_role(const struct table_dataset *labelled, const struct table_spec *spec,
                     const char *name) {
    const char *const roles[] = {labelled->encoder->target.name, spec->weight_column,
                                 spec->time_column, spec->group_column};
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        if (roles[i] && strcasecmp(roles[i], name) == 0)
            return true;
    return false;
}

void table_changes_warn_of_columns(const struct dataset_registry *datasets,
                                   const struct data_spec *data,
                                   const struct table_dataset *labelled, const json_t *earlier) {
    const struct table *table = labelled->table;
    struct name_list unread = {0}, retyped = {0};
    for (const struct table_column *column = table->columns;
         column < table->columns + table->column_count; column++) {
        const struct column_spec *declared = table_spec_column(&data->table, table, column);
        const struct feature *feature = feature_of(labelled->encoder, column->name);
        if (feature && declared && declared->type != feature->type)
            name_list_add(&retyped, column->name);
        else if (!feature && !has_role(labelled, &data->table, column->name) &&
                 (declared ? declared->type != FEATURE_IGNORED : !has_name(earlier, column->name)))
            name_list_add(&unread, column->name);
    }
    if (unread.count)
        dataset_registry_warn(
            datasets,
            "%s: the model keeps the inputs that it was first trained with, and does not "
            "read %zu of the %zu columns: %s. To use them, train a fresh model",
            data->train.path.text, unread.count, table->column_count, unread.text);
    if (retyped.count)
        dataset_registry_warn(
            datasets,
            "%s.columns: the model keeps the inputs that it was first trained with, and "
            "reads %zu of the columns as it did then: %s. To change that, train a fresh model",
            data->path.text, retyped.count, retyped.text);
}

static void warn_of_classes(const struct dataset_registry *datasets, const char *path,
                            const struct table_dataset *labelled) {
    const json_t *labels = labelled->encoder->target.labels;
    bool *present = memory_new(json_array_size(labels), sizeof *present);
    for (size_t row = 0; row < labelled->table->rows; row++) {
        float label = encoding_label(labelled->encoding, row);
        if (label >= 0)
            present[(size_t)label] = true;
    }
    struct name_list absent = {0};
    for (size_t i = 0; i < json_array_size(labels); i++)
        if (!present[i])
            name_list_add(&absent, json_string_value(json_array_get(labels, i)));
    free(present);
    if (absent.count)
        dataset_registry_warn(datasets,
                              "%s: the model keeps its %zu classes, and no row has %zu of them: %s",
                              path, json_array_size(labels), absent.count, absent.text);
}

void table_changes_warn_of_values(const struct dataset_registry *datasets,
                                  const struct data_spec *data,
                                  const struct table_dataset *labelled) {
    json_t *warnings = json_array();
    encoding_warn(labelled->encoding, false, warnings);
    for (size_t i = 0; i < json_array_size(warnings); i++)
        dataset_registry_warn(datasets, "%s: %s", data->train.path.text,
                              json_string_value(json_array_get(warnings, i)));
    json_decref(warnings);
    if (encoder_classes(labelled->encoder))
        warn_of_classes(datasets, data->train.path.text, labelled);
}

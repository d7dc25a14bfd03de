/* Compares a table with an encoder that was fitted on another table. Any thread. */
#include "data/features/table_changes.h"

#include <stdlib.h>
#include <strings.h>

#include "base/name_list.h"
#include "base/warnings.h"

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

static bool has_role(const struct table_dataset *data, const struct table_spec *spec,
                     const char *name) {
    const char *const roles[] = {data->encoder->target.name, spec->weight_column, spec->time_column,
                                 spec->group_column};
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        if (roles[i] && strcasecmp(roles[i], name) == 0)
            return true;
    return false;
}

/* Warns of new columns, and of those that the spec wants read in another way than they are. */
static void warn_of_columns(const struct table_dataset *data, const struct drift_check *check,
                            json_t *warnings) {
    const struct table *table = data->table;
    struct name_list unread = {0}, retyped = {0};
    for (const struct table_column *column = table->columns;
         column < table->columns + table->column_count; column++) {
        const struct column_spec *declared = table_spec_column(check->spec, table, column);
        const struct feature *feature = feature_of(data->encoder, column->name);
        if (feature && declared && declared->type != feature->type &&
            !(declared->type == FEATURE_TEXT && feature->type == FEATURE_NGRAMS))
            name_list_add(&retyped, column->name);
        else if (!feature && !has_role(data, check->spec, column->name) &&
                 (declared ? declared->type != FEATURE_IGNORED
                           : !has_name(check->fitted_columns, column->name)))
            name_list_add(&unread, column->name);
    }
    if (unread.count)
        warnings_add(warnings,
                     "%s: the model keeps the inputs that it was first trained with, and does not "
                     "read %zu of the %zu columns: %s. To use them, train a fresh model",
                     check->path, unread.count, table->column_count, unread.text);
    if (retyped.count)
        warnings_add(
            warnings,
            "%s.columns: the model keeps the inputs that it was first trained with, and "
            "reads %zu of the columns as it did then: %s. To change that, train a fresh model",
            check->spec->path.text, retyped.count, retyped.text);
}

static void warn_of_classes(const struct table_dataset *data, const char *path, json_t *warnings) {
    const json_t *labels = data->encoder->target.labels;
    bool *present = memory_new(json_array_size(labels), sizeof *present);
    for (size_t row = 0; row < data->table->rows; row++) {
        float label = encoding_label(data->encoding, row);
        if (label >= 0)
            present[(size_t)label] = true;
    }
    struct name_list absent = {0};
    for (size_t i = 0; i < json_array_size(labels); i++)
        if (!present[i])
            name_list_add(&absent, json_string_value(json_array_get(labels, i)));
    free(present);
    if (absent.count)
        warnings_add(warnings,
                     "%s: the model keeps its %zu classes, and no row has %zu of them: %s", path,
                     json_array_size(labels), absent.count, absent.text);
}

/* Warns of cells that the model does not know, and of classes that the table lacks. */
static void warn_of_values(const struct table_dataset *data, const char *path, json_t *warnings) {
    json_t *found = json_array();
    encoding_warn(data->encoding, false, found);
    for (size_t i = 0; i < json_array_size(found); i++)
        warnings_add(warnings, "%s: %s", path, json_string_value(json_array_get(found, i)));
    json_decref(found);
    if (encoder_classes(data->encoder) && !data->encoder->target.separator)
        warn_of_classes(data, path, warnings);
}

void table_changes_warn(const struct dataset *dataset, const struct drift_check *check,
                        json_t *warnings) {
    if (check->columns)
        warn_of_columns(dataset_table(dataset), check, warnings);
    if (check->values)
        warn_of_values(dataset_table(dataset), check->path, warnings);
}

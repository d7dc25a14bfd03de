/* Fits a text column, which is read as a sequence of bytes and is then its table's only feature.
 * Any thread. */
#include "base/json.h"
#include "data/features/fit.h"

static void warn_of_others(const struct fitting *fitting, const struct table_column *text) {
    const struct table *table = fitting->table;
    const struct table_spec *spec = fitting->spec;
    const char *const roles[] = {spec->weight_column, spec->time_column, spec->group_column};
    const char *first = NULL;
    size_t count = 0;
    for (const struct table_column *column = table->columns;
         column < table->columns + table->column_count; column++) {
        bool spare = column != text && column != fitting->target && column->type != CELL_IGNORED;
        for (size_t i = 0; i < COUNT_OF(roles); i++)
            spare &= !roles[i] || table_find(table, roles[i]) != column;
        if (spare && count++ == 0)
            first = column->name;
    }
    if (count)
        json_array_append_new(
            fitting->warnings,
            json_sprintf("the model reads only the text in \"%s\", and leaves out %zu other "
                         "column%s \"%s\"",
                         text->name, count, count > 1 ? "s, such as" : ",", first));
}

json_t *fit_text(const struct fitting *fitting, const struct column_spec *declared,
                 struct error *error) {
    const struct table_column *column = table_find(fitting->table, declared->name);
    if (column == fitting->target) {
        error_set_key(error, declared->path.text, "", "is the target, which cannot be text");
        error_set_hint(error, "make it \"categorical\"");
        return NULL;
    }
    warn_of_others(fitting, column);
    return json_pack("[{s:s, s:s, s:o}]", "name", column->name, "type",
                     feature_type_names[FEATURE_TEXT], "length", json_size(declared->length));
}

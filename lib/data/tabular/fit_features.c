/* Choosing the columns that become features, and fitting each. Any thread. */
#include <stdlib.h>

#include "data/tabular/fit_column.h"

/* It has to fit in the header of a safetensors file, escaped twice. */
static const size_t vocabularies_max_bytes = 24 << 20;

static bool is_named(const struct fitting *fitting, const struct table_column *column,
                     const char *name) {
    return name && table_find(fitting->table, name) == column;
}

/* Held-out groups are all unknown to the model, so their names would teach it nothing. */
static bool is_candidate(const struct column_fit *fit) {
    const struct fitting *fitting = fit->fitting;
    if (fit->column == fitting->target || fit->column->type == CELL_IGNORED)
        return false;
    if (fit->declared)
        return fit->declared->type != FEATURE_IGNORED;
    return !is_named(fitting, fit->column, fitting->spec->weight_column) &&
           !is_named(fitting, fit->column, fitting->spec->group_column);
}

/* All columns in one pass, since the table lies row by row. */
static bool count_cells(struct arena *arena, struct column_fit *fits, size_t count,
                        const struct fitting *fitting, struct error *error) {
    size_t total = 1;
    for (size_t i = 0; i < count; i++)
        total += size_max(fits[i].column->word_count, 1);
    if (!arena_init(arena, size_mul(total, sizeof(size_t)), "counting a table's words", error))
        return false;
    size_t *counts = (size_t *)arena->base;
    for (size_t i = 0; i < count; counts += size_max(fits[i++].column->word_count, 1))
        fits[i].counts = counts;

    const struct table *table = fitting->table;
    for (size_t row = 0; row < table->rows; row++) {
        for (size_t i = 0; i < count && row_set_has(fitting->rows, row); i++) {
            const struct table_column *column = fits[i].column;
            if (column->type == CELL_TEXT)
                fits[i].counts[table_code(table, column, row)]++;
            else if (column->missing)
                fits[i].counts[0] += isnan(table_number(table, column, row)) != 0;
        }
    }
    return true;
}

static bool add_feature(json_t *features, struct column_fit *fit, struct error *error) {
    const char *name = fit->column->name;
    fit->feature =
        json_pack("{s:s, s:s}", "name", name, "type", feature_type_names[fit_type_of(fit->column)]);
    bool ok = (fit->column->type == CELL_TEXT ? fit_words : fit_numbers)(fit, error);
    if (ok && fit->flaw)
        json_array_append_new(
            fit->fitting->warnings,
            json_sprintf(
                "the column \"%s\" %s. It is left out; to use it, give its type in data.columns%s",
                name, fit->flaw,
                fit->may_be_text ? ": \"text\" if the model is to read it as such" : ""));
    else if (ok)
        json_array_append(features, fit->feature);
    if (ok && !fit->flaw && fit->suspect)
        json_array_append_new(
            fit->fitting->warnings,
            json_sprintf("the column \"%s\" %s. If it is one, make it \"ignore\" in data.columns",
                         name, fit->suspect));
    json_decref(fit->feature);
    return ok;
}

static bool check_features(const json_t *features, const struct fitting *fitting,
                           struct error *error) {
    const char *path = fitting->spec->path.text;
    if (json_array_size(features) == 0) {
        error_set_key(error, path, "columns", "no column is left to predict \"%s\" from",
                      fitting->target->name);
        const char *warning = json_string_value(json_array_get(fitting->warnings, 0));
        return fail_hint(error, "%s",
                         warning ? warning : "a table needs a column besides its target");
    }
    if (json_dumpb(features, NULL, 0, JSON_COMPACT) <= vocabularies_max_bytes)
        return true;
    error_set_key(error, path, "columns", "the vocabularies take more than %zu MB together",
                  vocabularies_max_bytes >> 20);
    return fail_hint(error, "give the largest columns hash_buckets or max_words");
}

json_t *fit_features(const struct fitting *fitting, struct error *error) {
    if (fitting->spec->text)
        return fit_text(fitting, fitting->spec->text, error);
    const struct table *table = fitting->table;
    struct column_fit *fits = memory_new(table->column_count, sizeof *fits);
    size_t count = 0;
    for (size_t i = 0; i < table->column_count; i++) {
        fits[count] =
            (struct column_fit){fitting, &table->columns[i],
                                table_spec_column(fitting->spec, table, &table->columns[i])};
        count += is_candidate(&fits[count]);
    }
    json_t *features = json_array();
    struct arena counts = {0};
    bool ok = count_cells(&counts, fits, count, fitting, error);
    for (size_t i = 0; ok && i < count; i++)
        ok = add_feature(features, &fits[i], error);
    arena_done(&counts);
    free(fits);
    if (ok && check_features(features, fitting, error))
        return features;
    json_decref(features);
    return NULL;
}

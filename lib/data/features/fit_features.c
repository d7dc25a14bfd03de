/* Chooses the columns that become features, and fits each of them. Any thread. */
#include <stdlib.h>

#include "base/name_list.h"
#include "base/stop.h"
#include "base/warnings.h"
#include "data/features/fit_column.h"

/* The vocabularies have to fit in the header of a safetensors file, where they are escaped
 * twice. */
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

/* Counts all columns in one pass, since the table is stored row by row. */
static bool count_cells(struct arena *arena, struct column_fit *fits, size_t count,
                        const struct fitting *fitting, struct error *error) {
    size_t total = 1;
    for (size_t i = 0; i < count; i++)
        total += size_max(fits[i].column->category_count, 1);
    if (!arena_init(arena, size_mul(total, sizeof(size_t)), "counting a table's categories", error))
        return false;
    size_t *counts = (size_t *)arena->base;
    for (size_t i = 0; i < count; counts += size_max(fits[i++].column->category_count, 1))
        fits[i].counts = counts;

    const struct table *table = fitting->table;
    for (size_t row = 0; row < table->rows; row++) {
        if (!check_stop(fitting->stop, error))
            return false;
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
    bool ok = (fit->column->type == CELL_TEXT ? fit_categories : fit_numbers)(fit, error);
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

static bool check_any(const json_t *features, const struct fitting *fitting, struct error *error) {
    if (json_array_size(features) > 0)
        return true;
    error_set_key(error, fitting->spec->path.text, "columns",
                  "no column is left to predict \"%s\" from", fitting->target->name);
    const char *warning = json_string_value(json_array_get(fitting->warnings, 0));
    return fail_hint(error, "%s", warning ? warning : "a table needs a column besides its target");
}

static bool check_size(size_t bytes, const struct fitting *fitting, struct error *error) {
    if (bytes <= vocabularies_max_bytes)
        return true;
    error_set_key(error, fitting->spec->path.text, "columns",
                  "the vocabularies take more than %zu MB together", vocabularies_max_bytes >> 20);
    return fail_hint(error, "give the largest columns hash_buckets or max_words");
}

/* The size is checked after each column, so that little is built only to be refused. */
static bool add_features(json_t *features, struct column_fit *fits, size_t count,
                         struct error *error) {
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        size_t before = json_array_size(features);
        if (!check_stop(fits[i].fitting->stop, error) || !add_feature(features, &fits[i], error))
            return false;
        if (json_array_size(features) > before)
            bytes += json_dumpb(json_array_get(features, before), NULL, 0, JSON_COMPACT);
        if (!check_size(bytes, fits[i].fitting, error))
            return false;
    }
    return true;
}

/* Fills `fits`, which has room for every column, and returns how many candidates there are
 * besides the features `texts`. */
static size_t list_candidates(struct column_fit *fits, const struct fitting *fitting,
                              const json_t *texts) {
    const struct table *table = fitting->table;
    const struct table_spec *spec = fitting->spec;
    for (size_t i = 0; i < table->column_count; i++)
        fits[i] = (struct column_fit){fitting, &table->columns[i]};
    for (size_t i = spec->column_count; i-- > 0;) { /* the first of two for a column wins */
        const struct table_column *column = table_find(table, spec->columns[i].name);
        if (column)
            fits[column - table->columns].declared = &spec->columns[i];
    }
    for (size_t i = 0; i < json_array_size(texts); i++) {
        const char *name = json_string_value(json_object_get(json_array_get(texts, i), "name"));
        fits[table_find(table, name) - table->columns].column = NULL;
    }
    size_t count = 0;
    for (size_t i = 0; i < table->column_count; i++)
        if (fits[i].column && is_candidate(&fits[i]))
            fits[count++] = fits[i];
    return count;
}

/* A trained model reads only text. Columns that the spec declares are left for it to refuse. */
static size_t keep_declared(struct column_fit *fits, size_t count, const struct fitting *fitting) {
    struct name_list unread = {0};
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (fits[i].declared)
            fits[kept++] = fits[i];
        else
            name_list_add(&unread, fits[i].column->name);
    }
    if (unread.count)
        warnings_add(fitting->warnings,
                     "the model reads only text, so these columns are left out: %s", unread.text);
    return kept;
}

json_t *fit_features(const struct fitting *fitting, struct error *error) {
    if (fitting->spec->text && !fitting->pretrained)
        return fit_text(fitting, fitting->spec->text, error);
    json_t *features = fitting->pretrained ? fit_tokenized_texts(fitting, error) : json_array();
    if (!features)
        return NULL;
    struct column_fit *fits = memory_new(fitting->table->column_count, sizeof *fits);
    size_t count = list_candidates(fits, fitting, features);
    if (fitting_outputs(fitting))
        count = keep_declared(fits, count, fitting);
    struct arena counts = {0};
    bool ok = count_cells(&counts, fits, count, fitting, error) &&
              add_features(features, fits, count, error);
    arena_done(&counts);
    free(fits);
    if (ok && check_any(features, fitting, error))
        return features;
    json_decref(features);
    return NULL;
}

/* The label is JSON. It is trusted: the cache has checked its checksum, and the key includes
 * STORED_VERSION. */
#include "data/table/stored.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "data/table/names.h"

#define TABLE_FORMAT "[IIIIIbOOOOo]"
#define COLUMN_FORMAT "[iIIIIIbbibOOOO]"

void stored_close(struct stored_table *stored) {
    for (size_t i = 0; stored->columns && i < json_array_size(stored->names); i++) {
        json_decref(stored->columns[i].missing_markers);
        json_decref(stored->columns[i].training_notes);
        json_decref(stored->columns[i].notes);
        json_decref(stored->columns[i].inference_notes);
    }
    free(stored->columns);
    json_decref(stored->given_style);
    json_decref(stored->style);
    json_decref(stored->names);
    json_decref(stored->notes);
    cache_entry_close(&stored->entry);
    *stored = (struct stored_table){0};
}

char *stored_label(const struct stored_table *stored) {
    json_t *columns = json_array();
    for (size_t i = 0; i < json_array_size(stored->names); i++) {
        const struct stored_column *column = &stored->columns[i];
        json_array_append_new(
            columns, json_pack(COLUMN_FORMAT, column->type, (json_int_t)column->offset,
                               (json_int_t)column->missing, (json_int_t)column->category_count,
                               (json_int_t)column->spelling_offset,
                               (json_int_t)column->spelling_count, column->wide, column->needs_wide,
                               column->inferred_for, column->is_void, column->missing_markers,
                               column->notes, column->inference_notes, column->training_notes));
    }
    json_t *json =
        json_pack(TABLE_FORMAT, (json_int_t)stored->rows, (json_int_t)stored->row_bytes,
                  (json_int_t)stored->run_count, (json_int_t)stored->category_index_offset,
                  (json_int_t)stored->fingerprint, stored->lacks_header, stored->given_style,
                  stored->style, stored->names, stored->notes, columns);
    char *label = json_dumps(json, JSON_COMPACT);
    if (!label)
        abort();
    json_decref(json);
    return label;
}

static bool read_column(json_t *json, struct stored_column *column) {
    int type, wide, needs_wide, inferred_for, is_void;
    json_int_t offset, missing, category_count, spelling_offset, spelling_count;
    if (json_unpack(json, COLUMN_FORMAT, &type, &offset, &missing, &category_count,
                    &spelling_offset, &spelling_count, &wide, &needs_wide, &inferred_for, &is_void,
                    &column->missing_markers, &column->notes, &column->inference_notes,
                    &column->training_notes) != 0)
        return false;
    column->type = type;
    column->offset = (size_t)offset;
    column->missing = (size_t)missing;
    column->category_count = (size_t)category_count;
    column->spelling_offset = (size_t)spelling_offset;
    column->spelling_count = (size_t)spelling_count;
    column->wide = wide;
    column->needs_wide = needs_wide;
    column->inferred_for = (unsigned)inferred_for;
    column->is_void = is_void;
    return true;
}

bool stored_read_label(struct stored_table *stored, const char *label) {
    json_t *json = json_loads(label, 0, NULL), *columns;
    json_int_t rows, row_bytes, run_count, category_index_offset, fingerprint;
    int lacks_header;
    bool ok = json &&
              json_unpack(json, TABLE_FORMAT, &rows, &row_bytes, &run_count, &category_index_offset,
                          &fingerprint, &lacks_header, &stored->given_style, &stored->style,
                          &stored->names, &stored->notes, &columns) == 0;
    if (ok) {
        size_t count = json_array_size(stored->names);
        *stored = (struct stored_table){.rows = (size_t)rows,
                                        .row_bytes = (size_t)row_bytes,
                                        .run_count = (size_t)run_count,
                                        .category_index_offset = (size_t)category_index_offset,
                                        .fingerprint = (uint64_t)fingerprint,
                                        .lacks_header = lacks_header,
                                        .given_style = stored->given_style,
                                        .style = stored->style,
                                        .names = stored->names,
                                        .notes = stored->notes,
                                        .columns = memory_new(count, sizeof *stored->columns)};
        for (size_t i = 0; ok && i < count; i++)
            ok = read_column(json_array_get(columns, i), &stored->columns[i]);
    }
    json_decref(json);
    return ok;
}

static bool fail_absent(const json_t *names, const struct column_request *wanted,
                        const struct table_origin *origin, struct error *error) {
    const char *nearest = names_nearest(names, wanted->name);
    error_set(error, ERROR_BAD_DATA, "%s has no column \"%s\"", origin_file(origin, 0),
              wanted->name);
    if (nearest)
        text_append(error->message, sizeof error->message, "; the nearest is \"%s\"", nearest);
    const char *param = wanted->param ? wanted->param : origin->path;
    if (param)
        error_locate(error, param, "");
    names_set_hint(names, param ? "" : "add the column, whose cells may be empty; ", error);
    return false;
}

/* Of two requests for one column, the one that asks for more wins. */
static void add_want(struct column_want *want, const struct column_request *wanted) {
    if (!want->is_named || want->type == CELL_IGNORED ||
        (is_inferred(want->type) && wanted->type != CELL_IGNORED))
        want->type = wanted->type;
    want->wide |= wanted->wide;
    want->is_named = true;
}

bool stored_match_request(const json_t *names, const struct table_request *request,
                          const struct table_origin *origin, struct column_want *wants,
                          struct error *error) {
    json_t *index = names_index(names);
    bool ok = true;
    for (size_t i = 0; i < json_array_size(names); i++)
        wants[i] = (struct column_want){request->infers_others ? CELL_INFERRED : CELL_IGNORED};
    for (size_t i = 0; i < json_array_size(request->category_columns); i++) {
        const char *name = json_string_value(json_array_get(request->category_columns, i));
        size_t at = name ? names_find(index, name) : NO_COLUMN;
        if (at != NO_COLUMN)
            wants[at].type = CELL_TARGET;
    }
    for (size_t i = 0; ok && i < request->column_count; i++) {
        size_t at = names_find(index, request->columns[i].name);
        if (at == NO_COLUMN)
            ok = fail_absent(names, &request->columns[i], origin, error);
        else
            add_want(&wants[at], &request->columns[i]);
    }
    json_decref(index);
    return ok;
}

static bool column_covers(const struct stored_column *column, struct column_want want) {
    if (want.type == CELL_IGNORED)
        return true;
    if (column->type == CELL_IGNORED && want.is_named)
        return false;
    if (is_inferred(want.type) ? !(column->inferred_for >> want.type & 1)
                               : want.type != column->type)
        return false;
    return column->type != CELL_NUMBER || column->wide == (column->needs_wide || want.wide);
}

/* An entry that was converted without a style also serves a request with the style that resulted,
 * since that would give the same cells again. */
static bool has_style(const struct stored_table *stored, const json_t *style) {
    if (json_is_null(stored->given_style))
        return !style || json_equal(style, stored->style);
    return json_equal(style, stored->given_style);
}

bool stored_covers(const struct stored_table *stored, const struct table_request *request,
                   const struct table_origin *origin) {
    size_t count = json_array_size(stored->names);
    struct column_want *wants = memory_new(count, sizeof *wants);
    struct error ignored;
    bool covers = has_style(stored, request->style) &&
                  stored_match_request(stored->names, request, origin, wants, &ignored);
    for (size_t i = 0; covers && i < count; i++)
        covers = column_covers(&stored->columns[i], wants[i]);
    free(wants);
    return covers;
}

/* A stored table as one request sees it. The columns that the request did not ask for are ignored,
 * and messages name the files as its source does, since a cache entry may serve several sources. */
#include "data/table/table.h"

#include <assert.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/warnings.h"
#include "data/table/names.h"
#include "data/table/stored.h"

struct table_view {
    struct table table;
    struct stored_table stored;
    json_t *files; /* these two are for table_locate */
    const char *row_noun;
    json_t *index; /* of the names of the columns */
    struct table_column *columns;
    size_t *first_categories; /* where each column starts in the index of categories */
    bool is_part;             /* all of the above is then borrowed */
    unsigned char *own_cells; /* of a part, or NULL */
};

enum {
    WARNINGS_MAX = 50
};

static struct table_column view_column(const struct stored_column *stored, const char *name,
                                       const unsigned char *body) {
    size_t count = stored->spelling_count;
    struct spelling *spellings = memory_new(count, sizeof *spellings);
    const char *at = (const char *)body + stored->spelling_offset;
    for (size_t i = 0; i < count; i++) {
        memcpy(&spellings[i].value, at, sizeof(double));
        spellings[i].text = at + sizeof(double);
        at = spellings[i].text + strlen(spellings[i].text) + 1;
    }
    return (struct table_column){.name = name,
                                 .type = stored->type,
                                 .offset = stored->offset,
                                 .wide = stored->wide,
                                 .missing = stored->missing,
                                 .missing_markers = json_string_value(stored->missing_markers),
                                 .category_count =
                                     stored->type == CELL_TEXT ? stored->category_count + 1 : 0,
                                 .spellings = spellings,
                                 .spelling_count = count};
}

static void view_columns(struct table_view *view, const struct table_request *request,
                         const struct table_origin *origin) {
    const struct stored_table *stored = &view->stored;
    size_t count = json_array_size(stored->names), first_category = 0;
    struct column_want *wants = memory_new(count, sizeof *wants);
    struct error error;
    bool covers = stored_match_request(stored->names, request, origin, wants, &error);
    assert(covers);

    json_t *names = json_array();
    view->table.columns = view->columns = memory_new(count, sizeof *view->columns);
    view->first_categories = memory_new(count, sizeof *view->first_categories);
    for (size_t i = 0; i < count; first_category += stored->columns[i++].category_count) {
        const struct stored_column *column = &stored->columns[i];
        const char *name = names_at(stored->names, i);
        if (column->is_void && !wants[i].is_named)
            continue;
        json_array_append(names, json_array_get(stored->names, i));
        size_t at = view->table.column_count++;
        view->first_categories[at] = first_category;
        view->columns[at] = wants[i].type == CELL_IGNORED
                                ? (struct table_column){name, CELL_IGNORED}
                                : view_column(column, name, stored->entry.body);
        if (wants[i].type != CELL_IGNORED)
            notes_to_warnings(column->notes, origin, name, view->table.warnings);
        if (wants[i].type != CELL_IGNORED && !request->style)
            notes_to_warnings(column->training_notes, origin, name, view->table.warnings);
        if (is_inferred(wants[i].type))
            notes_to_warnings(column->inference_notes, origin, name, view->table.warnings);
    }
    view->index = names_index(names);
    json_decref(names);
    free(wants);
}

static void limit_warnings(json_t *warnings) {
    size_t count = json_array_size(warnings);
    if (count <= WARNINGS_MAX + 1)
        return;
    for (size_t i = count; i-- > WARNINGS_MAX;)
        json_array_remove(warnings, i);
    warnings_add(warnings, "%zu more warnings about the table are left out", count - WARNINGS_MAX);
}

struct table *table_from_stored(struct stored_table *stored, const struct table_request *request,
                                const struct table_origin *origin) {
    struct table_view *view = memory_new(1, sizeof *view);
    *view = (struct table_view){.table = {.rows = stored->rows,
                                          .row_bytes = stored->row_bytes,
                                          .cells = stored->entry.body,
                                          .fingerprint = stored->fingerprint,
                                          .style = json_incref(stored->style),
                                          .lacks_header = stored->lacks_header,
                                          .warnings = json_array()},
                                .stored = *stored,
                                .files = json_deep_copy(origin->files),
                                .row_noun = origin->row_noun};
    *stored = (struct stored_table){0};
    notes_to_warnings(view->stored.notes, origin, NULL, view->table.warnings);
    view_columns(view, request, origin);
    limit_warnings(view->table.warnings);
    return &view->table;
}

struct table *table_slice(const struct table *whole, size_t first, size_t count) {
    struct table_view *view = memory_new(1, sizeof *view);
    *view = *OWNER_OF(whole, const struct table_view, table);
    view->is_part = true;
    view->table.cells += first * whole->row_bytes;
    view->table.rows = count;
    return &view->table;
}

struct table *table_mix(const struct table *whole, const size_t *indices, const size_t *donors,
                        size_t count, const struct table_column *column) {
    struct table *part = table_slice(whole, 0, count);
    const size_t row_bytes = whole->row_bytes;
    unsigned char *cells = memory_new(count, row_bytes);
    part->cells = OWNER_OF(part, struct table_view, table)->own_cells = cells;
    for (size_t i = 0; i < count; i++, cells += row_bytes) {
        memcpy(cells, whole->cells + indices[i] * row_bytes, row_bytes);
        memcpy(cells + column->offset, whole->cells + donors[i] * row_bytes + column->offset,
               column->wide ? sizeof(double) : sizeof(float));
    }
    return part;
}

void table_close(struct table *table) {
    if (!table)
        return;
    struct table_view *view = OWNER_OF(table, struct table_view, table);
    if (view->is_part) {
        free(view->own_cells);
        free(view);
        return;
    }
    for (size_t i = 0; i < table->column_count; i++)
        free((void *)view->columns[i].spellings);
    free(view->columns);
    free(view->first_categories);
    json_decref(view->files);
    json_decref(view->index);
    json_decref(table->style);
    json_decref(table->warnings);
    stored_close(&view->stored);
    free(view);
}

const struct table_column *table_find(const struct table *table, const char *name) {
    size_t at = names_find(OWNER_OF(table, const struct table_view, table)->index, name);
    return at == NO_COLUMN ? NULL : &table->columns[at];
}

const char *table_category(const struct table *table, const struct table_column *column,
                           size_t code) {
    const struct table_view *view = OWNER_OF(table, const struct table_view, table);
    assert(code < column->category_count);
    if (code == 0)
        return "";
    uint64_t offset;
    size_t at = view->first_categories[column - table->columns] + code - 1;
    const unsigned char *body = view->stored.entry.body;
    memcpy(&offset, body + view->stored.category_index_offset + at * sizeof offset, sizeof offset);
    return (const char *)body + offset;
}

static struct line_run run_at(const struct table *table, size_t index) {
    struct line_run run;
    memcpy(&run, table->cells + table->rows * table->row_bytes + index * sizeof run, sizeof run);
    return run;
}

struct path table_locate(const struct table *table, size_t row) {
    const struct table_view *view = OWNER_OF(table, const struct table_view, table);
    size_t low = 0, high = view->stored.run_count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        *(run_at(table, middle).row <= row ? &low : &high) = middle;
    }
    struct line_run run = run_at(table, low);
    return origin_locate(&(struct table_origin){view->files, view->row_noun},
                         (struct row_place){run.file, run.line + row - run.row}, NULL);
}

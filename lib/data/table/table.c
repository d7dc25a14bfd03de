/* A stored table as one request sees it: the columns that it did not ask for are ignored, and the
 * messages have its names for the files. */
#include "data/table/table.h"

#include <assert.h>
#include <stdlib.h>

#include "base/memory.h"
#include "data/table/names.h"
#include "data/table/pass.h"
#include "data/table/stored.h"

struct view {
    struct table table;
    struct stored stored;
    json_t *files, *index;
    struct table_column *columns;
    size_t *first_words; /* where each column starts in the index of words */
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
                                 .missing_words = json_string_value(stored->missing_words),
                                 .word_count = stored->type == CELL_TEXT ? stored->words + 1 : 0,
                                 .spellings = spellings,
                                 .spelling_count = count};
}

static void view_columns(struct view *view, const struct table_request *request,
                         const struct origin *origin) {
    const struct stored *stored = &view->stored;
    size_t count = json_array_size(stored->names), first_word = 0;
    struct column_want *wants = memory_new(count, sizeof *wants);
    struct error error;
    bool covers = stored_match_request(stored->names, request, origin, wants, &error);
    assert(covers);

    json_t *names = json_array();
    view->table.columns = view->columns = memory_new(count, sizeof *view->columns);
    view->first_words = memory_new(count, sizeof *view->first_words);
    for (size_t i = 0; i < count; first_word += stored->columns[i++].words) {
        const struct stored_column *column = &stored->columns[i];
        const char *name = json_string_value(json_array_get(stored->names, i));
        if (column->is_void && !wants[i].is_named)
            continue;
        json_array_append(names, json_array_get(stored->names, i));
        size_t at = view->table.column_count++;
        view->first_words[at] = first_word;
        view->columns[at] = wants[i].type == CELL_IGNORED
                                ? (struct table_column){name, CELL_IGNORED}
                                : view_column(column, name, stored->entry.body);
        if (wants[i].type != CELL_IGNORED)
            notes_tell(column->notes, origin, name, view->table.warnings);
        if (wants[i].type != CELL_IGNORED && !request->style)
            notes_tell(column->training_notes, origin, name, view->table.warnings);
        if (is_inferred(wants[i].type))
            notes_tell(column->inference_notes, origin, name, view->table.warnings);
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
    json_array_append_new(warnings, json_sprintf("%zu more warnings about the table are left out",
                                                 count - WARNINGS_MAX));
}

struct table *table_from_stored(struct stored *stored, const struct table_request *request,
                                const struct origin *origin) {
    struct view *view = memory_new(1, sizeof *view);
    *view = (struct view){.table = {.rows = stored->rows,
                                    .row_bytes = stored->row_bytes,
                                    .cells = stored->entry.body,
                                    .fingerprint = stored->fingerprint,
                                    .style = json_incref(stored->style),
                                    .lacks_header = stored->lacks_header,
                                    .warnings = json_array()},
                          .stored = *stored,
                          .files = json_deep_copy(origin->files)};
    *stored = (struct stored){0};
    notes_tell(view->stored.notes, origin, NULL, view->table.warnings);
    view_columns(view, request, origin);
    limit_warnings(view->table.warnings);
    return &view->table;
}

void table_close(struct table *table) {
    if (!table)
        return;
    struct view *view = OWNER_OF(table, struct view, table);
    for (size_t i = 0; i < table->column_count; i++)
        free((void *)view->columns[i].spellings);
    free(view->columns);
    free(view->first_words);
    json_decref(view->files);
    json_decref(view->index);
    json_decref(table->style);
    json_decref(table->warnings);
    stored_close(&view->stored);
    free(view);
}

const struct table_column *table_find(const struct table *table, const char *name) {
    size_t at = names_find(OWNER_OF(table, const struct view, table)->index, name);
    return at == NO_COLUMN ? NULL : &table->columns[at];
}

const char *table_word(const struct table *table, const struct table_column *column, size_t code) {
    const struct view *view = OWNER_OF(table, const struct view, table);
    assert(code < column->word_count);
    if (code == 0)
        return "";
    uint64_t offset;
    size_t at = view->first_words[column - table->columns] + code - 1;
    memcpy(&offset, table->cells + view->stored.word_index_offset + at * sizeof offset,
           sizeof offset);
    return (const char *)table->cells + offset;
}

static struct line_run run_at(const struct table *table, size_t index) {
    struct line_run run;
    memcpy(&run, table->cells + table->rows * table->row_bytes + index * sizeof run, sizeof run);
    return run;
}

struct path table_locate(const struct table *table, size_t row) {
    const struct view *view = OWNER_OF(table, const struct view, table);
    size_t low = 0, high = view->stored.run_count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        *(run_at(table, middle).row <= row ? &low : &high) = middle;
    }
    struct line_run run = run_at(table, low);
    return origin_locate(&(struct origin){view->files},
                         (struct place){run.file, run.line + row - run.row}, NULL);
}

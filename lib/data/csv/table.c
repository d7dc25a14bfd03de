/* A stored table as one request sees it: the columns that it did not ask for are ignored, and the
 * messages have its names for the files. */
#include "data/csv/table.h"

#include <assert.h>
#include <stdlib.h>

#include "base/memory.h"
#include "data/csv/names.h"
#include "data/csv/pass.h"
#include "data/csv/stored.h"

struct view {
    struct table table;
    struct stored stored;
    json_t *files, *index;
    struct table_column *columns;
    size_t *first_words; /* where each column starts in the index of words */
};

static struct table_column view_column(const struct stored_column *stored, const char *name) {
    size_t count = json_array_size(stored->spellings);
    struct spelling *spellings = memory_new(count, sizeof *spellings);
    for (size_t i = 0; i < count; i++) {
        const json_t *pair = json_array_get(stored->spellings, i);
        spellings[i] = (struct spelling){json_number_value(json_array_get(pair, 0)),
                                         json_string_value(json_array_get(pair, 1))};
    }
    return (struct table_column){.name = name,
                                 .type = stored->type,
                                 .offset = stored->offset,
                                 .wide = stored->wide,
                                 .missing = stored->missing,
                                 .word_count = stored->type == CELL_TEXT ? stored->words + 1 : 0,
                                 .spellings = spellings,
                                 .spelling_count = count};
}

static bool is_requested(const struct table_request *request, const char *name) {
    for (size_t i = 0; i < request->column_count; i++)
        if (names_match(request->columns[i].name, name))
            return true;
    return false;
}

static void view_columns(struct view *view, const struct table_request *request,
                         const struct origin *origin) {
    const struct stored *stored = &view->stored;
    size_t count = json_array_size(stored->names), first_word = 0;
    enum cell_type *types = memory_new(count, sizeof *types);
    struct error error;
    bool covers = stored_match_request(stored->names, request, origin, types, &error);
    assert(covers);

    json_t *names = json_array();
    view->table.columns = view->columns = memory_new(count, sizeof *view->columns);
    view->first_words = memory_new(count, sizeof *view->first_words);
    for (size_t i = 0; i < count; first_word += stored->columns[i++].words) {
        const struct stored_column *column = &stored->columns[i];
        const char *name = json_string_value(json_array_get(stored->names, i));
        if (column->is_void && !is_requested(request, name))
            continue;
        json_array_append(names, json_array_get(stored->names, i));
        size_t at = view->table.column_count++;
        view->first_words[at] = first_word;
        view->columns[at] = types[i] == CELL_IGNORED ? (struct table_column){name, CELL_IGNORED}
                                                     : view_column(column, name);
        if (types[i] != CELL_IGNORED)
            notes_tell(column->notes, origin, name, view->table.warnings);
        if (types[i] == CELL_INFERRED)
            notes_tell(column->inference_notes, origin, name, view->table.warnings);
    }
    view->index = names_index(names);
    json_decref(names);
    free(types);
}

static json_t *style_of(const struct stored *stored, const json_t *given, const json_t *missing) {
    json_t *style = json_object();
    for (enum convention convention = 0; convention < CONVENTION_COUNT; convention++) {
        enum way way = stored->ways[convention];
        way = way ? way : style_way(given, convention);
        if (way)
            json_object_set_new(style, convention_name(convention),
                                json_string(way_name(convention, way)));
    }
    if (json_array_size(missing))
        json_object_set_new(style, "missing", json_deep_copy(missing));
    return style;
}

struct table *table_from_stored(struct stored *stored, const struct table_request *request,
                                const struct origin *origin, const json_t *missing) {
    struct view *view = memory_new(1, sizeof *view);
    *view = (struct view){.table = {.rows = stored->rows,
                                    .row_bytes = stored->row_bytes,
                                    .cells = stored->entry.body,
                                    .fingerprint = stored->fingerprint,
                                    .style = style_of(stored, request->style, missing),
                                    .warnings = json_array()},
                          .stored = *stored,
                          .files = json_deep_copy(origin->files)};
    *stored = (struct stored){0};
    notes_tell(view->stored.notes, origin, NULL, view->table.warnings);
    view_columns(view, request, origin);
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

json_t *table_missing_words(const json_t *style) {
    json_t *usual = json_array();
    for (size_t i = 0; cell_missing_words[i]; i++)
        json_array_append_new(usual, json_string(cell_missing_words[i]));
    json_t *words = stored_missing_words(style, usual);
    json_decref(usual);
    return words;
}

/* Reads the table's files once more, through the same reader and with the same request, and so gets
 * the same rows. Their fingerprint at the end proves that. */
#include "data/table/spelled.h"

#include <stdlib.h>

#include "base/memory.h"
#include "data/table/names.h"
#include "data/table/table_source.h"

struct spelled_rows {
    struct table_source source;
    const struct table *table;
    const json_t *names;
    uint64_t fingerprint;

    size_t index;            /* of the file that is being read, or is next */
    struct table_file *file; /* or NULL */
    bool *is_wanted;

    /* By name. */
    size_t *positions;
    struct cell *cells;
    struct value_text *rooms;
};

static void close_file(struct spelled_rows *rows) {
    if (rows->file)
        rows->source.input.settings->reader->close(rows->file);
    free(rows->is_wanted);
    rows->file = NULL;
    rows->is_wanted = NULL;
}

void spelled_rows_close(struct spelled_rows *rows) {
    if (!rows)
        return;
    close_file(rows);
    free(rows->rooms);
    free(rows->cells);
    free(rows->positions);
    table_source_close(&rows->source);
    free(rows);
}

struct spelled_rows *spelled_rows_open(const struct table_settings *settings, const char *path,
                                       const struct table_request *request,
                                       const struct opener *opener, const struct table *table,
                                       const json_t *names, struct error *error) {
    const size_t count = json_array_size(names);
    struct spelled_rows *rows = memory_new(1, sizeof *rows);
    *rows = (struct spelled_rows){.table = table,
                                  .names = names,
                                  .positions = memory_new(count, sizeof *rows->positions),
                                  .cells = memory_new(count, sizeof *rows->cells),
                                  .rooms = memory_new(count, sizeof *rows->rooms)};
    if (table_source_open(&rows->source, settings, path, request, opener, error))
        return rows;
    table_source_blame(path, error);
    spelled_rows_close(rows);
    return NULL;
}

static bool open_file(struct spelled_rows *rows, struct error *error) {
    const struct table_input *input = &rows->source.input;
    if (!(rows->file = input->settings->reader->open(input, rows->index, error)))
        return false;
    rows->file->is_wanted = rows->is_wanted =
        memory_new(json_array_size(rows->file->names), sizeof *rows->is_wanted);
    names_locate(rows->names, rows->file->names, rows->positions);
    for (size_t i = 0; i < json_array_size(rows->names); i++) {
        const char *name = names_at(rows->names, i);
        if (rows->positions[i] != NO_COLUMN)
            rows->is_wanted[rows->positions[i]] = true;
        else if (!(rows->cells[i] = table_input_partition(input, rows->index, name)).text)
            return fail(error, ERROR_BAD_DATA, "%s has no column \"%s\"",
                        origin_file(&input->origin, rows->index), name);
    }
    return true;
}

/* Gives no cells after the last row of the last file. */
static bool read_row(struct spelled_rows *rows, struct table_row *row, struct error *error) {
    const struct table_input *input = &rows->source.input;
    const struct table_reader *reader = input->settings->reader;
    for (*row = (struct table_row){0}; rows->index < origin_file_count(&input->origin);) {
        if ((!rows->file && !open_file(rows, error)) || !reader->read_row(rows->file, row, error))
            return false;
        if (row->cells)
            break;
        struct file_summary summary = {0};
        if (!reader->finish(rows->file, &summary, error))
            return false;
        rows->fingerprint = table_input_chain(input, rows->index++, &summary, rows->fingerprint);
        close_file(rows);
    }
    return true;
}

static bool fail_changed(const struct spelled_rows *rows, struct error *error) {
    return fail(error, ERROR_DATA_CHANGED, "%s changed while it was read",
                origin_file(&rows->source.input.origin, 0));
}

static bool spell_cells(struct spelled_rows *rows, const struct table_row *row,
                        struct error *error) {
    for (size_t i = 0; i < json_array_size(rows->names); i++) {
        const size_t at = rows->positions[i];
        if (at == NO_COLUMN)
            continue;
        if (row->parsed && row->parsed[at].kind == KIND_NESTED)
            return fail_in(&rows->source.input.origin, (struct row_place){rows->index, row->line},
                           names_at(rows->names, i), error, "a nested column cannot be kept");
        rows->cells[i] = row->parsed ? cell_spell(row->cells[at], &row->parsed[at], &rows->rooms[i])
                                     : row->cells[at];
    }
    return true;
}

bool spelled_rows_next(struct spelled_rows *rows, const struct cell **cells, struct error *error) {
    struct table_row row;
    *cells = rows->cells;
    const bool ok = read_row(rows, &row, error) &&
                    (row.cells ? spell_cells(rows, &row, error) : fail_changed(rows, error));
    if (!ok)
        table_source_blame(rows->source.input.origin.path, error);
    return ok;
}

bool spelled_rows_finish(struct spelled_rows *rows, struct error *error) {
    struct table_row row;
    return read_row(rows, &row, error) &&
           ((!row.cells && rows->fingerprint == rows->table->fingerprint) ||
            fail_changed(rows, error));
}

/* The row of xlsx in the table of readers. It chooses a sheet, finds the table on it below any
 * title, and leaves out a last row of totals. See table/reader.h for each operation. */
#include "data/table/reader.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"
#include "data/table/names.h"
#include "data/xlsx/sheet.h"

enum {
    TITLE_ROWS_MAX = 10,
    AHEAD_ROWS = TITLE_ROWS_MAX + 2,
    SHEET_ROWS_MAX = 1 << 20,
};

struct xlsx_settings {
    struct table_settings table;
    const char *sheet;
    size_t header_line;
};

struct open_xlsx {
    struct table_file file;
    const struct table_input *input;
    size_t index;
    json_t *notes;
    struct workbook workbook;
    struct sheet *sheet;
    const char *sheet_name;

    struct sheet_row ahead[AHEAD_ROWS]; /* a ring of those that have been read, from `next` on */
    size_t next, ahead_count;
    size_t rows;

    size_t first_column, column_count;
    struct cell *cells;
    struct parsed_cell *parsed;
    bool told_of_strays;
};

static const struct key xlsx_keys[] = {
    {TABLE_KEY_PATH("an xlsx workbook, a list of them, or a folder of them")},
    {"sheet", KEY_TEXT, offsetof(struct xlsx_settings, sheet),
     "the name of the sheet; by default the first that is not hidden", .max = 256},
    {"header_line", KEY_SIZE, offsetof(struct xlsx_settings, header_line),
     "the row that names the columns", .min = 1, .max = SHEET_ROWS_MAX},
    {TABLE_KEY_DECIMAL},
    {TABLE_KEY_DATE_ORDER},
    {TABLE_KEY_MISSING},
    {TABLE_KEY_KEEP},
    {0},
};

static const struct xlsx_settings *settings_of(const struct table_input *input) {
    return OWNER_OF(input->settings, const struct xlsx_settings, table);
}

static json_t *xlsx_describe_settings(const struct table_input *input) {
    return json_pack("[os?I]", table_input_describe(input), settings_of(input)->sheet,
                     (json_int_t)settings_of(input)->header_line);
}

static void add_note(const struct open_xlsx *self, size_t line, const char *text) {
    json_array_append_new(self->notes, note_new((struct row_place){self->index, line}, "%s", text));
}

/* Choosing the sheet */

static const char *name_of(const json_t *sheet) {
    return json_string_value(json_object_get(sheet, "name"));
}

static struct path list_sheets(const json_t *sheets) {
    struct path list = {""};
    for (size_t i = 0; i < json_array_size(sheets); i++)
        text_append(list.text, sizeof list.text, "%s\"%s\"", i ? ", " : "",
                    name_of(json_array_get(sheets, i)));
    return list;
}

static const json_t *find_sheet(const json_t *sheets, const char *name) {
    for (size_t i = 0; name && i < json_array_size(sheets); i++)
        if (names_match(name_of(json_array_get(sheets, i)), name))
            return json_array_get(sheets, i);
    return NULL;
}

/* The source's own; or else the one that the model was trained on; or else the first in sight. */
static const json_t *choose_sheet(const struct open_xlsx *self, struct error *error) {
    const struct table_input *input = self->input;
    const json_t *sheets = self->workbook.sheets;
    const char *asked = settings_of(input)->sheet;
    const char *trained = json_string_value(json_object_get(input->style->given, "sheet"));
    const json_t *sheet = find_sheet(sheets, asked ? asked : trained);
    if (!sheet && asked) {
        error_set(error, ERROR_BAD_DATA, "%s has no sheet \"%s\"",
                  origin_file(&input->origin, self->index), asked);
        origin_blame(&input->origin, "sheet", error, "it has %s", list_sheets(sheets).text);
    }
    if (asked)
        return sheet;
    const json_t *named = sheet;
    for (size_t i = json_array_size(sheets); i-- > 0;)
        if (!sheet || !json_is_true(json_object_get(json_array_get(sheets, i), "is_hidden")))
            sheet = json_array_get(sheets, i);
    sheet = named ? named : sheet;
    if (json_array_size(sheets) > 1)
        add_note(self, PLACE_ANYWHERE.line,
                 path_format("only the sheet \"%s\" is read; a source's \"sheet\" chooses among %s",
                             name_of(sheet), list_sheets(sheets).text)
                     .text);
    return sheet;
}

/* Rows */

/* Gives the row that is `distance` after the next. It has no cells if it is past the last. */
static bool peek(struct open_xlsx *self, size_t distance, const struct sheet_row **row,
                 struct error *error) {
    for (; self->ahead_count <= distance; self->ahead_count++)
        if (!sheet_read(self->sheet, &self->ahead[(self->next + self->ahead_count) % AHEAD_ROWS],
                        error))
            return false;
    *row = &self->ahead[(self->next + distance) % AHEAD_ROWS];
    return true;
}

/* The rows stay valid until as many more have been read as the ring holds. */
static void pass(struct open_xlsx *self, size_t count) {
    self->next = (self->next + count) % AHEAD_ROWS;
    self->ahead_count -= count;
}

static bool skip_to_line(struct open_xlsx *self, size_t line, struct error *error) {
    for (const struct sheet_row *row; peek(self, 0, &row, error); pass(self, 1))
        if (row->count == 0 || row->number >= line)
            return true;
    return false;
}

static bool starts_as_in_training(const struct open_xlsx *self, const struct sheet_row *row) {
    const char *name =
        json_string_value(json_object_get(self->input->style->given, "first_column"));
    return name && row->count && names_match(sheet_row_text(row, 0).text, name);
}

/* The header starts as that of the training data did. Failing that, a title's rows have at most
 * half as many cells as the widest of the first rows. */
static bool skip_title(struct open_xlsx *self, struct error *error) {
    const struct sheet_row *rows[TITLE_ROWS_MAX + 1];
    size_t widest = 0, titles = 0;
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        if (!peek(self, i, &rows[i], error))
            return false;
        widest = size_max(widest, rows[i]->count);
    }
    while (widest > 2 && 2 * rows[titles]->count <= widest && titles < TITLE_ROWS_MAX)
        titles++;
    for (size_t i = COUNT_OF(rows); i-- > titles;)
        if (starts_as_in_training(self, rows[i]) && 2 * rows[i]->count > widest)
            titles = i;
    if (titles)
        add_note(self, rows[titles]->number,
                 "this is read as the header, and the rows above it as a title; a source's "
                 "\"header_line\" chooses another");
    pass(self, titles);
    return true;
}

/* The table reaches as far as the header and the rows that have been seen after it. */
static bool read_header(struct open_xlsx *self, struct error *error) {
    const struct sheet_row *header, *row;
    if (!peek(self, 0, &header, error))
        return false;
    if (header->count == 0)
        return fail(error, ERROR_BAD_DATA, "the sheet \"%s\" of %s has no rows", self->sheet_name,
                    origin_file(&self->input->origin, self->index));
    size_t first = SIZE_MAX, end = 0, numbers = 0;
    for (size_t i = 0; i < TITLE_ROWS_MAX; i++) {
        if (!peek(self, i, &row, error))
            return false;
        first = row->count ? size_min(first, sheet_row_at(row, 0)->column) : first;
        end = row->count ? size_max(end, sheet_row_at(row, row->count - 1)->column + 1) : end;
    }
    json_t *texts = json_array();
    for (size_t column = first, at = 0; column < end; column++) {
        struct value_text room;
        struct cell name = {""};
        if (at < header->count && sheet_row_at(header, at)->column == column) {
            const struct parsed_cell *parsed = &sheet_row_at(header, at)->parsed;
            numbers += parsed->kind == KIND_NUMBER;
            name = cell_spell(sheet_row_text(header, at++), parsed, &room);
        }
        json_array_append_new(texts, json_text(name.text));
    }
    self->file.names = names_from_texts(texts);
    self->file.lacks_header = 2 * numbers >= header->count;
    json_decref(texts);
    self->first_column = first;
    self->column_count = end - first;
    self->cells = memory_new(self->column_count, sizeof *self->cells);
    self->parsed = memory_new(self->column_count, sizeof *self->parsed);
    pass(self, 1);
    return true;
}

static void xlsx_close(struct table_file *file) {
    struct open_xlsx *self = OWNER_OF(file, struct open_xlsx, file);
    free(self->cells);
    free(self->parsed);
    for (size_t i = 0; i < AHEAD_ROWS; i++)
        sheet_row_done(&self->ahead[i]);
    sheet_close(self->sheet);
    workbook_close(&self->workbook);
    json_decref(self->notes);
    json_decref(file->names);
    free(self);
}

static bool open_table(struct open_xlsx *self, int fd, struct error *error) {
    const struct table_input *input = self->input;
    if (!workbook_open(&self->workbook, fd, origin_file(&input->origin, self->index),
                       input->request->stop, error))
        return false;
    const json_t *sheet = choose_sheet(self, error);
    if (!sheet)
        return false;
    self->sheet_name = name_of(sheet);
    self->sheet = sheet_open(&self->workbook, json_string_value(json_object_get(sheet, "part")),
                             input, self->index, error);
    const size_t line = settings_of(input)->header_line;
    return self->sheet && (line ? skip_to_line(self, line, error) : skip_title(self, error)) &&
           read_header(self, error);
}

static struct table_file *xlsx_open(const struct table_input *input, size_t index,
                                    struct error *error) {
    int fd;
    uint64_t size;
    if (!table_input_open(input, index, &fd, &size, error))
        return NULL;
    struct open_xlsx *self = memory_new(1, sizeof *self);
    *self = (struct open_xlsx){.input = input, .index = index, .notes = json_array()};
    if (open_table(self, fd, error))
        return &self->file;
    xlsx_close(&self->file);
    return NULL;
}

static bool take_cells(struct open_xlsx *self, const struct sheet_row *row, struct error *error) {
    for (size_t i = 0; i < self->column_count; i++)
        self->cells[i] = cell_from_nothing(&self->parsed[i]);
    for (size_t i = 0; i < row->count; i++) {
        const struct sheet_cell *cell = sheet_row_at(row, i);
        const size_t at = cell->column - self->first_column;
        if (at >= self->column_count) {
            if (!self->told_of_strays)
                add_note(self, row->number,
                         path_format("column %s has no header, so it is left out, like all cells "
                                     "beside the table",
                                     sheet_column_name(cell->column).text)
                             .text);
            self->told_of_strays = true;
        } else if (cell->lacks_result && self->file.is_wanted[at]) {
            origin_set_error(&self->input->origin, (struct row_place){self->index, row->number},
                             names_at(self->file.names, at), error,
                             "the formula was saved without its result");
            return fail_hint(error, "open the workbook in a spreadsheet program, and save it");
        } else if (self->file.is_wanted[at]) {
            self->cells[at] = sheet_row_text(row, i);
            self->parsed[at] = cell->parsed;
        }
    }
    return true;
}

static bool xlsx_read_row(struct table_file *file, struct table_row *row, struct error *error) {
    struct open_xlsx *self = OWNER_OF(file, struct open_xlsx, file);
    const struct sheet_row *next, *after;
    *row = (struct table_row){0};
    if (!peek(self, 0, &next, error) || !peek(self, 1, &after, error))
        return false;
    if (next->count == 0)
        return true;
    pass(self, 1);
    if (self->rows++ >= 2 && after->count == 0 && cell_says_total(sheet_row_text(next, 0).text)) {
        const bool is_kept = self->input->request->keeps_filler;
        json_array_append_new(
            self->notes, note_of_totals((struct row_place){self->index, next->number}, is_kept));
        if (!is_kept)
            return true;
    }
    *row = (struct table_row){next->number, self->cells, self->parsed};
    return take_cells(self, next, error);
}

static bool xlsx_finish(struct table_file *file, struct file_summary *summary,
                        struct error *error) {
    const struct open_xlsx *self = OWNER_OF(file, struct open_xlsx, file);
    if (*sheet_merged_rows(self->sheet))
        add_note(self, PLACE_ANYWHERE.line,
                 path_format("cells such as %s are merged across rows. Only the first row has "
                             "their value, and it is missing in the others",
                             sheet_merged_rows(self->sheet))
                     .text);
    summary->notes = self->notes;
    /* A number that was left as text is often one of another locale. */
    summary->decimal_hint = DECIMAL_HINT_DOUBTFUL;
    return table_input_fingerprint(self->input, self->index, &summary->fingerprint, error);
}

static json_t *xlsx_describe_style(const struct table_file *file) {
    const struct open_xlsx *self = OWNER_OF(file, const struct open_xlsx, file);
    return json_pack("{s:s, s:s*}", "sheet", self->sheet_name, "first_column",
                     settings_of(self->input)->header_line ? names_at(file->names, 0) : NULL);
}

static void xlsx_explain_absent_column(const struct table_file *file, struct error *error) {
    const struct open_xlsx *self = OWNER_OF(file, const struct open_xlsx, file);
    const char *advice = json_array_size(self->workbook.sheets) > 1
                             ? "\"sheet\" may choose another"
                             : "\"header_line\" may choose another row";
    names_set_hint(
        file->names,
        path_format("this is the sheet \"%.40s\", and %s; ", self->sheet_name, advice).text, error);
}

const struct table_reader xlsx_reader = {
    .name = "xlsx",
    .suffixes = (const char *const[]){".xlsx", ".xlsm", NULL},
    .magic = "PK\3\4",
    .row_noun = "row",
    .keys = xlsx_keys,
    .settings_size = sizeof(struct xlsx_settings),
    .check_settings = table_settings_check,
    .refine_schema = table_settings_refine_schema,
    .describe_settings = xlsx_describe_settings,
    .open = xlsx_open,
    .read_row = xlsx_read_row,
    .finish = xlsx_finish,
    .close = xlsx_close,
    .describe_style = xlsx_describe_style,
    .explain_absent_column = xlsx_explain_absent_column,
};

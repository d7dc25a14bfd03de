/* A row is an element <row>, with a <c> for each cell. That has a type, a style, and its value in
 * <v> or as an inline string. A formula's value is the result that was saved with it. */
#include "data/xlsx/sheet.h"

#include <math.h>
#include <stdlib.h>

#include "base/text.h"
#include "data/xlsx/styles.h"

enum {
    ROW_MIB_MAX = 16,
    DAY_SECONDS = 86400,
    UNIX_EPOCH_DAY = 25569, /* where 1900 starts with day 1 */
    DAYS_TO_1904 = 1462,
    FALSE_LEAP_DAY = 60, /* Excel counts a 29 February 1900 */
    LAST_DAY = 2958465,  /* of the year 9999 */
};

struct sheet {
    const struct workbook *workbook;
    const struct table_input *input;
    struct row_place place;
    struct xml_part part;
    struct sheet_row *row; /* that is being read */
    struct value_text merged;

    /* Of the cell that is being read. */
    size_t column, next_column;
    char type[sizeof "inlineStr"];
    unsigned meaning;
    bool in_value, has_formula;
    struct rich_text value;
};

void sheet_row_done(struct sheet_row *row) {
    buffer_done(&row->cells);
    buffer_done(&row->texts);
}

struct value_text sheet_column_name(size_t column) {
    struct value_text name = {""};
    for (size_t rest = column + 1; rest > 0; rest = (rest - 1) / 26) {
        memmove(name.text + 1, name.text, strlen(name.text) + 1);
        name.text[0] = (char)('A' + (rest - 1) % 26);
    }
    return name;
}

static bool refuse_cell(const struct sheet *sheet, const char *fault, struct error *error) {
    return fail_in(&sheet->input->origin, sheet->place, NULL, error, "the cell in column %s %s",
                   sheet_column_name(sheet->column).text, fault);
}

/* Values */

/* Days are exact to about a microsecond, so like Excel this rounds them to milliseconds. */
static double to_seconds(double days) {
    return round(days * DAY_SECONDS * 1000) / 1000;
}

static struct parsed_cell date_cell(const struct workbook *workbook, double days) {
    days += workbook->counts_from_1904 ? DAYS_TO_1904 : days < FALSE_LEAP_DAY;
    return cell_from_time(to_seconds(days - UNIX_EPOCH_DAY), ZONE_LOCAL);
}

/* Returns the text that stands for the number, if that is to be read in its place. */
static struct value_text apply_format(const struct sheet *sheet, struct parsed_cell *parsed) {
    const double x = parsed->value;
    const bool is_time = sheet->meaning == MEANS_DATE || sheet->meaning == MEANS_TIME;
    struct value_text shown = {""};
    if (is_time && x >= 0 && x < 1 && !(sheet->meaning == MEANS_DATE && x == 0)) {
        const int seconds = (int)to_seconds(x) % DAY_SECONDS;
        text_format(shown.text, sizeof shown.text, "%02d:%02d:%02d", seconds / 3600,
                    seconds / 60 % 60, seconds % 60);
    } else if (is_time && fabs(x) <= LAST_DAY) {
        *parsed = date_cell(sheet->workbook, x);
    } else if (sheet->meaning > MEANS_PADDED && x >= 0 && x < 1e15 && x == floor(x)) {
        text_format(shown.text, sizeof shown.text, "%0*.0f", (int)sheet->meaning - MEANS_PADDED, x);
    }
    return shown;
}

static bool add_text(struct sheet *sheet, struct sheet_cell *cell, struct cell text,
                     struct error *error) {
    struct buffer *texts = &sheet->row->texts;
    if (texts->size + text.size > (size_t)ROW_MIB_MAX << 20)
        return fail_in(&sheet->input->origin, sheet->place, NULL, error,
                       "the row is longer than the limit of %d MiB", ROW_MIB_MAX);
    cell->text_offset = texts->size;
    cell->text_size = text.size;
    if (!buffer_append(texts, text.text, text.size, error))
        return false;
    texts->size++; /* keeps the zero */
    return true;
}

static bool read_string(struct sheet *sheet, struct sheet_cell *cell, struct cell text,
                        struct error *error) {
    if (!add_text(sheet, cell, text, error))
        return false;
    char *texts = sheet->row->texts.bytes;
    text = cell_from_string((struct cell){texts + cell->text_offset, text.size},
                            &sheet->input->style->rules, &cell->parsed);
    cell->text_offset = (size_t)(text.text - texts);
    cell->text_size = text.size;
    return true;
}

/* A number's text has up to 17 digits, as in 0.10000000000000001, so only a code keeps it. */
static bool read_number(struct sheet *sheet, struct sheet_cell *cell, struct cell text,
                        struct error *error) {
    cell->parsed = cell_from_digits(text);
    if (cell->parsed.kind == KIND_TEXT)
        return refuse_cell(sheet, "is damaged: its number cannot be read", error);
    struct value_text shown = apply_format(sheet, &cell->parsed);
    if (!*shown.text)
        return add_text(sheet, cell, cell->parsed.is_code ? text : (struct cell){""}, error);
    const bool ok = read_string(sheet, cell, cell_over(shown.text), error);
    cell->parsed.is_string = false;
    return ok;
}

static bool read_value(struct sheet *sheet, struct sheet_cell *cell, struct error *error) {
    const struct shared_strings *strings = &sheet->workbook->strings;
    const struct buffer *value = &sheet->value.text;
    if (!*sheet->type || strcmp(sheet->type, "n") == 0)
        return read_number(sheet, cell, (struct cell){value->bytes, value->size}, error);
    if (strcmp(sheet->type, "b") == 0) {
        cell->parsed = cell_from_boolean(*value->bytes == '1' || *value->bytes == 't');
        return add_text(sheet, cell, (struct cell){""}, error);
    }
    if (strcmp(sheet->type, "s") == 0) {
        char *end;
        const size_t index = strtoul(value->bytes, &end, 10);
        return *end || index >= strings->count
                   ? refuse_cell(sheet, "is damaged: its string is missing", error)
                   : read_string(sheet, cell, shared_string(strings, index), error);
    }
    rich_text_unescape(&sheet->value);
    const bool ok = read_string(sheet, cell, (struct cell){value->bytes, value->size}, error);
    if (strcmp(sheet->type, "e") == 0 && cell->parsed.kind == KIND_TEXT)
        cell->parsed.kind = KIND_OVERFLOW;
    return ok;
}

/* Elements */

static bool start_cell(struct sheet *sheet, const char **attributes, struct error *error) {
    const struct buffer *meanings = &sheet->workbook->meanings;
    size_t column = 0;
    for (const char *at = xml_attribute(attributes, "r"); is_letter(*at); at++)
        column = size_min(column * 26 + (size_t)(lower_case(*at) - 'a' + 1), TABLE_COLUMNS_MAX + 1);
    sheet->column = column ? column - 1 : sheet->next_column;
    if (sheet->column < sheet->next_column || sheet->column >= TABLE_COLUMNS_MAX)
        return refuse_cell(sheet, "is damaged: it is out of place", error);
    sheet->next_column = sheet->column + 1;
    const size_t style = strtoul(xml_attribute(attributes, "s"), NULL, 10);
    sheet->meaning = style < meanings->size ? (unsigned char)meanings->bytes[style] : MEANS_NUMBER;
    text_format(sheet->type, sizeof sheet->type, "%s", xml_attribute(attributes, "t"));
    sheet->has_formula = false;
    sheet->value.text.size = 0;
    return true;
}

static bool end_cell(struct sheet *sheet, struct error *error) {
    struct sheet_row *row = sheet->row;
    struct sheet_cell cell = {sheet->column, .parsed = {KIND_MISSING}};
    const struct buffer *value = &sheet->value.text;
    /* XlsxWriter saves 0 in place of a result. */
    const bool is_empty =
        value->size == 0 ||
        (sheet->has_formula && sheet->workbook->is_uncalculated && strcmp(value->bytes, "0") == 0);
    cell.lacks_result = is_empty && sheet->has_formula && strcmp(sheet->type, "str") != 0;
    if (is_empty && !cell.lacks_result)
        return true;
    if (row->count && sheet_row_at(row, row->count - 1)->column >= cell.column)
        return refuse_cell(sheet, "is damaged: it is out of place", error);
    if (is_empty ? !add_text(sheet, &cell, (struct cell){""}, error)
                 : !read_value(sheet, &cell, error))
        return false;
    sheet->value.text.size = 0;
    if (cell.parsed.kind == KIND_MISSING && cell.text_size == 0 && !cell.lacks_result)
        return true;
    row->count++;
    return buffer_append(&row->cells, &cell, sizeof cell, error);
}

/* `range` is such as "A2:B9". */
static void note_merged(struct sheet *sheet, const char *range) {
    const char *top = strpbrk(range, "123456789"), *colon = strchr(range, ':');
    const char *bottom = colon ? strpbrk(colon, "123456789") : NULL;
    if (!*sheet->merged.text && bottom && strtoul(top, NULL, 10) != strtoul(bottom, NULL, 10))
        text_format(sheet->merged.text, sizeof sheet->merged.text, "%s", range);
}

static bool on_start(void *context, const char *name, const char **attributes,
                     struct error *error) {
    struct sheet *sheet = context;
    if (strcmp(name, "c") == 0)
        return start_cell(sheet, attributes, error);
    if (strcmp(name, "row") == 0) {
        const size_t number = strtoul(xml_attribute(attributes, "r"), NULL, 10);
        sheet->place.line = number && number <= UINT32_MAX ? number : sheet->place.line + 1;
        sheet->next_column = 0;
    }
    if (strcmp(name, "mergeCell") == 0)
        note_merged(sheet, xml_attribute(attributes, "ref"));
    sheet->in_value = strcmp(name, "v") == 0;
    sheet->has_formula |= strcmp(name, "f") == 0;
    rich_text_note_tag(&sheet->value, name, true);
    return true;
}

static bool on_end(void *context, const char *name, struct error *error) {
    struct sheet *sheet = context;
    sheet->in_value = false;
    if (strcmp(name, "c") == 0)
        return end_cell(sheet, error);
    if (strcmp(name, "row") == 0 && sheet->row->count) {
        sheet->row->number = sheet->place.line;
        xml_part_pause(&sheet->part);
    }
    rich_text_note_tag(&sheet->value, name, false);
    return true;
}

static bool on_text(void *context, const char *text, size_t size, struct error *error) {
    struct sheet *sheet = context;
    return (!sheet->in_value && !sheet->value.in_run) ||
           rich_text_append(&sheet->value, text, size, sheet->workbook->archive->path.text, error);
}

struct sheet *sheet_open(const struct workbook *workbook, const char *part,
                         const struct table_input *input, size_t file, struct error *error) {
    static const struct xml_handlers handlers = {on_start, on_end, on_text};
    struct sheet *sheet = memory_new(1, sizeof *sheet);
    *sheet = (struct sheet){workbook, input, {file}};
    if (xml_part_open(&sheet->part, workbook->archive, part, &handlers, sheet, error))
        return sheet;
    sheet_close(sheet);
    return NULL;
}

void sheet_close(struct sheet *sheet) {
    if (!sheet)
        return;
    buffer_done(&sheet->value.text);
    xml_part_close(&sheet->part);
    free(sheet);
}

bool sheet_read(struct sheet *sheet, struct sheet_row *row, struct error *error) {
    row->count = row->cells.size = row->texts.size = 0;
    sheet->row = row;
    return xml_part_parse(&sheet->part, error);
}

const char *sheet_merged_rows(const struct sheet *sheet) {
    return sheet->merged.text;
}

/* Reads the rows of each file through its reader, and turns their cells into stored bytes. */
#include "data/table/scan.h"

#include <float.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/meter.h"
#include "base/text.h"
#include "data/table/categories.h"
#include "data/table/infer.h"
#include "data/table/names.h"

enum {
    IN_MEMORY_MIB_MAX = 256,
    CHARGE_BYTES = 64 << 10, /* at a time */
};

/* The first distinct values of a column and their texts, in a small hash table. */
struct spellings {
    size_t count; /* above SPELLINGS_MAX, there are too many to keep */
    double values[SPELLINGS_MAX];
    unsigned char slots[UCHAR_MAX + 1]; /* 1 + an index, or 0 */
    uint32_t texts[SPELLINGS_MAX];      /* where each starts in the scan's spelling_texts */
};

static bool add_spelling(struct table_scan *scan, struct spellings *spellings, double value,
                         struct cell cell, const struct parsed_cell *parsed, struct error *error) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    unsigned char at = (unsigned char)((bits ^ bits >> 32) * 0x9e3779b97f4a7c15 >> 56);
    for (; spellings->slots[at]; at++)
        if (spellings->values[spellings->slots[at] - 1] == value)
            return true;
    size_t index = spellings->count++, start = scan->spelling_bytes;
    if (index == SPELLINGS_MAX)
        return true;
    struct value_text room;
    cell = cell_spell(cell, parsed, &room);
    if (!cache_scratch_reserve(&scan->spelling_texts, start + cell.size + 1, error))
        return false;
    memcpy(scan->spelling_texts.bytes + start, cell.text, cell.size);
    scan->spelling_bytes += cell.size + 1;
    spellings->values[index] = value;
    spellings->texts[index] = (uint32_t)start;
    spellings->slots[at] = (unsigned char)spellings->count;
    return true;
}

static int compare_spellings(const void *a, const void *b) {
    double x = ((const struct spelling *)a)->value, y = ((const struct spelling *)b)->value;
    return (x > y) - (x < y);
}

bool scan_write_spellings(const struct table_scan *scan, size_t column, size_t *count,
                          struct error *error) {
    const struct spellings *spellings = &scan->spellings[column];
    struct spelling sorted[SPELLINGS_MAX];
    *count = spellings->count > SPELLINGS_MAX ? 0 : spellings->count;
    for (size_t i = 0; i < *count; i++)
        sorted[i] = (struct spelling){
            spellings->values[i], (const char *)scan->spelling_texts.bytes + spellings->texts[i]};
    qsort(sorted, *count, sizeof *sorted, compare_spellings);
    for (const struct spelling *each = sorted; each < sorted + *count; each++)
        if (!cache_draft_write(scan->draft, &each->value, sizeof each->value, error) ||
            !cache_draft_write(scan->draft, each->text, strlen(each->text) + 1, error))
            return false;
    return true;
}

/* An exported model gets numbers and not their text, so -999.0 must be missing if -999 is. */
static void list_missing_values(struct table_scan *scan) {
    const struct table_style *style = scan->setup.input->style;
    const json_t *markers = style->version > 1 ? style->rules.missing : NULL;
    scan->missing_values = memory_new(json_array_size(markers), sizeof *scan->missing_values);
    for (size_t i = 0; i < json_array_size(markers); i++) {
        const json_t *marker = json_array_get(markers, i);
        struct parsed_cell *parsed = &scan->missing_values[scan->missing_value_count];
        cell_parse((struct cell){(char *)json_string_value(marker), json_string_length(marker)},
                   NULL, parsed);
        scan->missing_value_count +=
            (parsed->kind <= KIND_DATE || parsed->is_month) && parsed->fit != FITS_BOTH;
    }
}

static bool is_missing_value(const struct table_scan *scan, enum cell_type type, double value) {
    for (size_t i = 0; i < scan->missing_value_count; i++) {
        const struct parsed_cell *marker = &scan->missing_values[i];
        if (type == CELL_DATE
                ? value == (marker->kind == KIND_DATE ? marker->value : cell_as_date(marker))
                : type == CELL_NUMBER && marker->kind == KIND_NUMBER && value == marker->value)
            return true;
    }
    return false;
}

static bool start_storing(struct table_scan *scan, struct error *error) {
    const struct cache *cache = scan->setup.cache;
    const struct row_storage *storage = scan->setup.storage;
    scan->row = memory_new(storage->row_bytes, 1);
    scan->categories =
        categories_new(cache, storage->column_count, scan->setup.input->request->stop);
    scan->spellings = memory_new(storage->column_count, sizeof *scan->spellings);
    scan->runs = scan->spelling_texts = (struct cache_scratch){cache};
    list_missing_values(scan);
    scan->draft = cache_draft_new(cache, error);
    return scan->draft != NULL;
}

void scan_done(struct table_scan *scan) {
    meter_refund(scan->charged_bytes);
    free(scan->constants);
    free(scan->missing_values);
    cache_scratch_done(&scan->spelling_texts);
    free(scan->spellings);
    cache_scratch_done(&scan->runs);
    categories_free(scan->categories);
    free(scan->row);
    cache_draft_free(scan->draft);
    json_decref(scan->notes);
    table_stats_done(&scan->stats);
    *scan = (struct table_scan){0};
}

/* The cell's value in a column of this type. NaN if it is missing or does not fit. */
static double value_as(enum cell_type type, struct cell cell, const struct parsed_cell *parsed,
                       bool second_notation, int version) {
    double value =
        parsed->fit == FITS_BOTH && second_notation ? parsed->second_value : parsed->value;
    if (type == CELL_DATE && parsed->kind == KIND_TEXT && !parsed->is_month)
        return cell_as_short_month(cell);
    if (type == CELL_DATE) {
        bool is_seconds = parsed->kind == KIND_DATE || (parsed->is_literal && version == 1);
        return is_seconds ? value : cell_as_date(parsed);
    }
    if (parsed->kind == KIND_BOOLEAN)
        return value;
    if (type == CELL_BOOLEAN)
        return cell_as_boolean(cell, parsed);
    return parsed->kind == KIND_NUMBER ? value : NAN;
}

static bool fail_mismatch(const struct table_scan *scan, const struct column_storage *column,
                          struct cell cell, const struct parsed_cell *parsed,
                          struct row_place place, struct error *error) {
    const struct table_origin *origin = &scan->setup.input->origin;
    struct cell_count example;
    cell_count_set_example(&example, cell, parsed, place);
    origin_set_error(origin, place, column->name, error, "\"%s\" is not %s", example.text,
                     cell_type_noun(column->type));
    origin_blame_cell(origin, column->name, error);
    return false;
}

/* Applies the settings' missing values and the style's time zone. */
static double adjust_value(struct table_scan *scan, size_t index, const struct parsed_cell *parsed,
                           double value) {
    const struct column_storage *column = &scan->setup.storage->columns[index];
    struct column_stats *stats = &scan->stats.columns[index];
    if (is_missing_value(scan, column->type, value)) {
        stats->missing_values++;
        return NAN;
    }
    if (column->type != CELL_DATE)
        return value;
    if (parsed->kind == KIND_NUMBER)
        stats->has_unix_units[unix_time_units(parsed->value) > 1] = true;
    return parsed->zone == ZONE_LOCAL ? value - column->zone_seconds : value;
}

static bool store_value(struct table_scan *scan, size_t index, struct cell cell,
                        const struct parsed_cell *parsed, const struct row_place *place,
                        struct error *error) {
    const struct row_storage *storage = scan->setup.storage;
    const struct column_storage *column = &storage->columns[index];
    bool second_notation = storage->second_notation[place->file * storage->column_count + index];
    double value =
        value_as(column->type, cell, parsed, second_notation, scan->setup.input->style->version);
    if (isnan(value) && column->declared && parsed->kind < KIND_MISSING)
        return fail_mismatch(scan, column, cell, parsed, *place, error);
    value = adjust_value(scan, index, parsed, value) + 0.0; /* so -0 is 0 */
    if (column->wide) {
        memcpy(scan->row + column->offset, &value, sizeof value);
    } else {
        /* A value that is too large for a float leads to another scan, with doubles. */
        float narrow = fabs(value) <= FLT_MAX ? (float)value + 0.0F : NAN;
        memcpy(scan->row + column->offset, &narrow, sizeof narrow);
        value = narrow;
    }
    struct spellings *spellings = &scan->spellings[index];
    return spellings->count > SPELLINGS_MAX || column->type == CELL_DATE || isnan(value) ||
           add_spelling(scan, spellings, value, cell, parsed, error);
}

static bool store_category(struct table_scan *scan, size_t index, struct cell cell,
                           const struct parsed_cell *parsed, struct error *error) {
    struct value_text room;
    uint32_t code = 0;
    if (parsed->kind != KIND_MISSING) {
        const bool is_value = cell.size == 0;
        cell = is_value ? cell_spell(cell, parsed, &room) : cell;
        if (!(is_value && cell_is_among(cell.text, scan->setup.input->style->rules.missing)) &&
            !categories_add(scan->categories, index, cell, &code, error))
            return false;
    }
    memcpy(scan->row + scan->setup.storage->columns[index].offset, &code, sizeof code);
    return true;
}

static bool add_cell(struct table_scan *scan, size_t index, struct cell cell,
                     const struct parsed_cell *parsed, const struct row_place *place,
                     struct error *error) {
    column_stats_add(&scan->stats.columns[index], cell, parsed, *place);
    const struct row_storage *storage = scan->setup.storage;
    enum cell_type type = storage ? storage->columns[index].type : CELL_IGNORED;
    if (type == CELL_IGNORED)
        return true;
    return type == CELL_TEXT ? store_category(scan, index, cell, parsed, error)
                             : store_value(scan, index, cell, parsed, place, error);
}

/* `positions` has the place in the row of each of the table's columns, or NO_COLUMN. */
static bool add_cells(struct table_scan *scan, const struct table_row *row, const size_t *positions,
                      struct row_place place, struct error *error) {
    const struct table_input *input = scan->setup.input;
    const struct cell_rules *rules = &input->style->rules;
    for (size_t i = 0; i < scan->stats.column_count; i++) {
        size_t at = positions[i];
        struct cell cell = at == NO_COLUMN ? scan->constants[i] : row->cells[at];
        struct parsed_cell parsed;
        if (!row->parsed || at == NO_COLUMN)
            cell_parse(cell, rules, &parsed);
        else if (row->parsed[at].kind != KIND_NESTED)
            parsed = row->parsed[at];
        else
            return fail_in(&input->origin, place, names_at(scan->setup.names, i), error,
                           "expected a number, a boolean, a string or null");
        scan->cell_bytes += sizeof(double) + cell.size;
        if (!add_cell(scan, i, cell, &parsed, &place, error))
            return false;
    }
    return true;
}

static bool start_run(struct table_scan *scan, struct row_place place, struct error *error) {
    const struct line_run run = {scan->rows, place.file, place.line};
    if (!cache_scratch_reserve(&scan->runs, (scan->run_count + 1) * sizeof run, error))
        return false;
    memcpy(scan->runs.bytes + scan->run_count++ * sizeof run, &run, sizeof run);
    return true;
}

/* Writes the row whose cells have just been stored, and remembers where it came from. */
static bool write_row(struct table_scan *scan, struct row_place place, struct error *error) {
    bool follows = scan->rows && place.file == scan->last.file && place.line == scan->last.line + 1;
    scan->last = place;
    if (!follows && !start_run(scan, place, error))
        return false;
    return cache_draft_write(scan->draft, scan->row, scan->setup.storage->row_bytes, error);
}

/* A few compressed bytes can stand for any number of cells. On disk, the room there bounds them. */
static bool charge_unpacked(struct table_scan *scan, struct error *error) {
    const struct table_input *input = scan->setup.input;
    if (scan->cell_bytes <= scan->charged_bytes || scan->setup.cache != &cache_in_memory ||
        !input->settings->reader->magic)
        return true;
    if (scan->cell_bytes > (size_t)IN_MEMORY_MIB_MAX << 20) {
        error_set(error, ERROR_BAD_DATA, "the cells of %s unpack to more than the limit of %d MiB",
                  origin_file(&input->origin, 0), IN_MEMORY_MIB_MAX);
        return fail_hint(error, "a job with the mode \"predict\" scores a file of any size");
    }
    const size_t more = size_round_up(scan->cell_bytes - scan->charged_bytes, CHARGE_BYTES);
    if (!meter_try_charge(more, error))
        return false;
    scan->charged_bytes += more;
    return true;
}

static bool add_rows(struct table_scan *scan, struct table_file *file, size_t index,
                     const size_t *positions, struct error *error) {
    const struct table_input *input = scan->setup.input;
    for (size_t count = 0; count < scan->setup.row_limit; count++, scan->rows++) {
        struct table_row row;
        if (!input->settings->reader->read_row(file, &row, error))
            return false;
        if (!row.cells)
            break;
        const struct row_place place = {index, row.line};
        if (!add_cells(scan, &row, positions, place, error) ||
            !origin_check_stop(&input->origin, index, input->request->stop, error))
            return false;
        if (scan->setup.storage &&
            (!charge_unpacked(scan, error) || !write_row(scan, place, error)))
            return false;
    }
    return true;
}

static bool fail_lacks_column(const struct table_origin *origin, const struct table_file *file,
                              size_t index, const char *name, struct error *error) {
    error_set(error, ERROR_BAD_DATA, "%s has no column \"%s\", as %s has",
              origin_file(origin, index), name, origin_file(origin, 0));
    const char *nearest = names_nearest(file->names, name);
    if (nearest)
        text_append(error->message, sizeof error->message, "; the nearest is \"%s\"", nearest);
    return fail_setting(origin, key_path("path[%zu]", index).text, error,
                        "add the column, or make it \"ignore\" in data.columns");
}

/* Finds each of the table's columns in a file or its folders, and marks those of the file that are
 * wanted. A file may lack the columns that are ignored or have no name. */
static bool match_columns(const struct table_scan *scan, const struct table_file *file,
                          size_t index, size_t *positions, bool *is_wanted, struct error *error) {
    const struct scan_setup *setup = &scan->setup;
    names_locate(setup->names, file->names, positions);
    for (size_t i = 0; i < json_array_size(setup->names); i++) {
        const struct cell given =
            table_input_partition(setup->input, index, names_at(setup->names, i));
        scan->constants[i] = given.text ? given : (struct cell){""};
        if (setup->wants[i].type == CELL_IGNORED)
            continue;
        if (positions[i] != NO_COLUMN)
            is_wanted[positions[i]] = true;
        else if (!given.text && !name_is_made_up(names_at(setup->names, i)))
            return fail_lacks_column(&setup->input->origin, file, index, names_at(setup->names, i),
                                     error);
    }
    return true;
}

/* Only the first such column is named. */
static void note_extra_column(struct table_scan *scan, const struct table_file *file,
                              size_t index) {
    json_t *known = index && !scan->has_extra_column ? names_index(scan->setup.names) : NULL;
    for (size_t i = 0; known && !scan->has_extra_column && i < json_array_size(file->names); i++) {
        const char *name = names_at(file->names, i);
        scan->has_extra_column = !name_is_made_up(name) && names_find(known, name) == NO_COLUMN;
        if (scan->has_extra_column)
            json_array_append_new(
                scan->notes,
                note_new((struct row_place){index, PLACE_ANYWHERE.line},
                         "its column \"%.100s\" is left out, like any that the first file lacks",
                         name));
    }
    json_decref(known);
}

static bool finish_file(struct table_scan *scan, struct table_file *file, size_t index,
                        struct error *error) {
    struct file_summary summary = {0};
    if (!scan->setup.input->settings->reader->finish(file, &summary, error))
        return false;
    table_stats_end_file(&scan->stats, index, &summary);
    json_array_extend(scan->notes, summary.notes);
    scan->fingerprint = table_input_chain(scan->setup.input, index, &summary, scan->fingerprint);
    return true;
}

static bool scan_file(struct table_scan *scan, size_t index, struct error *error) {
    const struct table_reader *reader = scan->setup.input->settings->reader;
    struct table_file *file = reader->open(scan->setup.input, index, error);
    if (!file)
        return false;
    size_t *positions = memory_new(scan->stats.column_count, sizeof *positions);
    bool *is_wanted = memory_new(json_array_size(file->names), sizeof *is_wanted);
    file->is_wanted = is_wanted;
    note_extra_column(scan, file, index);
    bool ok = match_columns(scan, file, index, positions, is_wanted, error) &&
              add_rows(scan, file, index, positions, error) &&
              finish_file(scan, file, index, error);
    reader->close(file);
    free(is_wanted);
    free(positions);
    return ok;
}

bool scan_run(struct table_scan *scan, const struct scan_setup *setup, struct error *error) {
    const struct table_input *input = setup->input;
    *scan = (struct table_scan){
        *setup, .notes = json_array(),
        .constants = memory_new(json_array_size(setup->names), sizeof *scan->constants)};
    size_t files = origin_file_count(&input->origin);
    const struct column_style *trained = input->style->version > 1 ? setup->trained : NULL;
    if (!table_stats_init(&scan->stats, input->settings, trained, files,
                          json_array_size(setup->names), error))
        return false;
    if (setup->storage && !start_storing(scan, error))
        return false;
    for (size_t i = 0; i < files; i++)
        if (!scan_file(scan, i, error))
            return false;
    return true;
}

/* Turns cells into a row's bytes. */
#include "data/table/scan.h"

#include <float.h>
#include <stdlib.h>

#include "base/memory.h"
#include "data/table/categories.h"
#include "data/table/infer.h"

/* The first distinct values of a column, in a small hash table. */
struct spellings {
    size_t count; /* beyond SPELLINGS_MAX it has given up */
    double values[SPELLINGS_MAX];
    unsigned char slots[UCHAR_MAX + 1]; /* 1 + an index, or 0 */
    uint32_t texts[SPELLINGS_MAX];      /* where each starts among the pass's */
};

static bool add_spelling(struct table_scan *scan, struct spellings *spellings, double value,
                         struct cell cell, struct error *error) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    unsigned char at = (unsigned char)((bits ^ bits >> 32) * 0x9e3779b97f4a7c15 >> 56);
    for (; spellings->slots[at]; at++)
        if (spellings->values[spellings->slots[at] - 1] == value)
            return true;
    size_t index = spellings->count++, start = scan->spelling_bytes;
    if (index == SPELLINGS_MAX)
        return true;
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

/* An export takes numbers and not their text, so -999.0 has to be missing wherever -999 is. */
static void list_missing_values(struct table_scan *scan) {
    const json_t *markers = scan->style->version > 1 ? scan->style->rules.missing : NULL;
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

bool scan_start_storing(struct table_scan *scan, const struct cache *cache, struct error *error) {
    const struct row_storage *storage = scan->storage;
    scan->row = memory_new(storage->row_bytes, 1);
    scan->categories = categories_new(cache, storage->column_count, scan->stop);
    scan->spellings = memory_new(storage->column_count, sizeof *scan->spellings);
    scan->runs = scan->spelling_texts = (struct cache_scratch){cache};
    list_missing_values(scan);
    scan->draft = cache_draft_new(cache, error);
    return scan->draft != NULL;
}

void scan_done(struct table_scan *scan) {
    free(scan->missing_values);
    cache_scratch_done(&scan->spelling_texts);
    free(scan->spellings);
    cache_scratch_done(&scan->runs);
    categories_free(scan->categories);
    free(scan->row);
    cache_draft_free(scan->draft);
    json_decref(scan->notes);
    json_decref(scan->layout);
    table_stats_done(&scan->table_stats);
    *scan = (struct table_scan){0};
}

/* NaN if the cell is missing or does not fit. */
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
                          struct cell cell, struct row_place place, struct error *error) {
    struct cell_count example;
    cell_count_start(&example, cell, place);
    origin_set_error(scan->origin, place, column->name, error, "\"%s\" is not %s", example.text,
                     cell_type_noun(column->type));
    origin_blame_cell(scan->origin, column->name, error);
    return false;
}

/* Applies what the settings and the style say of a value that a cell has been read as. */
static double adjust_value(struct table_scan *scan, size_t index, const struct parsed_cell *parsed,
                           double value) {
    const struct column_storage *column = &scan->storage->columns[index];
    struct column_stats *stats = &scan->table_stats.columns[index];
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
    const struct row_storage *storage = scan->storage;
    const struct column_storage *column = &storage->columns[index];
    bool second_notation = storage->second_notation[place->file * storage->column_count + index];
    double value = value_as(column->type, cell, parsed, second_notation, scan->style->version);
    if (isnan(value) && column->declared && parsed->kind < KIND_MISSING)
        return fail_mismatch(scan, column, cell, *place, error);
    value = adjust_value(scan, index, parsed, value) + 0.0; /* so -0 is 0 */
    if (column->wide) {
        memcpy(scan->row + column->offset, &value, sizeof value);
    } else {
        /* A value that is too large leads to a new plan. */
        float narrow = fabs(value) <= FLT_MAX ? (float)value + 0.0F : NAN;
        memcpy(scan->row + column->offset, &narrow, sizeof narrow);
        value = narrow;
    }
    struct spellings *spellings = &scan->spellings[index];
    return spellings->count > SPELLINGS_MAX || column->type == CELL_DATE || isnan(value) ||
           add_spelling(scan, spellings, value, cell, error);
}

bool scan_add_cell(struct table_scan *scan, size_t column, struct cell cell,
                   const struct parsed_cell *parsed, const struct row_place *place,
                   struct error *error) {
    struct parsed_cell from_text;
    if (!parsed) {
        cell_parse(cell, &scan->style->rules, &from_text);
        parsed = &from_text;
    }
    column_stats_add(&scan->table_stats.columns[column], cell, parsed, *place);
    enum cell_type type = scan->storage ? scan->storage->columns[column].type : CELL_IGNORED;
    if (type == CELL_IGNORED)
        return true;
    if (type != CELL_TEXT)
        return store_value(scan, column, cell, parsed, place, error);
    uint32_t code = 0;
    if (parsed->kind != KIND_MISSING &&
        !categories_add(scan->categories, column, cell, &code, error))
        return false;
    memcpy(scan->row + scan->storage->columns[column].offset, &code, sizeof code);
    return true;
}

static bool start_run(struct table_scan *scan, struct row_place place, struct error *error) {
    const struct line_run run = {scan->rows, place.file, place.line};
    if (!cache_scratch_reserve(&scan->runs, (scan->run_count + 1) * sizeof run, error))
        return false;
    memcpy(scan->runs.bytes + scan->run_count++ * sizeof run, &run, sizeof run);
    return true;
}

bool scan_end_row(struct table_scan *scan, struct row_place place, struct error *error) {
    if (!origin_check_stop(scan->origin, place.file, scan->stop, error))
        return false;
    if (scan->storage) {
        bool follows =
            scan->rows && place.file == scan->last.file && place.line == scan->last.line + 1;
        if ((!follows && !start_run(scan, place, error)) ||
            !cache_draft_write(scan->draft, scan->row, scan->storage->row_bytes, error))
            return false;
    }
    scan->last = place;
    scan->rows++;
    return true;
}

/* Turns cells into a row's bytes. */
#include "data/csv/pass.h"

#include <float.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/memory.h"
#include "data/csv/infer.h"
#include "data/csv/words.h"

enum {
    STOP_CHECK_ROWS = 1024
};

/* The first distinct values of a column, in a small hash table. */
struct spellings {
    size_t count; /* beyond SPELLINGS_MAX it has given up */
    double values[SPELLINGS_MAX];
    unsigned char slots[UCHAR_MAX + 1]; /* 1 + an index, or 0 */
    json_t *texts;
};

static void spellings_add(struct spellings *spellings, double value, struct cell cell) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    unsigned char at = (unsigned char)((bits ^ bits >> 32) * 0x9e3779b97f4a7c15 >> 56);
    for (; spellings->slots[at]; at++)
        if (spellings->values[spellings->slots[at] - 1] == value)
            return;
    if (spellings->count++ == SPELLINGS_MAX) {
        json_array_clear(spellings->texts);
        return;
    }
    spellings->values[spellings->count - 1] = value;
    spellings->slots[at] = (unsigned char)spellings->count;
    spellings->texts = spellings->texts ? spellings->texts : json_array();
    json_array_append_new(spellings->texts, json_text(cell.text));
}

json_t *pass_spellings(const struct pass *pass, size_t column) {
    const struct spellings *spellings = &pass->spellings[column];
    json_t *list = json_array();
    for (size_t i = 0; i < json_array_size(spellings->texts); i++) {
        size_t rank = 0;
        for (size_t j = 0; j < i; j++)
            rank += spellings->values[j] < spellings->values[i];
        json_array_insert_new(
            list, rank,
            json_pack("[fO]", spellings->values[i], json_array_get(spellings->texts, i)));
    }
    return list;
}

bool pass_start_storing(struct pass *pass, const struct cache *cache, struct error *error) {
    const struct plan *plan = pass->plan;
    pass->row = memory_new(plan->row_bytes, 1);
    pass->words = words_new(cache, plan->column_count);
    pass->spellings = memory_new(plan->column_count, sizeof *pass->spellings);
    pass->runs = (struct cache_scratch){cache};
    pass->draft = cache_draft_new(cache, error);
    return pass->draft != NULL;
}

void pass_done(struct pass *pass) {
    for (size_t i = 0; pass->spellings && i < pass->survey.column_count; i++)
        json_decref(pass->spellings[i].texts);
    free(pass->spellings);
    cache_scratch_done(&pass->runs);
    words_free(pass->words);
    free(pass->row);
    cache_draft_free(pass->draft);
    json_decref(pass->notes);
    survey_done(&pass->survey);
    *pass = (struct pass){0};
}

/* NaN if the cell is missing or does not fit. */
static double value_as(enum cell_type type, struct cell cell, const struct reading *reading,
                       bool second_way) {
    double value = reading->fit == FITS_BOTH && second_way ? reading->second_value : reading->value;
    if (type == CELL_DATE)
        return reading->kind == KIND_DATE ? value : cell_as_date(reading);
    if (reading->kind == KIND_BOOLEAN)
        return value;
    if (type == CELL_BOOLEAN)
        return cell_as_boolean(cell, reading);
    return reading->kind == KIND_NUMBER ? value : NAN;
}

static bool fail_misfit(const struct pass *pass, const struct column_plan *column, struct cell cell,
                        struct place place, struct error *error) {
    struct census example;
    census_start(&example, cell, place);
    origin_set_error(pass->origin, place, column->name, error, "\"%s\" is not %s", example.text,
                     cell_type_noun(column->type));
    origin_blame_cell(pass->origin, column->name, error);
    return false;
}

static bool store_value(struct pass *pass, size_t index, struct cell cell,
                        const struct reading *reading, const struct place *place,
                        struct error *error) {
    const struct plan *plan = pass->plan;
    const struct column_plan *column = &plan->columns[index];
    bool second_way = plan->second_way[place->file * plan->column_count + index];
    double value = value_as(column->type, cell, reading, second_way) + 0.0; /* so -0 is 0 */
    if (isnan(value) && column->declared && reading->kind < KIND_MISSING)
        return fail_misfit(pass, column, cell, *place, error);
    if (column->wide) {
        memcpy(pass->row + column->offset, &value, sizeof value);
    } else {
        /* A value that is too large leads to a new plan. */
        float narrow = fabs(value) <= FLT_MAX ? (float)value + 0.0F : NAN;
        memcpy(pass->row + column->offset, &narrow, sizeof narrow);
        value = narrow;
    }
    struct spellings *spellings = &pass->spellings[index];
    if (spellings->count <= SPELLINGS_MAX && column->type != CELL_DATE && !isnan(value))
        spellings_add(spellings, value, cell);
    return true;
}

bool pass_add_cell(struct pass *pass, size_t column, struct cell cell,
                   const struct reading *reading, const struct place *place, struct error *error) {
    struct reading from_text;
    if (!reading) {
        cell_read(cell, pass->missing, &from_text);
        reading = &from_text;
    }
    evidence_add(&pass->survey.columns[column], cell, reading, *place);
    enum cell_type type = pass->plan ? pass->plan->columns[column].type : CELL_IGNORED;
    if (type == CELL_IGNORED)
        return true;
    if (type != CELL_TEXT)
        return store_value(pass, column, cell, reading, place, error);
    uint32_t code = 0;
    if (reading->kind != KIND_MISSING && !words_add(pass->words, column, cell, &code, error))
        return false;
    memcpy(pass->row + pass->plan->columns[column].offset, &code, sizeof code);
    return true;
}

static bool start_run(struct pass *pass, struct place place, struct error *error) {
    const struct line_run run = {pass->rows, place.file, place.line};
    if (!cache_scratch_reserve(&pass->runs, (pass->run_count + 1) * sizeof run, error))
        return false;
    memcpy(pass->runs.bytes + pass->run_count++ * sizeof run, &run, sizeof run);
    return true;
}

bool pass_end_row(struct pass *pass, struct place place, struct error *error) {
    if (pass->rows % STOP_CHECK_ROWS == 0 && pass->stop && atomic_load(pass->stop))
        return fail(error, ERROR_STOPPED, "stopped while reading %s",
                    origin_file(pass->origin, place.file));
    if (pass->plan) {
        bool follows =
            pass->rows && place.file == pass->last.file && place.line == pass->last.line + 1;
        if ((!follows && !start_run(pass, place, error)) ||
            !cache_draft_write(pass->draft, pass->row, pass->plan->row_bytes, error))
            return false;
    }
    pass->last = place;
    pass->rows++;
    return true;
}

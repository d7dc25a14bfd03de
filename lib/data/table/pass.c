/* Turns cells into a row's bytes. */
#include "data/table/pass.h"

#include <float.h>
#include <stdlib.h>

#include "base/memory.h"
#include "data/table/infer.h"
#include "data/table/words.h"

/* The first distinct values of a column, in a small hash table. */
struct spellings {
    size_t count; /* beyond SPELLINGS_MAX it has given up */
    double values[SPELLINGS_MAX];
    unsigned char slots[UCHAR_MAX + 1]; /* 1 + an index, or 0 */
    uint32_t texts[SPELLINGS_MAX];      /* where each starts among the pass's */
};

static bool add_spelling(struct pass *pass, struct spellings *spellings, double value,
                         struct cell cell, struct error *error) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    unsigned char at = (unsigned char)((bits ^ bits >> 32) * 0x9e3779b97f4a7c15 >> 56);
    for (; spellings->slots[at]; at++)
        if (spellings->values[spellings->slots[at] - 1] == value)
            return true;
    size_t index = spellings->count++, start = pass->spelling_bytes;
    if (index == SPELLINGS_MAX)
        return true;
    if (!cache_scratch_reserve(&pass->spelling_texts, start + cell.size + 1, error))
        return false;
    memcpy(pass->spelling_texts.bytes + start, cell.text, cell.size);
    pass->spelling_bytes += cell.size + 1;
    spellings->values[index] = value;
    spellings->texts[index] = (uint32_t)start;
    spellings->slots[at] = (unsigned char)spellings->count;
    return true;
}

static int compare_spellings(const void *a, const void *b) {
    double x = ((const struct spelling *)a)->value, y = ((const struct spelling *)b)->value;
    return (x > y) - (x < y);
}

bool pass_write_spellings(const struct pass *pass, size_t column, size_t *count,
                          struct error *error) {
    const struct spellings *spellings = &pass->spellings[column];
    struct spelling sorted[SPELLINGS_MAX];
    *count = spellings->count > SPELLINGS_MAX ? 0 : spellings->count;
    for (size_t i = 0; i < *count; i++)
        sorted[i] = (struct spelling){
            spellings->values[i], (const char *)pass->spelling_texts.bytes + spellings->texts[i]};
    qsort(sorted, *count, sizeof *sorted, compare_spellings);
    for (const struct spelling *each = sorted; each < sorted + *count; each++)
        if (!cache_draft_write(pass->draft, &each->value, sizeof each->value, error) ||
            !cache_draft_write(pass->draft, each->text, strlen(each->text) + 1, error))
            return false;
    return true;
}

/* An export takes numbers and not their text, so -999.0 has to be missing wherever -999 is. */
static void list_missing_values(struct pass *pass) {
    const json_t *words = pass->style->version > 1 ? pass->style->rules.missing : NULL;
    pass->missing_values = memory_new(json_array_size(words), sizeof *pass->missing_values);
    for (size_t i = 0; i < json_array_size(words); i++) {
        const json_t *word = json_array_get(words, i);
        struct reading *reading = &pass->missing_values[pass->missing_value_count];
        cell_read((struct cell){(char *)json_string_value(word), json_string_length(word)}, NULL,
                  reading);
        pass->missing_value_count +=
            (reading->kind <= KIND_DATE || reading->is_month) && reading->fit != FITS_BOTH;
    }
}

static bool is_missing_value(const struct pass *pass, enum cell_type type, double value) {
    for (size_t i = 0; i < pass->missing_value_count; i++) {
        const struct reading *word = &pass->missing_values[i];
        if (type == CELL_DATE
                ? value == (word->kind == KIND_DATE ? word->value : cell_as_date(word))
                : type == CELL_NUMBER && word->kind == KIND_NUMBER && value == word->value)
            return true;
    }
    return false;
}

bool pass_start_storing(struct pass *pass, const struct cache *cache, struct error *error) {
    const struct plan *plan = pass->plan;
    pass->row = memory_new(plan->row_bytes, 1);
    pass->words = words_new(cache, plan->column_count, pass->stop);
    pass->spellings = memory_new(plan->column_count, sizeof *pass->spellings);
    pass->runs = pass->spelling_texts = (struct cache_scratch){cache};
    list_missing_values(pass);
    pass->draft = cache_draft_new(cache, error);
    return pass->draft != NULL;
}

void pass_done(struct pass *pass) {
    free(pass->missing_values);
    cache_scratch_done(&pass->spelling_texts);
    free(pass->spellings);
    cache_scratch_done(&pass->runs);
    words_free(pass->words);
    free(pass->row);
    cache_draft_free(pass->draft);
    json_decref(pass->notes);
    json_decref(pass->layout);
    survey_done(&pass->survey);
    *pass = (struct pass){0};
}

/* NaN if the cell is missing or does not fit. */
static double value_as(enum cell_type type, struct cell cell, const struct reading *reading,
                       bool second_way, int version) {
    double value = reading->fit == FITS_BOTH && second_way ? reading->second_value : reading->value;
    if (type == CELL_DATE && reading->kind == KIND_WORD && !reading->is_month)
        return cell_as_short_month(cell);
    if (type == CELL_DATE) {
        bool is_seconds = reading->kind == KIND_DATE || (reading->is_literal && version == 1);
        return is_seconds ? value : cell_as_date(reading);
    }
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

/* Applies what the settings and the style say of a value that a cell has been read as. */
static double adjust_value(struct pass *pass, size_t index, const struct reading *reading,
                           double value) {
    const struct column_plan *column = &pass->plan->columns[index];
    struct evidence *evidence = &pass->survey.columns[index];
    if (is_missing_value(pass, column->type, value)) {
        evidence->missing_values++;
        return NAN;
    }
    if (column->type != CELL_DATE)
        return value;
    if (reading->kind == KIND_NUMBER)
        evidence->has_unix_units[unix_time_units(reading->value) > 1] = true;
    return reading->zone == ZONE_LOCAL ? value - column->zone_seconds : value;
}

static bool store_value(struct pass *pass, size_t index, struct cell cell,
                        const struct reading *reading, const struct place *place,
                        struct error *error) {
    const struct plan *plan = pass->plan;
    const struct column_plan *column = &plan->columns[index];
    bool second_way = plan->second_way[place->file * plan->column_count + index];
    double value = value_as(column->type, cell, reading, second_way, pass->style->version);
    if (isnan(value) && column->declared && reading->kind < KIND_MISSING)
        return fail_misfit(pass, column, cell, *place, error);
    value = adjust_value(pass, index, reading, value) + 0.0; /* so -0 is 0 */
    if (column->wide) {
        memcpy(pass->row + column->offset, &value, sizeof value);
    } else {
        /* A value that is too large leads to a new plan. */
        float narrow = fabs(value) <= FLT_MAX ? (float)value + 0.0F : NAN;
        memcpy(pass->row + column->offset, &narrow, sizeof narrow);
        value = narrow;
    }
    struct spellings *spellings = &pass->spellings[index];
    return spellings->count > SPELLINGS_MAX || column->type == CELL_DATE || isnan(value) ||
           add_spelling(pass, spellings, value, cell, error);
}

bool pass_add_cell(struct pass *pass, size_t column, struct cell cell,
                   const struct reading *reading, const struct place *place, struct error *error) {
    struct reading from_text;
    if (!reading) {
        cell_read(cell, &pass->style->rules, &from_text);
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
    if (!origin_check_stop(pass->origin, place.file, pass->stop, error))
        return false;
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

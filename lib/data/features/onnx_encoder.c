/* Writes what encoding.c does as ONNX operators, for an exported model. Each feature is a column
 * [N, 1]. Numbers are computed as doubles, as they are there, so that a value on the edge of a bin
 * falls on the same side. */
#include "data/features/onnx_encoder.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/meter.h"
#include "base/text.h"
#include "data/features/onnx_categories.h"
#include "data/features/onnx_dates.h"
#include "data/table/style.h"
#include "data/text/token_inputs.h"

/* The columns of a field so far. */
struct field_columns {
    const char **values;
    size_t count;
};

static void add_part(struct field_columns *parts, const char *value) {
    parts->values = memory_grow(parts->values, parts->count, sizeof *parts->values);
    parts->values[parts->count++] = value;
}

static const char *squash(struct onnx_builder *b, const struct feature *feature, const char *x) {
    const char *centered = onnx_op(b, "Sub", x, onnx_double(b, feature->center));
    const char *z = onnx_op(b, "Div", centered, onnx_double(b, feature->spread));
    const char *beyond = onnx_op(b, "Div", z, onnx_double(b, feature->limit));
    const char *sum = onnx_op(b, "Add", onnx_op(b, "Mul", beyond, beyond), onnx_double(b, 1));
    return onnx_cast(b, onnx_op(b, "Div", z, onnx_op(b, "Sqrt", sum)), ONNX_FLOAT);
}

static const char *bin_of(struct onnx_builder *b, const struct feature *feature, const char *x) {
    const char *edges = onnx_vector(b, ONNX_DOUBLE, feature->edges, feature->edge_count);
    const char *passed = onnx_cast(b, onnx_op(b, "LessOrEqual", edges, x), ONNX_FLOAT);
    return onnx_op(b, "Add", onnx_op(b, "ReduceSum", passed, onnx_ints(b, 1)), onnx_float(b, 1));
}

/* A feature's number as a double, and whether it is missing. */
struct onnx_number {
    const char *x, *missing;
};

static enum onnx_type input_type(const struct feature *feature) {
    if (feature_is_of_ids(feature))
        return ONNX_STRING;
    bool is_double = feature->precision == NUMBER_DOUBLE || feature->precision == NUMBER_UNBOUNDED;
    return is_double ? ONNX_DOUBLE : ONNX_FLOAT;
}

/* The number that a missing-value marker would be in the feature's input, or NaN. */
static double value_of_marker(const struct feature *feature, const json_t *marker,
                              const json_t *style) {
    char *text = text_new("%s", json_string_value(marker));
    struct parsed_cell parsed;
    cell_parse(cell_over(text), NULL, &parsed);
    free(text);
    if (parsed.kind <= KIND_DATE && parsed.fit == FITS_BOTH &&
        style_notation(style, (enum convention)parsed.kind) == NOTATION_SECOND)
        parsed.value = parsed.second_value;
    if (feature->type == FEATURE_DATE)
        return parsed.kind == KIND_DATE ? parsed.value : cell_as_date(&parsed);
    return parsed.kind == KIND_NUMBER ? feature_number(feature, parsed.value) : NAN;
}

/* Infinity counts as missing, as the text "inf" does, and so do the numbers and dates among the
 * source's `missing` markers. */
static struct onnx_number read_number(struct onnx_builder *b, const struct feature *feature,
                                      const char *cell, const json_t *style) {
    const char *x = input_type(feature) == ONNX_FLOAT ? onnx_cast(b, cell, ONNX_DOUBLE) : cell;
    const char *missing = onnx_op(b, "IsNaN", x);
    missing = onnx_op(b, "Or", missing, onnx_op(b, "IsInf", x));
    const json_t *markers = json_object_get(style, "missing");
    for (size_t i = 0; i < json_array_size(markers); i++) {
        double value = value_of_marker(feature, json_array_get(markers, i), style);
        if (!isnan(value))
            missing = onnx_op(b, "Or", missing, onnx_op(b, "Equal", x, onnx_double(b, value)));
    }
    x = onnx_op(b, "Where", missing, onnx_double(b, 0), x);
    if (feature->precision == NUMBER_DOUBLE) {
        const char *low = onnx_double(b, -feature_bound(feature));
        x = onnx_op(b, "Clip", x, low, onnx_double(b, feature_bound(feature)));
    }
    return (struct onnx_number){x, missing};
}

/* In version 1 infinity stands for a number beyond float32. */
static const char *clamp_to_float(struct onnx_builder *b, const char *cell) {
    return onnx_cast(b, onnx_op(b, "Clip", cell, onnx_float(b, -FLT_MAX), onnx_float(b, FLT_MAX)),
                     ONNX_DOUBLE);
}

static void write_number(struct onnx_builder *b, const struct feature *feature,
                         const struct encoder *encoder, const char *cell,
                         struct field_columns *parts) {
    struct onnx_number number = encoder->version > 1
                                    ? read_number(b, feature, cell, encoder->style)
                                    : (struct onnx_number){cell, onnx_op(b, "IsNaN", cell)};
    const char *missing = number.missing, *zero = onnx_float(b, 0);
    const char *x = feature->precision == NUMBER_CLAMPED_FLOAT ? clamp_to_float(b, cell) : number.x;

    struct field_columns *inputs = &parts[encoder_number_field(encoder)],
                         *ids = &parts[FIELD_CATEGORIES];
    add_part(inputs, onnx_op(b, "Where", missing, zero, squash(b, feature, x)));
    if (feature->marks_missing)
        add_part(inputs, onnx_cast(b, missing, ONNX_FLOAT));
    if (feature->edge_count)
        add_part(ids, onnx_op(b, "Where", missing, zero, bin_of(b, feature, x)));
    if (feature->type != FEATURE_DATE)
        return;
    const char *date_ids[CALENDAR_PARTS];
    if (encoder->version > 1)
        onnx_write_date_ids(b, date_ids, x);
    for (size_t i = 0; i < CALENDAR_PARTS; i++) {
        const char *id =
            encoder->version > 1 ? date_ids[i] : onnx_write_phase(b, &date_cycles[i], x);
        add_part(ids, onnx_op(b, "Where", missing, zero, id));
    }
}

/* {spelling: 1} */
static json_t *index_missing_markers(const json_t *style) {
    json_t *markers = table_missing_markers(style), *index = json_pack("{s:i}", "", 1);
    for (size_t i = 0; i < json_array_size(markers); i++)
        json_object_set_new(index, json_string_value(json_array_get(markers, i)), json_integer(1));
    json_decref(markers);
    return index;
}

/* Returns the inputs' names, which the caller frees. Columns whose names are usable as they are get
 * them first, so that no altered name can take one. */
static const char **name_inputs(struct onnx_builder *b, const struct encoder *encoder) {
    const char **names = memory_new(encoder->feature_count, sizeof *names);
    for (size_t i = encoder->text_count; i < encoder->feature_count; i++) {
        const char *column = encoder->features[i].name;
        if (*column && !json_object_get(b->names, column))
            names[i] = onnx_name(b, column);
    }
    for (size_t i = encoder->text_count; i < encoder->feature_count; i++)
        if (!names[i])
            names[i] = onnx_name(b, encoder->features[i].name);
    return names;
}

/* ONNX has no operator that takes a string apart into its bytes, so the caller does that. */
static json_t *write_text(struct onnx_builder *b, const struct encoder *encoder,
                          const char **fields) {
    const char *column = encoder_text(encoder)->name, *name = b->scope = onnx_name(b, column);
    onnx_input(b, name, ONNX_FLOAT, &encoder->fields[FIELD_INPUTS].shape);
    fields[FIELD_INPUTS] = name;
    return json_pack("{s:s}", name, column);
}

json_t *onnx_write_table(struct onnx_builder *b, const struct encoder *encoder, const char **fields,
                         struct error *error) {
    if (encoder->tokenized)
        token_inputs_write_onnx(b, encoder->fields, fields);
    else if (encoder_text(encoder))
        return write_text(b, encoder, fields);
    const char **names = name_inputs(b, encoder);
    json_t *columns = json_object(), *missing_markers = index_missing_markers(encoder->style);
    struct field_columns parts[FIELD_COUNT] = {0};
    bool ok = true;
    for (size_t i = encoder->text_count; ok && i < encoder->feature_count; i++) {
        const struct feature *feature = &encoder->features[i];
        json_object_set_new(columns, names[i], json_string(feature->name));
        onnx_input(b, names[i], input_type(feature), &(struct shape){0});
        b->scope = names[i];
        const char *cell = onnx_reshape(b, names[i], &(struct shape){1, {1}});
        if (feature_is_of_ids(feature))
            add_part(&parts[FIELD_CATEGORIES],
                     onnx_write_categories(b, feature, encoder->version, cell, missing_markers));
        else
            write_number(b, feature, encoder, cell, parts);
        ok = meter_check(error);
    }
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        b->scope = encoder->fields[i].name;
        if (parts[i].count)
            fields[i] = onnx_concat(b, parts[i].values, parts[i].count);
        free(parts[i].values);
    }
    json_decref(missing_markers);
    free(names);
    if (ok)
        return columns;
    json_decref(columns);
    return NULL;
}

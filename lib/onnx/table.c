/* The twin of data/tabular/encoding.c. Each feature is a column [N, 1]. Numbers are worked on as
 * doubles, as they are there, so that a value on the edge of a bin falls on the same side. */
#include "onnx/table.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

/* The columns of a field so far. */
struct parts {
    const char **values;
    size_t count;
};

static void add_part(struct parts *parts, const char *value) {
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

static const char *phase_of(struct onnx_builder *b, const struct date_cycle *cycle, const char *x) {
    const char *parts = onnx_double(b, (double)cycle->parts);
    const char *turns = onnx_op(b, "Div", x, onnx_double(b, cycle->seconds));
    const char *fraction = onnx_op(b, "Sub", turns, onnx_op(b, "Floor", turns));
    const char *part = onnx_op(b, "Floor", onnx_op(b, "Mul", parts, fraction));
    const char *id = onnx_op(b, "Min", onnx_op(b, "Add", part, onnx_double(b, 1)), parts);
    return onnx_cast(b, id, ONNX_FLOAT);
}

static void write_number(struct onnx_builder *b, const struct feature *feature, const char *cell,
                         struct parts *inputs, struct parts *ids) {
    const char *missing = onnx_op(b, "IsNaN", cell), *zero = onnx_float(b, 0), *x = cell;
    /* A number beyond float32 arrives as infinity. */
    if (feature->type != FEATURE_DATE)
        x = onnx_cast(b, onnx_op(b, "Clip", x, onnx_float(b, -FLT_MAX), onnx_float(b, FLT_MAX)),
                      ONNX_DOUBLE);

    add_part(inputs, onnx_op(b, "Where", missing, zero, squash(b, feature, x)));
    if (feature->marks_missing)
        add_part(inputs, onnx_cast(b, missing, ONNX_FLOAT));
    if (feature->edge_count)
        add_part(ids, onnx_op(b, "Where", missing, zero, bin_of(b, feature, x)));
    for (size_t i = 0; feature->type == FEATURE_DATE && i < DATE_CYCLES; i++)
        add_part(ids, onnx_op(b, "Where", missing, zero, phase_of(b, &date_cycles[i], x)));
}

/* Gives the strings `x` a new last axis, with their parts and then "" at least once: StringSplit
 * alone would leave it empty if all of them are. Without a separator, the one part is the string
 * without the spaces around it. */
static const char *split(struct onnx_builder *b, const char *x, const char *separator) {
    const char *parts = onnx_op(b, "StringSplit", x);
    onnx_next_output(b); /* the counts */
    if (separator)
        onnx_set_text(b, "delimiter", separator);
    else
        onnx_set_int(b, "maxsplit", 0);
    const char *blanks = onnx_op(b, "Expand", onnx_text(b, ""), onnx_op(b, "Shape", x));
    blanks = onnx_op(b, "Unsqueeze", blanks, onnx_ints(b, -1));
    return onnx_concat(b, ONNX_LIST(const char *, parts, blanks));
}

static const char *trim(struct onnx_builder *b, const char *x) {
    const char *y = onnx_op(b, "Gather", split(b, x, NULL), onnx_int(b, 0));
    onnx_set_int(b, "axis", -1);
    return y;
}

/* {spelling: id}, in which a word of digits may end in ".0" too. */
static json_t *index_words(const json_t *words) {
    json_t *index = json_pack("{s:i}", "", 0);
    size_t i;
    const json_t *item;
    json_array_foreach(words, i, item) {
        const char *word = json_string_value(item);
        json_object_set_new(index, word, json_integer((json_int_t)i + 1));
        if (!*word || word[strspn(word, "0123456789")])
            continue;
        char *decimal = text_new("%s.0", word);
        if (!json_object_get(index, decimal))
            json_object_set(index, decimal, json_object_get(index, word));
        free(decimal);
    }
    return index;
}

static const char *id_of(struct onnx_builder *b, const struct feature *feature, const char *word) {
    if (feature->words) {
        json_t *index = index_words(feature->words);
        const char *id = onnx_look_up(b, word, index);
        json_decref(index);
        return id;
    }
    const char *hash = onnx_op(b, "MurmurHash3", word);
    onnx_set_int(b, "positive", 1);
    const char *bucket = onnx_op(b, "Mod", onnx_cast(b, hash, ONNX_INT64),
                                 onnx_int(b, (int64_t)feature->hash_buckets));
    const char *id = onnx_op(b, "Add", onnx_cast(b, bucket, ONNX_FLOAT), onnx_float(b, 1));
    return onnx_op(b, "Where", onnx_op(b, "Equal", word, onnx_text(b, "")), onnx_float(b, 0), id);
}

/* Each item that is not empty goes to the next slot, and all that is left to a spare one. */
static const char *ids_of_items(struct onnx_builder *b, const struct feature *feature,
                                const char *cell) {
    const char *cells = onnx_reshape(b, cell, &(struct shape){0});
    const char *items = trim(b, split(b, cells, feature->separator));
    const char *ids = id_of(b, feature, items);
    const char *empty = onnx_op(b, "Equal", items, onnx_text(b, ""));

    const char *counted = onnx_cast(b, onnx_op(b, "Not", empty), ONNX_INT64);
    const char *before = onnx_op(b, "CumSum", counted, onnx_int(b, 1));
    onnx_set_int(b, "exclusive", 1);
    const char *spare = onnx_int(b, (int64_t)feature->slots);
    const char *places = onnx_op(b, "Where", empty, spare, onnx_op(b, "Min", before, spare));

    const char *size =
        onnx_op(b, "Mul", onnx_op(b, "Shape", cell), onnx_ints(b, 1, feature->slots + 1));
    const char *none = onnx_float(b, NO_ID);
    const char *slots =
        onnx_op(b, "ScatterElements", onnx_op(b, "Expand", none, size), places, ids);
    onnx_set_int(b, "axis", 1);
    onnx_set_text(b, "reduction", "max");

    /* With no item at all, the first of `ids` is that of a missing cell. */
    const char *first = onnx_slice(b, slots, 0, 1);
    first = onnx_op(b, "Where", onnx_op(b, "Equal", first, none), onnx_slice(b, ids, 0, 1), first);
    if (feature->slots == 1)
        return first;
    const char *others = onnx_slice(b, slots, 1, feature->slots - 1);
    return onnx_concat(b, ONNX_LIST(const char *, first, others));
}

static const char *write_words(struct onnx_builder *b, const struct feature *feature,
                               const char *cell, const json_t *missing_words) {
    const char *word = trim(b, cell);
    const char *missing =
        onnx_op(b, "Greater", onnx_look_up(b, word, missing_words), onnx_float(b, 0));
    word = onnx_op(b, "Where", missing, onnx_text(b, ""), word);
    return feature->separator ? ids_of_items(b, feature, word) : id_of(b, feature, word);
}

/* {spelling: 1} */
static json_t *index_missing_words(const json_t *style) {
    json_t *words = table_missing_words(style), *index = json_pack("{s:i}", "", 1);
    for (size_t i = 0; i < json_array_size(words); i++)
        json_object_set_new(index, json_string_value(json_array_get(words, i)), json_integer(1));
    json_decref(words);
    return index;
}

/* Columns that can keep their names come first, so that no other takes one. The caller frees it. */
static const char **name_inputs(struct onnx_builder *b, const struct encoder *encoder) {
    const char **names = memory_new(encoder->feature_count, sizeof *names);
    for (size_t i = 0; i < encoder->feature_count; i++) {
        const char *column = encoder->features[i].name;
        if (*column && !json_object_get(b->names, column))
            names[i] = onnx_name(b, column);
    }
    for (size_t i = 0; i < encoder->feature_count; i++)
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

json_t *onnx_write_table(struct onnx_builder *b, const struct encoder *encoder,
                         const char **fields) {
    static const enum onnx_type input_types[] = {
        [FEATURE_NUMERIC] = ONNX_FLOAT,
        [FEATURE_BOOLEAN] = ONNX_FLOAT,
        [FEATURE_DATE] = ONNX_DOUBLE,
        [FEATURE_CATEGORICAL] = ONNX_STRING,
    };
    if (encoder_text(encoder))
        return write_text(b, encoder, fields);
    const char **names = name_inputs(b, encoder);
    json_t *columns = json_object(), *missing_words = index_missing_words(encoder->style);
    struct parts parts[FIELD_COUNT] = {0};
    for (size_t i = 0; i < encoder->feature_count; i++) {
        const struct feature *feature = &encoder->features[i];
        json_object_set_new(columns, names[i], json_string(feature->name));
        onnx_input(b, names[i], input_types[feature->type], &(struct shape){0});
        b->scope = names[i];
        const char *cell = onnx_reshape(b, names[i], &(struct shape){1, {1}});
        if (feature->type == FEATURE_CATEGORICAL)
            add_part(&parts[FIELD_CATEGORIES], write_words(b, feature, cell, missing_words));
        else
            write_number(b, feature, cell, &parts[FIELD_INPUTS], &parts[FIELD_CATEGORIES]);
    }
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        b->scope = encoder->fields[i].name;
        if (parts[i].count)
            fields[i] = onnx_concat(b, parts[i].values, parts[i].count);
        free(parts[i].values);
    }
    json_decref(missing_words);
    free(names);
    return columns;
}

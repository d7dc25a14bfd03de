/* Applying an encoder. Each distinct word of a table is looked up once, when the two are joined, so
 * that reading a row is arithmetic and indexing. */
#include "data/tabular/encoding.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "data/tabular/items.h"
#include "data/tabular/murmur.h"

struct binding {
    const struct table_column *column;
    size_t offset; /* in the arena, of ids[the column's words, the feature's slots] */
};

struct encoding {
    const struct encoder *encoder;
    const struct table *table;
    struct binding *features, target; /* the latter without a column if the table has none */
    struct arena arena;
};

static float *ids_of(const struct encoding *encoding, const struct binding *binding) {
    return (float *)(encoding->arena.base + binding->offset);
}

/* {word: its index} */
static json_t *index_words(const json_t *words) {
    json_t *index = json_object();
    for (size_t i = 0; i < json_array_size(words); i++)
        json_object_set_new_nocheck(index, json_string_value(json_array_get(words, i)),
                                    json_integer((json_int_t)i));
    return index;
}

/* -1 if it is not there. Tools that have met a missing value write the id 7 as 7.0. */
static float find_word(const json_t *index, const char *text, size_t length) {
    const json_t *found = json_object_getn(index, text, length);
    if (!found && length > 2 && strspn(text, "0123456789") == length - 2 &&
        memcmp(text + length - 2, ".0", 2) == 0)
        found = json_object_getn(index, text, length - 2);
    return found ? (float)json_integer_value(found) : -1;
}

static float id_of(const struct feature *feature, const json_t *index, const char *text,
                   size_t length) {
    if (feature->words)
        return 1 + find_word(index, text, length);
    return length ? (float)(1 + murmur3(text, length) % feature->hash_buckets) : 0;
}

static void encode_word(float *ids, const struct feature *feature, const json_t *index,
                        const char *word) {
    if (!feature->separator) {
        *ids = id_of(feature, index, word, strlen(word));
        return;
    }
    size_t slot = 0;
    for (struct items items = {word, feature->separator};
         slot < feature->slots && items_next(&items);)
        ids[slot++] = id_of(feature, index, items.text, items.length);
    if (slot == 0)
        ids[slot++] = id_of(feature, index, "", 0);
    while (slot < feature->slots)
        ids[slot++] = NO_ID;
}

static void look_up_feature(const struct encoding *encoding, size_t at) {
    const struct feature *feature = &encoding->encoder->features[at];
    const struct binding *binding = &encoding->features[at];
    json_t *index = index_words(feature->words);
    for (size_t code = 0; code < binding->column->word_count; code++)
        encode_word(ids_of(encoding, binding) + code * feature->slots, feature, index,
                    table_word(encoding->table, binding->column, code));
    json_decref(index);
}

static void look_up_target(const struct encoding *encoding) {
    const struct binding *target = &encoding->target;
    json_t *index = index_words(encoding->encoder->target.labels);
    for (size_t code = 0; code < target->column->word_count; code++) {
        const char *word = table_word(encoding->table, target->column, code);
        ids_of(encoding, target)[code] = code ? find_word(index, word, strlen(word)) : NAN;
    }
    json_decref(index);
}

static struct binding bind(const struct table *table, const char *name, enum feature_type type,
                           size_t slots, size_t *used) {
    const struct table_column *column = table_find(table, name);
    if (!column || column->type != feature_cell_type(type))
        return (struct binding){0};
    return (struct binding){
        column, arena_reserve(used, size_mul(column->word_count, slots * sizeof(float)))};
}

struct encoding *encoding_new(const struct encoder *encoder, const struct table *table,
                              struct error *error) {
    struct encoding *encoding = memory_new(1, sizeof *encoding);
    size_t used = CACHE_LINE;
    *encoding = (struct encoding){
        .encoder = encoder,
        .table = table,
        .features = memory_new(encoder->feature_count, sizeof(struct binding)),
        .target = bind(table, encoder->target.name, encoder->target.type, 1, &used),
    };
    bool ok = true;
    for (size_t i = 0; ok && i < encoder->feature_count; i++) {
        const struct feature *feature = &encoder->features[i];
        encoding->features[i] = bind(table, feature->name, feature->type, feature->slots, &used);
        ok = encoding->features[i].column ||
             fail(error, ERROR_BAD_DATA, "the model needs the %s column \"%s\"",
                  feature_type_names[feature->type], feature->name);
    }
    if (!ok || !arena_init(&encoding->arena, used, "a table's categories", error)) {
        encoding_free(encoding);
        return NULL;
    }
    for (size_t i = 0; i < encoder->feature_count; i++)
        look_up_feature(encoding, i);
    if (encoding->target.column)
        look_up_target(encoding);
    return encoding;
}

void encoding_free(struct encoding *encoding) {
    if (!encoding)
        return;
    arena_done(&encoding->arena);
    free(encoding->features);
    free(encoding);
}

size_t encoding_memory_bytes(const struct encoding *encoding) {
    return encoding->arena.size_bytes;
}

float encoding_label(const struct encoding *encoding, size_t row) {
    const struct table_column *column = encoding->target.column;
    const json_t *values = encoding->encoder->target.values;
    if (!column)
        return NAN;
    if (column->type == CELL_TEXT)
        return ids_of(encoding, &encoding->target)[table_code(encoding->table, column, row)];
    double value = table_number(encoding->table, column, row);
    if (!encoder_classes(encoding->encoder) || isnan(value))
        return (float)value;
    for (size_t i = 0; i < json_array_size(values); i++)
        if (json_number_value(json_array_get(values, i)) == value)
            return (float)i;
    return -1;
}

static double number_of(const struct encoding *encoding, size_t feature, size_t row) {
    return feature_number(encoding->table, encoding->features[feature].column, row);
}

static float *read_inputs(float *out, const struct encoding *encoding, size_t row) {
    for (size_t i = 0; i < encoding->encoder->feature_count; i++) {
        const struct feature *feature = &encoding->encoder->features[i];
        if (feature->type == FEATURE_CATEGORICAL)
            continue;
        double x = number_of(encoding, i, row), z = (x - feature->center) / feature->spread;
        double beyond = z / feature->limit;
        *out++ = isnan(x) ? 0 : (float)(z / sqrt(1 + beyond * beyond));
        if (feature->marks_missing)
            *out++ = isnan(x) ? 1 : 0;
    }
    return out;
}

static float bin_of(const struct feature *feature, double x) {
    const double *first = feature->edges;
    for (size_t count = feature->edge_count; count > 1; count -= count / 2)
        first += first[count / 2] <= x ? count / 2 : 0;
    return (float)(1 + (first - feature->edges) + (*first <= x));
}

static float phase_of(const struct date_cycle *cycle, double x) {
    double turns = x / cycle->seconds, parts = (double)cycle->parts;
    return (float)fmin(1 + floor(parts * (turns - floor(turns))), parts);
}

static float *read_ids(float *out, const struct encoding *encoding, size_t row) {
    for (size_t i = 0; i < encoding->encoder->feature_count; i++) {
        const struct feature *feature = &encoding->encoder->features[i];
        const struct binding *binding = &encoding->features[i];
        if (feature->type == FEATURE_CATEGORICAL) {
            const float *ids = ids_of(encoding, binding) +
                               table_code(encoding->table, binding->column, row) * feature->slots;
            for (size_t slot = 0; slot < feature->slots; slot++)
                *out++ = ids[slot];
            continue;
        }
        double x = number_of(encoding, i, row);
        if (feature->edge_count)
            *out++ = isnan(x) ? 0 : bin_of(feature, x);
        for (size_t j = 0; feature->type == FEATURE_DATE && j < DATE_CYCLES; j++)
            *out++ = isnan(x) ? 0 : phase_of(&date_cycles[j], x);
    }
    return out;
}

void encoding_read(const struct encoding *encoding, size_t field, const size_t *rows, size_t count,
                   float *out) {
    /* Shuffled rows are each a miss in the cache, which need not be waited for one by one. */
    const struct table *table = encoding->table;
    for (size_t i = 0; field == FIELD_INPUTS && i < count; i++)
        for (size_t at = 0; at < table->row_bytes; at += CACHE_LINE)
            __builtin_prefetch(table->cells + rows[i] * table->row_bytes + at);

    for (size_t i = 0; i < count; i++) {
        if (field == FIELD_INPUTS)
            out = read_inputs(out, encoding, rows[i]);
        else if (field == FIELD_CATEGORIES)
            out = read_ids(out, encoding, rows[i]);
        else
            *out++ = encoding->target.column ? encoding_label(encoding, rows[i]) : 0;
    }
}

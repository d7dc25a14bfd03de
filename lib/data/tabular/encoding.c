/* Applying an encoder. Each distinct word of a table is looked up once, when the two are joined, so
 * that reading a row is arithmetic and indexing. */
#include "data/tabular/encoding.h"

#include <math.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/memory.h"
#include "data/tabular/items.h"
#include "data/tabular/murmur.h"
#include "kernels/prefetch.h"

enum {
    STRIP_ROWS = 64
};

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
    json_t *index = json_index(feature->words);
    for (size_t code = 0; code < binding->column->word_count; code++)
        encode_word(ids_of(encoding, binding) + code * feature->slots, feature, index,
                    table_word(encoding->table, binding->column, code));
    json_decref(index);
}

static void look_up_target(const struct encoding *encoding) {
    const struct binding *target = &encoding->target;
    json_t *index = json_index(encoding->encoder->target.labels);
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
        size_t slots = feature->type == FEATURE_TEXT ? 0 : feature->slots;
        encoding->features[i] = bind(table, feature->name, feature->type, slots, &used);
        ok = encoding->features[i].column ||
             fail(error, ERROR_BAD_DATA, "the model needs the %s column \"%s\"",
                  feature_type_names[feature->type], feature->name);
    }
    if (!ok || !arena_init(&encoding->arena, used, "a table's categories", error)) {
        encoding_free(encoding);
        return NULL;
    }
    for (size_t i = 0; !encoder_text(encoder) && i < encoder->feature_count; i++)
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

/* Some rows of one field. They are read a feature at a time, in short loops whose turns do not
 * depend on each other, so that their misses in the cache overlap. */
struct strip {
    const struct encoding *encoding;
    const size_t *rows;
    size_t count;
    float *out;   /* at the first row's next value */
    size_t width; /* of a row */
};

static void read_numbers(double *x, const struct strip *strip, size_t feature) {
    const struct table_column *column = strip->encoding->features[feature].column;
    for (size_t i = 0; i < strip->count; i++)
        x[i] = feature_number(strip->encoding->table, column, strip->rows[i]);
}

static void read_inputs(struct strip *strip, size_t at) {
    const struct feature *feature = &strip->encoding->encoder->features[at];
    if (feature->type == FEATURE_CATEGORICAL)
        return;
    double x[STRIP_ROWS];
    read_numbers(x, strip, at);
    for (size_t i = 0; i < strip->count; i++) {
        double z = (x[i] - feature->center) / feature->spread, beyond = z / feature->limit;
        float *out = strip->out + i * strip->width;
        out[0] = isnan(x[i]) ? 0 : (float)(z / sqrt(1 + beyond * beyond));
        if (feature->marks_missing)
            out[1] = isnan(x[i]) ? 1 : 0;
    }
    strip->out += 1 + feature->marks_missing;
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

static void read_words(struct strip *strip, size_t at) {
    const struct encoding *encoding = strip->encoding;
    const struct binding *binding = &encoding->features[at];
    const size_t slots = encoding->encoder->features[at].slots;
    const float *ids = ids_of(encoding, binding);
    for (size_t slot = 0; slot < slots; slot++, strip->out++)
        for (size_t i = 0; i < strip->count; i++)
            strip->out[i * strip->width] =
                ids[table_code(encoding->table, binding->column, strip->rows[i]) * slots + slot];
}

static void read_ids(struct strip *strip, size_t at) {
    const struct feature *feature = &strip->encoding->encoder->features[at];
    if (feature->type == FEATURE_CATEGORICAL) {
        read_words(strip, at);
        return;
    }
    double x[STRIP_ROWS];
    read_numbers(x, strip, at);
    for (size_t i = 0; feature->edge_count && i < strip->count; i++)
        strip->out[i * strip->width] = isnan(x[i]) ? 0 : bin_of(feature, x[i]);
    strip->out += feature->edge_count > 0;
    for (size_t j = 0; feature->type == FEATURE_DATE && j < DATE_CYCLES; j++, strip->out++)
        for (size_t i = 0; i < strip->count; i++)
            strip->out[i * strip->width] = isnan(x[i]) ? 0 : phase_of(&date_cycles[j], x[i]);
}

static const char *text_of(const struct encoding *encoding, size_t row) {
    const struct table_column *column = encoding->features->column;
    return table_word(encoding->table, column, table_code(encoding->table, column, row));
}

size_t encoding_count_cut(const struct encoding *encoding) {
    const struct feature *text = encoder_text(encoding->encoder);
    size_t count = 0;
    for (size_t row = 0; text && row < encoding->table->rows; row++)
        count += strnlen(text_of(encoding, row), text->length + 1) > text->length;
    return count;
}

static void read_text(float *out, size_t length, const char *text) {
    for (size_t i = 0; i < length; i++)
        out[i] = *text ? (float)(unsigned char)*text++ : NO_ID;
}

void encoding_read(const struct encoding *encoding, size_t field, const size_t *rows, size_t count,
                   float *out) {
    if (field == FIELD_LABELS) {
        for (size_t i = 0; i < count; i++)
            out[i] = encoding->target.column ? encoding_label(encoding, rows[i]) : 0;
        return;
    }
    const struct table *table = encoding->table;
    const size_t width = shape_size(&encoding->encoder->fields[field].shape);
    if (encoder_text(encoding->encoder)) {
        for (size_t i = 0; i < count; i++)
            read_text(out + i * width, width, text_of(encoding, rows[i]));
        return;
    }
    for (size_t first = 0; first < count; first += STRIP_ROWS) {
        struct strip strip = {encoding, rows + first, size_min(count - first, STRIP_ROWS),
                              out + first * width, width};
        for (size_t i = 0; i < strip.count; i++)
            prefetch(table->cells + strip.rows[i] * table->row_bytes, table->row_bytes);
        for (size_t i = 0; i < encoding->encoder->feature_count; i++)
            (field == FIELD_INPUTS ? read_inputs : read_ids)(&strip, i);
    }
}

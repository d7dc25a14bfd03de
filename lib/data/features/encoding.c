/* Applies an encoder to a table. Each distinct category of the table is looked up once, when the
 * encoding is opened, so that reading a row takes only arithmetic and indexing. */
#include "data/features/encoding.h"

#include <math.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/memory.h"
#include "data/category_value.h"
#include "data/features/binding.h"
#include "data/features/items.h"
#include "data/features/label_lists.h"
#include "data/features/murmur.h"
#include "kernels/prefetch.h"

enum {
    STRIP_ROWS = 64
};

static int32_t bucket_of(const struct feature *feature, size_t version, const char *text,
                         size_t length) {
    struct category_value value =
        version == 1 ? (struct category_value){0} : category_value_of(text, length);
    uint32_t hash = value.length ? murmur3(value.key, value.length) : murmur3(text, length);
    return length ? (int32_t)(1 + hash % feature->hash_buckets) : 0;
}

static int32_t id_of(const struct feature *feature, size_t version, struct binding *binding,
                     const char *text, size_t length) {
    if (!feature->categories)
        return bucket_of(feature, version, text, length);
    size_t index = version == 1 ? vocabulary_find_spelled(feature->vocabulary, text, length)
                                : vocabulary_find(feature->vocabulary, text, length);
    binding->has_unknown |= index == NO_CATEGORY && length > 0;
    return index == NO_CATEGORY ? 0 : (int32_t)(1 + index);
}

static void encode_category(int32_t *ids, const struct feature *feature, size_t version,
                            struct binding *binding, const char *category) {
    if (!feature->separator) {
        *ids = id_of(feature, version, binding, category, strlen(category));
        return;
    }
    size_t slot = 0;
    struct items items = {category, feature->separator};
    while (slot < feature->slots && items_next(&items))
        ids[slot++] = id_of(feature, version, binding, items.text, items.length);
    binding->has_cut |= items_next(&items);
    if (slot == 0)
        ids[slot++] = id_of(feature, version, binding, "", 0);
    while (slot < feature->slots)
        ids[slot++] = NO_ID;
}

static bool look_up_feature(struct encoding *encoding, size_t at, const atomic_bool *stop,
                            struct error *error) {
    const struct feature *feature = &encoding->encoder->features[at];
    struct binding *binding = &encoding->features[at];
    for (size_t code = 0; code < binding->column->category_count; code++) {
        if (stop && atomic_load(stop))
            return fail(error, ERROR_STOPPED, "stopped while encoding \"%s\"", feature->name);
        encode_category(binding_ids(encoding, binding) + code * feature->slots, feature,
                        encoding->encoder->version, binding,
                        table_category(encoding->table, binding->column, code));
    }
    return true;
}

static void look_up_target(const struct encoding *encoding) {
    const struct binding *target = &encoding->target;
    const struct target *fitted = &encoding->encoder->target;
    struct vocabulary *labels = vocabulary_new(fitted->labels);
    for (size_t code = 0; code < target->column->category_count; code++) {
        const char *category = table_category(encoding->table, target->column, code);
        size_t index = !fitted->separator ? vocabulary_find(labels, category, strlen(category))
                       : label_list_read(NULL, fitted, category) ? code
                                                                 : NO_CATEGORY;
        binding_ids(encoding, target)[code] = index == NO_CATEGORY ? -1 : (int32_t)index;
    }
    vocabulary_free(labels);
}

static struct binding bind(const struct table *table, const char *name, enum feature_type type,
                           size_t slots, size_t *used) {
    const struct table_column *column = table_find(table, name);
    if (!column || column->type != feature_cell_type(type))
        return (struct binding){0};
    return (struct binding){
        column, arena_reserve(used, size_mul(column->category_count, slots * sizeof(int32_t)))};
}

struct encoding *encoding_open_for_parts(const struct encoder *encoder, const struct table *table,
                                         const atomic_bool *stop, struct error *error) {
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
        size_t slots = feature->type == FEATURE_CATEGORICAL ? feature->slots : 0;
        encoding->features[i] = bind(table, feature->name, feature->type, slots, &used);
        ok = encoding->features[i].column ||
             fail(error, ERROR_BAD_DATA, "the model needs the %s column \"%s\"",
                  feature_type_names[feature->type], feature->name);
    }
    ok = ok && arena_init(&encoding->arena, used, "a table's categories", error);
    for (size_t i = encoder->text_count; ok && i < encoder->feature_count; i++)
        ok = encoder->features[i].type != FEATURE_CATEGORICAL ||
             look_up_feature(encoding, i, stop, error);
    if (!ok) {
        encoding_close(encoding);
        return NULL;
    }
    if (encoding->target.column)
        look_up_target(encoding);
    return encoding;
}

/* Takes `encoding`, which may be NULL. */
static struct encoding *tokenize(struct encoding *encoding, const atomic_bool *stop,
                                 struct error *error) {
    if (!encoding || !encoding->encoder->tokenized ||
        token_rows_init(&encoding->tokens, encoding->encoder, encoding->table, stop, error))
        return encoding;
    encoding_close(encoding);
    return NULL;
}

struct encoding *encoding_open(const struct encoder *encoder, const struct table *table,
                               const atomic_bool *stop, struct error *error) {
    return tokenize(encoding_open_for_parts(encoder, table, stop, error), stop, error);
}

struct encoding *encoding_of_part(const struct encoding *whole, const struct table *part,
                                  const atomic_bool *stop, struct error *error) {
    struct encoding *encoding = memory_new(1, sizeof *encoding);
    *encoding = (struct encoding){whole->encoder, part,         whole->features,
                                  whole->target,  whole->arena, .is_of_part = true};
    return tokenize(encoding, stop, error);
}

void encoding_close(struct encoding *encoding) {
    if (!encoding)
        return;
    token_rows_done(&encoding->tokens);
    if (!encoding->is_of_part) {
        arena_done(&encoding->arena);
        free(encoding->features);
    }
    free(encoding);
}

const struct encoder *encoding_encoder(const struct encoding *encoding) {
    return encoding->encoder;
}

size_t encoding_memory_bytes(const struct encoding *encoding) {
    return encoding->arena.size_bytes + token_rows_memory_bytes(&encoding->tokens);
}

double encoding_mean_length(const struct encoding *encoding) {
    return (double)encoding->tokens.count / (double)encoding->table->rows;
}

float encoding_label(const struct encoding *encoding, size_t row) {
    const struct table_column *column = encoding->target.column;
    const struct target *target = &encoding->encoder->target;
    if (!column)
        return NAN;
    if (column->type == CELL_TEXT) {
        const size_t code = table_code(encoding->table, column, row);
        return code || target->separator ? (float)binding_ids(encoding, &encoding->target)[code]
                                         : NAN;
    }
    double value = table_number(encoding->table, column, row);
    if (!target->labels || isnan(value))
        return (float)(value - target_offset(target));
    size_t index = target_find_number(target->values, value);
    return index == NO_CATEGORY ? -1 : (float)index;
}

/* A group of rows of one field. They are read a feature at a time, in short loops whose iterations
 * are independent, so that their cache misses overlap. */
struct row_strip {
    const struct encoding *encoding;
    const size_t *rows;
    size_t count;
    struct field_values out;
    size_t width; /* of a row */
    size_t next;  /* the place in `out` of the first row's next value */
};

static void read_numbers(double *x, const struct row_strip *strip, size_t at) {
    const struct table_column *column = strip->encoding->features[at].column;
    for (size_t i = 0; i < strip->count; i++)
        x[i] = table_number(strip->encoding->table, column, strip->rows[i]);
    for (size_t i = 0; column->wide && i < strip->count; i++)
        x[i] = feature_number(&strip->encoding->encoder->features[at], x[i]);
}

static void read_inputs(struct row_strip *strip, size_t at) {
    const struct feature *feature = &strip->encoding->encoder->features[at];
    if (feature_is_of_ids(feature))
        return;
    double x[STRIP_ROWS];
    read_numbers(x, strip, at);
    for (size_t i = 0; i < strip->count; i++) {
        float *out = strip->out.numbers + strip->next + i * strip->width;
        out[0] = isnan(x[i]) ? 0 : feature_scale(feature, x[i]);
        if (feature->marks_missing)
            out[1] = isnan(x[i]) ? 1 : 0;
    }
    strip->next += 1 + feature->marks_missing;
}

static int32_t bin_of(const struct feature *feature, double x) {
    const double *first = feature->edges;
    for (size_t count = feature->edge_count; count > 1; count -= count / 2)
        first += first[count / 2] <= x ? count / 2 : 0;
    return (int32_t)(1 + (first - feature->edges) + (*first <= x));
}

static int32_t phase_of(const struct date_cycle *cycle, double x) {
    double turns = x / cycle->seconds, parts = (double)cycle->parts;
    return (int32_t)fmin(1 + floor(parts * (turns - floor(turns))), parts);
}

static int32_t date_id(size_t version, enum calendar_part part, double x) {
    return version == 1 ? phase_of(&date_cycles[part], x) : (int32_t)(1 + calendar_part(part, x));
}

static void read_category_ids(struct row_strip *strip, size_t at) {
    const struct encoding *encoding = strip->encoding;
    const struct binding *binding = &encoding->features[at];
    const size_t slots = encoding->encoder->features[at].slots;
    const int32_t *ids = binding_ids(encoding, binding);
    for (size_t slot = 0; slot < slots; slot++, strip->next++)
        for (size_t i = 0; i < strip->count; i++)
            strip->out.ids[strip->next + i * strip->width] =
                ids[table_code(encoding->table, binding->column, strip->rows[i]) * slots + slot];
}

/* They are hashed at each reading, since to keep them would take far more memory than the text. */
static void read_ngrams(struct row_strip *strip, size_t at) {
    const struct encoding *encoding = strip->encoding;
    const struct ngram_layout *layout = &encoding->encoder->features[at].ngrams;
    for (size_t i = 0; i < strip->count; i++)
        ngrams_of(strip->out.ids + strip->next + i * strip->width,
                  table_cell_text(encoding->table, encoding->features[at].column, strip->rows[i]),
                  layout);
    strip->next += 2 * layout->words + NGRAM_SIZES * layout->starts;
}

static void read_ids(struct row_strip *strip, size_t at) {
    const struct feature *feature = &strip->encoding->encoder->features[at];
    if (feature_is_of_ids(feature)) {
        (feature->type == FEATURE_NGRAMS ? read_ngrams : read_category_ids)(strip, at);
        return;
    }
    if (!feature->edge_count && feature->type != FEATURE_DATE)
        return;
    double x[STRIP_ROWS];
    read_numbers(x, strip, at);
    for (size_t i = 0; feature->edge_count && i < strip->count; i++)
        strip->out.ids[strip->next + i * strip->width] = isnan(x[i]) ? 0 : bin_of(feature, x[i]);
    strip->next += feature->edge_count > 0;
    for (size_t j = 0; feature->type == FEATURE_DATE && j < DATE_CYCLES; j++, strip->next++)
        for (size_t i = 0; i < strip->count; i++)
            strip->out.ids[strip->next + i * strip->width] =
                isnan(x[i]) ? 0 : date_id(strip->encoding->encoder->version, j, x[i]);
}

/* A text's tokens are its first `longest` bytes. */
static void read_texts(const struct encoding *encoding, const size_t *rows, size_t count,
                       size_t longest, struct field_values out) {
    for (size_t i = 0; i < count; i++) {
        const char *text = table_cell_text(encoding->table, encoding->features->column, rows[i]);
        out.lengths[i] = (uint32_t)strnlen(text, longest);
        for (size_t at = 0; at < out.lengths[i]; at++)
            *out.ids++ = (unsigned char)text[at];
    }
}

static void read_labels(const struct encoding *encoding, const size_t *rows, size_t count,
                        float *out) {
    const struct table *table = encoding->table;
    const struct table_column *column = encoding->target.column;
    const struct target *target = &encoding->encoder->target;
    const size_t width = shape_size(&encoding->encoder->fields[FIELD_LABELS].shape);
    for (size_t i = 0; i < count; i++, out += width) {
        if (!column)
            memset(out, 0, width * sizeof *out);
        else if (target->separator)
            (void)label_list_read(out, target, table_cell_text(table, column, rows[i]));
        else
            *out = encoding_label(encoding, rows[i]);
    }
}

static void read_features(const struct encoding *encoding, size_t field, const size_t *rows,
                          size_t count, struct field_values out) {
    const struct table *table = encoding->table;
    const struct encoder *encoder = encoding->encoder;
    const size_t width = shape_size(&encoder->fields[field].shape);
    for (size_t first = 0; first < count; first += STRIP_ROWS) {
        struct row_strip strip = {encoding, rows + first, size_min(count - first, STRIP_ROWS),
                                  out,      width,        first * width};
        for (size_t i = 0; i < strip.count; i++)
            prefetch(table->cells + strip.rows[i] * table->row_bytes, table->row_bytes);
        for (size_t i = encoder->text_count; i < encoder->feature_count; i++)
            (field == FIELD_CATEGORIES ? read_ids : read_inputs)(&strip, i);
    }
}

void encoding_read(const struct encoding *encoding, size_t field, const size_t *rows, size_t count,
                   struct field_values out) {
    const struct encoder *encoder = encoding->encoder;
    const size_t width = shape_size(&encoder->fields[field].shape);
    if (field == FIELD_LABELS)
        read_labels(encoding, rows, count, out.numbers);
    else if (encoder->fields[field].length == LENGTH_FIXED && width > 0)
        read_features(encoding, field, rows, count, out);
    else if (encoder->tokenized && width > 0)
        token_rows_read(&encoding->tokens, field, rows, count, out);
    else if (width > 0)
        read_texts(encoding, rows, count, width, out);
}

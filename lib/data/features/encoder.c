/* Parses a table's stored preprocessing into a struct encoder. It may come from a user's file, so
 * nothing in it is trusted. */
#include "data/features/encoder.h"

#include <float.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/memory.h"
#include "data/text/language.h"
#include "data/text/token_inputs.h"

const char *const feature_type_names[] = {"numeric", "boolean", "date",   "categorical",
                                          "text",    "ngrams",  "ignore", NULL};

const struct date_cycle date_cycles[DATE_CYCLES] = {{31556952, 12}, {604800, 7}, {86400, 24}};

enum cell_type feature_cell_type(enum feature_type type) {
    static const enum cell_type types[] = {CELL_NUMBER, CELL_BOOLEAN, CELL_DATE,   CELL_TEXT,
                                           CELL_TEXT,   CELL_TEXT,    CELL_IGNORED};
    return types[type];
}

/* A table stores small numbers as floats, unless their column has large ones too. So either number
 * may be the other one rounded to a float. */
size_t target_find_number(const json_t *values, double number) {
    static const double small = 0x1p24;
    size_t rounded = NO_CATEGORY;
    for (size_t i = 0; i < json_array_size(values); i++) {
        double value = json_number_value(json_array_get(values, i));
        if (value == number)
            return i;
        if (fabs(number) < small && fabs(value) < small &&
            ((float)number == value || (float)value == number))
            rounded = i;
    }
    return rounded;
}

#define FEATURE(member) offsetof(struct feature, member)
#define TARGET(member) offsetof(struct target, member)

static const struct key feature_keys[] = {
    {"name", KEY_TEXT, FEATURE(name), "the column", .required = true, .max = 1e9},
    {"type", KEY_CHOICE, FEATURE(type), "its type", .required = true,
     .choices = feature_type_names},
    {"center", KEY_NUMBER, FEATURE(center), .min = -DBL_MAX, .max = DBL_MAX},
    {"spread", KEY_NUMBER, FEATURE(spread), .max = DBL_MAX, .positive = true},
    {"limit", KEY_NUMBER, FEATURE(limit), .max = FLT_MAX, .positive = true},
    {"marks_missing", KEY_BOOL, FEATURE(marks_missing)},
    {"wide", KEY_BOOL, FEATURE(wide)},
    {"edges", KEY_PICKED},
    {"knots", KEY_PICKED},
    {"words", KEY_LIST, FEATURE(categories), .max = IDS_MAX - 1},
    {"hash_buckets", KEY_SIZE, FEATURE(hash_buckets), .min = 1, .max = IDS_MAX - 1},
    {"separator", KEY_TEXT, FEATURE(separator), .max = NAME_MAX_BYTES},
    {"slots", KEY_SIZE, FEATURE(slots), .min = 1, .max = SLOTS_MAX},
    {"length", KEY_SIZE, FEATURE(length), .min = 1, .max = TEXT_LENGTH_MAX},
    {0},
};

static const struct key target_keys[] = {
    {"name", KEY_TEXT, TARGET(name), "the column", .required = true, .max = 1e9},
    {"type", KEY_CHOICE, TARGET(type), "its type", .required = true, .choices = feature_type_names},
    {"labels", KEY_LIST, TARGET(labels), .min = 2, .max = IDS_MAX},
    {"shares", KEY_LIST, TARGET(shares), .max = IDS_MAX},
    {"separator", KEY_TEXT, TARGET(separator), .max = NAME_MAX_BYTES},
    {"values", KEY_LIST, TARGET(values), .max = SPELLINGS_MAX},
    {"center", KEY_NUMBER, TARGET(center), .min = -FLT_MAX, .max = FLT_MAX},
    {"spread", KEY_NUMBER, TARGET(spread), .max = FLT_MAX, .positive = true},
    {"wide", KEY_BOOL, TARGET(wide)},
    {"positive_is_rarer", KEY_BOOL, TARGET(positive_is_rarer)},
    {0},
};

static const struct key keys[] = {
    {"version", KEY_SIZE, offsetof(struct encoder, version), .min = 1, .max = ENCODER_VERSION},
    {"tokenized", KEY_BOOL, offsetof(struct encoder, tokenized)},
    {"token_types", KEY_SIZE, offsetof(struct encoder, token_types), .max = TOKEN_TYPES_MAX},
    {"features", KEY_PICKED},
    {"target", KEY_PICKED},
    {"style", KEY_OBJECT, offsetof(struct encoder, style), "the table's", .required = true},
    {"ranges", KEY_LIST, offsetof(struct encoder, ranges), "of the features",
     .max = TABLE_COLUMNS_MAX},
    {"rows", KEY_SIZE, offsetof(struct encoder, rows), "the table's", .required = true, .min = 1,
     .max = 1e15},
    {0},
};

static bool are_strings(const json_t *list) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!json_is_string(json_array_get(list, i)))
            return false;
    return true;
}

static enum number_precision precision_of(const struct feature *feature, size_t version) {
    if (version == 1)
        return feature->type == FEATURE_DATE ? NUMBER_UNBOUNDED : NUMBER_CLAMPED_FLOAT;
    return feature->type == FEATURE_DATE || feature->wide ? NUMBER_DOUBLE : NUMBER_FLOAT;
}

static void read_knots(struct feature *feature, const json_t *knots) {
    feature->knot_count = json_array_size(knots) > 1 ? json_array_size(knots) : 0;
    feature->knots = memory_new(feature->knot_count, sizeof *feature->knots);
    for (size_t i = 0; i < feature->knot_count; i++)
        feature->knots[i] = feature_scale(feature, json_number_value(json_array_get(knots, i)));
}

static bool read_feature(struct feature *feature, json_t *object, size_t version,
                         struct error *error) {
    *feature = (struct feature){.spread = 1, .limit = 1, .slots = 1};
    if (!json_is_object(object) ||
        !keys_read(object, "features", &(struct key_set){feature_keys, feature}, 1, error))
        return false;
    feature->precision = precision_of(feature, version);
    feature->vocabulary = feature->categories ? vocabulary_new(feature->categories) : NULL;
    const json_t *edges = json_object_get(object, "edges");
    feature->edge_count = size_min(json_array_size(edges), IDS_MAX - 2);
    feature->edges = memory_new(feature->edge_count, sizeof *feature->edges);
    for (size_t i = 0; i < feature->edge_count; i++)
        feature->edges[i] = json_number_value(json_array_get(edges, i));
    read_knots(feature, json_object_get(object, "knots"));
    if (feature->type == FEATURE_TEXT)
        return feature->length > 0;
    if (feature->type == FEATURE_NGRAMS) {
        feature->ngrams = ngram_layout_for(feature->length, feature->hash_buckets);
        return feature->length > 0 && feature->length <= NGRAM_LENGTH_MAX && feature->hash_buckets;
    }
    if (feature->type != FEATURE_CATEGORICAL)
        return feature->type != FEATURE_IGNORED;
    return !feature->categories != !feature->hash_buckets && are_strings(feature->categories) &&
           (feature->separator || feature->slots == 1);
}

bool target_read(struct target *target, json_t *object, struct error *error) {
    if (!json_is_object(object) ||
        !keys_read(object, "target", &(struct key_set){target_keys, target}, 1, error))
        return false;
    size_t classes = json_array_size(target->labels);
    if (target->separator && (target->type != FEATURE_CATEGORICAL || !are_strings(target->labels)))
        return false;
    target->vocabulary = target->separator ? vocabulary_new(target->labels) : NULL;
    if (!classes)
        return target->spread > 0 && target->type < FEATURE_CATEGORICAL;
    return are_strings(target->labels) && json_array_size(target->shares) == classes &&
           target->spread == 0 &&
           (target->type == FEATURE_CATEGORICAL ||
            (target->type < FEATURE_CATEGORICAL && json_array_size(target->values) == classes));
}

void target_done(struct target *target) {
    vocabulary_free(target->vocabulary);
}

struct field target_field(const struct target *target) {
    struct field field = field_of_numbers(FIELD_LABELS, (struct shape){0});
    if (target->separator)
        field.shape = (struct shape){1, {json_array_size(target->labels)}};
    field.classes = target->separator ? 0 : json_array_size(target->labels);
    field.center = (float)(target->center - target_offset(target));
    field.spread = (float)target->spread;
    return field;
}

bool target_refuse_cell(const struct target *target, const struct table *table,
                        const struct table_column *column, size_t row, struct error *error) {
    const struct key_path label = column->type == CELL_TEXT
                                      ? key_path("%s", table_cell_text(table, column, row))
                                      : key_path("%.15g", table_number(table, column, row));
    char *known = json_print(target->labels, false);
    error_set(error, ERROR_BAD_DATA,
              "%s: \"%s\" in the column \"%s\" %s none of the classes that the model has",
              table_locate(table, row).text, label.text, column->name,
              target->separator ? "lists a label that is" : "is");
    error_set_hint(error, "they are %s", known);
    free(known);
    return false;
}

static void add_ids(struct encoder *encoder, const struct feature *feature, size_t known,
                    size_t slots, enum id_meaning meaning) {
    struct field *field = &encoder->fields[FIELD_CATEGORIES];
    encoder->id_columns[field->column_count++] =
        (struct id_column){feature->name, 1 + known, slots, meaning};
    field->shape.dims[0] += slots;
}

static void add_number(struct encoder *encoder, const struct feature *feature) {
    struct field *field = &encoder->fields[encoder_number_field(encoder)];
    encoder->number_columns[field->number_count++] = (struct number_column){
        field->shape.dims[0], feature->marks_missing, feature->knots, feature->knot_count};
    field->numbers = encoder->number_columns;
    field->shape.dims[0] += 1 + feature->marks_missing;
    if (feature->edge_count)
        add_ids(encoder, feature, feature->edge_count + 1, 1, IDS_OF_BINS);
    for (size_t j = 0; feature->type == FEATURE_DATE && j < DATE_CYCLES; j++)
        add_ids(encoder, feature, date_cycles[j].parts, 1, IDS_OF_CALENDAR);
}

static void add_feature(struct encoder *encoder, const struct feature *feature) {
    const size_t known = json_array_size(feature->categories) + feature->hash_buckets;
    if (feature->type == FEATURE_NGRAMS) {
        add_ids(encoder, feature, feature->hash_buckets, 2 * feature->ngrams.words, IDS_OF_NGRAMS);
        add_ids(encoder, feature, feature->hash_buckets, NGRAM_SIZES * feature->ngrams.starts,
                IDS_OF_NGRAMS);
    } else if (feature->type == FEATURE_CATEGORICAL) {
        add_ids(encoder, feature, known, feature->slots, IDS_OF_CATEGORIES);
    } else {
        add_number(encoder, feature);
    }
}

static void lay_out(struct encoder *encoder) {
    struct field *fields = encoder->fields;
    encoder->id_columns =
        memory_new(encoder->feature_count * (1 + DATE_CYCLES), sizeof *encoder->id_columns);
    encoder->number_columns = memory_new(encoder->feature_count, sizeof *encoder->number_columns);
    fields[FIELD_INPUTS] = field_of_numbers(FIELD_INPUTS, (struct shape){1});
    fields[FIELD_LABELS] = target_field(&encoder->target);
    fields_clear_optional(fields);
    fields[FIELD_CATEGORIES].columns = encoder->id_columns;
    if (encoder->tokenized)
        token_inputs_describe(fields, encoder->tokenizer, encoder->features->length,
                              encoder->token_types);
    else if (encoder_text(encoder)) /* with as many ids as a masked model has */
        fields[FIELD_INPUTS] = field_of_sequences(FIELD_INPUTS, encoder->features->length,
                                                  BYTE_TOKENS + 1, LENGTH_PADDED_RIGHT);

    for (size_t i = encoder->text_count; i < encoder->feature_count; i++)
        add_feature(encoder, &encoder->features[i]);
}

static bool check_texts(const struct encoder *encoder) {
    if (!encoder->tokenized)
        return encoder->text_count == 0 || encoder->feature_count == 1;
    return encoder->text_count > 0 && encoder->tokenizer &&
           tokenizer_type_bound(encoder->tokenizer) <= TOKEN_TYPES_MAX &&
           encoder->features->length >
               tokenizer_frame_size(encoder->tokenizer, encoder->text_count > 1);
}

static bool read_encoder(struct encoder *encoder, struct error *error) {
    json_t *json = encoder->json;
    if (!json_is_object(json) || !keys_read(json, "", &(struct key_set){keys, encoder}, 1, error))
        return false;
    json_t *features = json_object_get(json, "features");
    size_t count = json_array_size(features);
    if (count == 0 || count > TABLE_COLUMNS_MAX)
        return false;
    encoder->feature_count = count;
    encoder->features = memory_new(count, sizeof *encoder->features);
    for (size_t i = 0; i < count; i++) {
        struct feature *feature = &encoder->features[i];
        if (!read_feature(feature, json_array_get(features, i), encoder->version, error) ||
            (feature->type == FEATURE_TEXT && encoder->text_count++ != i))
            return false;
    }
    encoder->tokenizer = encoder->tokenized ? encoder->tokenizer : NULL;
    return check_texts(encoder) &&
           target_read(&encoder->target, json_object_get(json, "target"), error);
}

size_t encoder_version_for(const json_t *features) {
    for (size_t i = 0; i < json_array_size(features); i++) {
        const json_t *feature = json_array_get(features, i);
        const char *type = json_string_value(json_object_get(feature, "type"));
        if (json_object_get(feature, "knots") ||
            strcmp(type, feature_type_names[FEATURE_NGRAMS]) == 0)
            return 3;
    }
    return 2;
}

struct encoder *encoder_new(const json_t *json, const struct tokenizer *tokenizer,
                            struct error *error) {
    double version = json_number_value(json_object_get(json, "version"));
    if (version > ENCODER_VERSION) {
        error_set(error, ERROR_UNSUPPORTED,
                  "the stored preprocessing has version %g, and this release reads up to %d",
                  version, ENCODER_VERSION);
        error_set_hint(error, "use the release of traind that trained the model, or a later one");
        return NULL;
    }
    struct encoder *encoder = memory_new(1, sizeof *encoder);
    *encoder =
        (struct encoder){.json = json_incref((json_t *)json), .version = 1, .tokenizer = tokenizer};
    struct error why = {.message = "its parts do not fit together"};
    if (read_encoder(encoder, &why)) {
        lay_out(encoder);
        return encoder;
    }
    error_set(error, ERROR_CORRUPT, "the stored preprocessing cannot be used: %s", why.message);
    encoder_free(encoder);
    return NULL;
}

void encoder_free(struct encoder *encoder) {
    if (!encoder)
        return;
    for (size_t i = 0; i < encoder->feature_count; i++) {
        free(encoder->features[i].edges);
        free(encoder->features[i].knots);
        vocabulary_free(encoder->features[i].vocabulary);
    }
    target_done(&encoder->target);
    free(encoder->features);
    free(encoder->id_columns);
    free(encoder->number_columns);
    json_decref(encoder->json);
    free(encoder);
}

struct table_request encoder_request(const struct encoder *encoder, bool with_target, size_t spare,
                                     struct column_request **columns) {
    size_t count = encoder->feature_count;
    *columns = memory_new(count + 1 + spare, sizeof **columns);
    for (size_t i = 0; i < count; i++)
        (*columns)[i] = (struct column_request){encoder->features[i].name,
                                                feature_cell_type(encoder->features[i].type),
                                                .wide = encoder->features[i].wide};
    if (with_target)
        (*columns)[count++] =
            (struct column_request){encoder->target.name, feature_cell_type(encoder->target.type),
                                    .wide = encoder->target.wide};
    return (struct table_request){
        .columns = *columns, .column_count = count, .style = encoder->style};
}

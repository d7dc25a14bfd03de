/* Reads the keys of the spec that describe a table's columns, target and split. Any thread. */
#include "data/features/table_spec.h"

#include <stdlib.h>
#include <strings.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/schema.h"
#include "base/text.h"
#include "data/table/cell.h"
#include "data/text/language.h"

#define AT(member) offsetof(struct table_spec, member)
#define COLUMN(member) offsetof(struct column_spec, member)

enum {
    COLUMN_NAME_MAX = 4096
};

static const char *const text_reading_names[] = {"sequence", "ngrams", NULL};
static const char *const number_cutting_names[] = {"bins", "knots", NULL};

const struct key table_keys[] = {
    {"target", KEY_TEXT, AT(target),
     "the column to predict, of a table or of the images' metadata.csv", .max = COLUMN_NAME_MAX},
    {"columns", KEY_OBJECT, AT(columns_json),
     "the types of its columns, where they are not to be inferred"},
    {"positive_label", KEY_ANY, AT(positive_label), "which of two classes means yes"},
    {"weight_column", KEY_TEXT, AT(weight_column), "the column with each row's weight in training",
     .max = COLUMN_NAME_MAX},
    {"class_weights", KEY_ANY, AT(class_weights),
     "\"balanced\", or the weight of each class in training"},
    {"text", KEY_CHOICE, AT(text_reading),
     "how free text is read: as a sequence (the default), or as n-grams beside the other columns",
     .choices = text_reading_names},
    {"numbers", KEY_CHOICE, AT(number_cutting),
     "what a number has besides its value: the id of its bin (the default), or knots for the layer "
     "piecewise_linear",
     .choices = number_cutting_names},
    {0},
};

const struct key split_keys[] = {
    {"time_column", KEY_TEXT, AT(time_column), "the column whose latest rows are held out",
     .max = COLUMN_NAME_MAX},
    {"group_column", KEY_TEXT, AT(group_column),
     "the column whose values are each kept on one side", .max = COLUMN_NAME_MAX},
    {0},
};

static const struct key type_key = {"type",
                                    KEY_CHOICE,
                                    0,
                                    "how the column is read",
                                    .required = true,
                                    .choices = feature_type_names};
static const struct key common_keys[] = {{"type", KEY_PICKED}, {0}};

static const struct key number_keys[] = {
    {"bins", KEY_SIZE, COLUMN(bins), "the most ranges that get an embedding each; 0 for none",
     .max = 1 << 16},
    {0},
};

static const struct key category_keys[] = {
    {"min_count", KEY_SIZE, COLUMN(min_count), "how often a category must occur to be known",
     .min = 1, .max = 1e9},
    {"max_words", KEY_SIZE, COLUMN(max_categories), "the largest vocabulary", .min = 1,
     .max = IDS_MAX - 1},
    {"hash_buckets", KEY_SIZE, COLUMN(hash_buckets),
     "how many ids categories are hashed to, instead", .min = 1, .max = IDS_MAX - 1},
    {"separator", KEY_TEXT, COLUMN(separator), "what parts the items of a multi-valued cell",
     .max = NAME_MAX_BYTES},
    {0},
};

static const struct key text_keys[] = {
    {"length", KEY_SIZE, COLUMN(length),
     "the bytes that are read of each cell, or a pretrained model's tokens", .fallback = "128",
     .min = 1, .max = TEXT_LENGTH_MAX},
    {0},
};

static const struct key ngram_keys[] = {
    {"length", KEY_SIZE, COLUMN(length), "the characters that are read of each cell", .min = 1,
     .max = NGRAM_LENGTH_MAX},
    {"hash_buckets", KEY_SIZE, COLUMN(hash_buckets),
     "how many ids its words are hashed to, and as many for its runs of characters", .min = 1,
     .max = IDS_MAX - 1},
    {0},
};

static const struct key *const options[FEATURE_IGNORED + 1] = {
    [FEATURE_NUMERIC] = number_keys,       [FEATURE_DATE] = number_keys,
    [FEATURE_CATEGORICAL] = category_keys, [FEATURE_TEXT] = text_keys,
    [FEATURE_NGRAMS] = ngram_keys,
};

static bool read_column(struct column_spec *column, json_t *value, struct error *error) {
    const char *path = column->path.text;
    int type;
    if (!keys_read_type(value, path, &type_key, &type, error))
        return false;
    column->type = (enum feature_type)type;
    column->bins = column->min_count = column->max_categories = column->hash_buckets = SIZE_MAX;
    const struct key_set sets[] = {{common_keys, NULL}, {options[type], column}};
    if (!keys_read_options(value, path, sets, COUNT_OF(sets), error))
        return false;
    return column->hash_buckets == SIZE_MAX ||
           (column->min_count == SIZE_MAX && column->max_categories == SIZE_MAX) ||
           fail_key(error, path, "hash_buckets",
                    "a hashed column has no vocabulary for min_count or max_words to limit");
}

static const char *const weighting_names[] = {"balanced", NULL};
static const struct key weighting_key = {.type = KEY_CHOICE, .choices = weighting_names};
static const struct key weight_key = {.type = KEY_NUMBER, .max = 1e9};

static bool check_class_weights(const struct table_spec *spec, struct error *error) {
    json_t *weights = spec->class_weights, *value;
    const char *label;
    int choice;
    if (weights && !json_is_object(weights))
        return keys_read_value(weights, key_path("%s.class_weights", spec->path.text).text,
                               &weighting_key, &choice, error);
    json_object_foreach(weights, label, value) {
        double weight;
        if (!keys_read_value(value, key_path("%s.class_weights.%s", spec->path.text, label).text,
                             &weight_key, &weight, error))
            return false;
    }
    return true;
}

bool table_spec_read(struct table_spec *spec, const char *path, struct error *error) {
    spec->path = key_path("%s", path);
    if (json_object_size(spec->columns_json) > TABLE_COLUMNS_MAX)
        return fail_key(error, path, "columns", "has more than %d entries", TABLE_COLUMNS_MAX);
    spec->columns = memory_new(json_object_size(spec->columns_json), sizeof *spec->columns);
    const char *name;
    json_t *value;
    json_object_foreach(spec->columns_json, name, value) {
        struct column_spec *column = &spec->columns[spec->column_count++];
        *column = (struct column_spec){name, key_path("%s.columns.%s", path, name)};
        if (!read_column(column, value, error))
            return false;
        if (column->type == FEATURE_TEXT && !spec->text && spec->text_reading == TEXT_AS_SEQUENCE)
            spec->text = column;
    }
    if (json_is_object(spec->positive_label) || json_is_array(spec->positive_label))
        return fail_key(error, path, "positive_label", "expected a label as the data spells it");
    if (spec->time_column && spec->group_column)
        return fail_key(error, spec->split_path.text, "group_column",
                        "time_column is given too; keep one of them");
    return check_class_weights(spec, error);
}

void table_spec_done(struct table_spec *spec) {
    free(spec->columns);
}

const struct column_spec *table_spec_column(const struct table_spec *spec,
                                            const struct table *table,
                                            const struct table_column *column) {
    for (size_t i = 0; i < spec->column_count; i++)
        if (table_find(table, spec->columns[i].name) == column)
            return &spec->columns[i];
    return NULL;
}

/* For classes of numbers or booleans, whose labels may be spelled in ways such as "$5". */
static size_t find_by_number(const char *text, const json_t *values) {
    char *copy = text_new("%s", text);
    struct parsed_cell parsed;
    cell_parse(cell_over(copy), NULL, &parsed);
    free(copy);
    bool has_value = parsed.kind == KIND_NUMBER || parsed.kind == KIND_BOOLEAN;
    return has_value ? target_find_number(values, parsed.value) : NO_CATEGORY;
}

static size_t find_in_any_case(const char *text, const json_t *labels) {
    for (size_t i = 0; i < json_array_size(labels); i++)
        if (strcasecmp(text, json_string_value(json_array_get(labels, i))) == 0)
            return i;
    return NO_CATEGORY;
}

static size_t find_class(const char *text, const json_t *labels, const json_t *values) {
    struct vocabulary *vocabulary = vocabulary_new(labels);
    const size_t found[] = {vocabulary_find_exact(vocabulary, text, strlen(text)),
                            find_in_any_case(text, labels), find_by_number(text, values),
                            vocabulary_find(vocabulary, text, strlen(text))};
    vocabulary_free(vocabulary);
    size_t rule = 0;
    while (rule + 1 < COUNT_OF(found) && found[rule] == NO_CATEGORY)
        rule++;
    return found[rule];
}

bool table_spec_find_class(const struct table_spec *spec, const char *key, const json_t *label,
                           const json_t *labels, const json_t *values, size_t *index,
                           struct error *error) {
    char *text =
        json_is_string(label) ? text_new("%s", json_string_value(label)) : json_print(label, false);
    size_t found = find_class(text, labels, values);
    if (found == NO_CATEGORY) {
        char *known = json_print(labels, false);
        error_set_key(error, spec->path.text, key, "the target has no class \"%s\"", text);
        error_set_hint(error, "its classes are %s", known);
        free(known);
    } else {
        *index = found;
    }
    free(text);
    return found != NO_CATEGORY;
}

static json_t *variant_schema(size_t index) {
    return SCHEMA_OBJECT(common_keys, options[index]);
}

json_t *column_spec_schema(void) {
    return schema_name_or_variants(&type_key, variant_schema);
}

void table_spec_refine_schema(json_t *data) {
    schema_refine(data, "columns", schema_map(schema_ref("Column"), TABLE_COLUMNS_MAX));
    schema_refine(data, "positive_label",
                  json_pack("{s:[ssss]}", "type", "string", "number", "boolean", "null"));
    schema_refine(data, "class_weights",
                  schema_either(schema_value(&weighting_key),
                                schema_map(schema_value(&weight_key), SIZE_MAX)));
}

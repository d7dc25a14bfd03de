/* The table of preprocessor types, and what they share: the layout of the stored JSON, the count of
 * references, and the names of labels. docs/reference/formats.md describes what is stored. */
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/keys.h"
#include "base/memory.h"
#include "base/meter.h"
#include "data/preprocessor_type.h"
#include "data/vocabulary.h"

/* The last is for stored JSON that names none of the others. */
static const struct preprocessor_type *const types[] = {
    &table_preprocessor, &images_preprocessor, &text_preprocessor, &interactions_preprocessor,
    &arrays_preprocessor};

/* Making and freeing */

static const json_t *names_or_null(const json_t *list) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!json_is_string(json_array_get(list, i)))
            return NULL;
    return json_array_size(list) ? list : NULL;
}

struct preprocessor *preprocessor_new(const struct preprocessor_type *type, const json_t *fitted,
                                      const struct field *fields, float input_scale,
                                      const struct assets *assets, struct error *error) {
    struct preprocessor *preprocessor = memory_new(1, sizeof *preprocessor);
    memcpy(preprocessor->fields, fields, sizeof preprocessor->fields);
    preprocessor->labels.names = names_or_null(json_object_get(fitted, "labels"));
    preprocessor->input_scale = input_scale;
    preprocessor->assets = assets_ref(assets);
    preprocessor->type = type;
    preprocessor->fitted = json_incref((json_t *)fitted);
    atomic_init(&preprocessor->references, 1);
    if (!type->init || type->init(preprocessor, error))
        return preprocessor;
    preprocessor_unref(preprocessor);
    return NULL;
}

struct preprocessor *preprocessor_ref(const struct preprocessor *preprocessor) {
    struct preprocessor *shared = (struct preprocessor *)preprocessor;
    if (shared)
        atomic_fetch_add(&shared->references, 1);
    return shared;
}

void preprocessor_unref(struct preprocessor *preprocessor) {
    if (!preprocessor || atomic_fetch_sub(&preprocessor->references, 1) > 1)
        return;
    if (preprocessor->type->done)
        preprocessor->type->done(preprocessor);
    assets_unref((struct assets *)preprocessor->assets);
    json_decref(preprocessor->fitted);
    json_decref(preprocessor->source);
    free(preprocessor);
}

bool preprocessor_is_fitted(const struct preprocessor *preprocessor) {
    return preprocessor->fitted != NULL;
}

/* Storing and loading */

static const char *member_of(const struct preprocessor_type *type) {
    return type->member ? type->member : "fitted";
}

json_t *preprocessor_store(const struct preprocessor *preprocessor) {
    const struct field *inputs = &preprocessor->fields[FIELD_INPUTS];
    const struct field *labels = &preprocessor->fields[FIELD_LABELS];
    return json_pack("{s:o, s:o, s:o, s:o, s:f, s:O*, s:s*}", "input_shape",
                     json_shape(&inputs->shape), "label_shape", json_shape(&labels->shape),
                     "input_ids", json_size(inputs->ids), "label_ids", json_size(labels->ids),
                     "scale", (double)preprocessor->input_scale, member_of(preprocessor->type),
                     preprocessor->fitted, "assets",
                     preprocessor->assets ? preprocessor->assets->hash : NULL);
}

static bool is_stored_as(const json_t *stored, const struct preprocessor_type *type) {
    const json_t *fitted = json_object_get(stored, member_of(type));
    if (type->member)
        return fitted != NULL;
    const char *format = json_string_value(json_object_get(fitted, "format"));
    return format && strcmp(format, type->format) == 0;
}

static const struct preprocessor_type *type_of(const json_t *stored) {
    size_t index = 0;
    while (index < COUNT_OF(types) - 1 && !is_stored_as(stored, types[index]))
        index++;
    return types[index];
}

static bool read_field(struct field *fields, size_t index, json_t *dims, const json_t *ids) {
    static const struct key shape_key = {.type = KEY_SHAPE, .min = 1, .max = 1e15};
    struct error ignored;
    fields[index] = field_of_numbers(index, (struct shape){0});
    fields[index].ids = size_min((size_t)json_integer_value(ids), IDS_MAX);
    return json_is_array(dims) &&
           (json_array_size(dims) == 0 ||
            keys_read_value(dims, "", &shape_key, &fields[index].shape, &ignored));
}

static bool read_fields(struct field *fields, const json_t *stored, const char *name,
                        struct error *error) {
    if (json_is_number(json_object_get(stored, "scale")) &&
        read_field(fields, FIELD_INPUTS, json_object_get(stored, "input_shape"),
                   json_object_get(stored, "input_ids")) &&
        read_field(fields, FIELD_LABELS, json_object_get(stored, "label_shape"),
                   json_object_get(stored, "label_ids")))
        return true;
    return fail(error, ERROR_CORRUPT, "%s does not describe its inputs", name);
}

json_int_t fitted_version(const json_t *fitted) {
    const json_t *version = json_object_get(fitted, "version");
    return version ? json_integer_value(version) : 1;
}

static bool check_version(const json_t *fitted, struct error *error) {
    const json_int_t version = fitted_version(fitted);
    return (version >= 1 && version <= FITTED_VERSION) ||
           fail(error, ERROR_UNSUPPORTED,
                "the model's preprocessing has version %" JSON_INTEGER_FORMAT
                ", and this release knows 1 to %d",
                version, FITTED_VERSION);
}

/* Leaves `*assets` NULL for a model that has none, and otherwise for the caller to release. */
static bool load_assets(struct assets **assets, const json_t *stored,
                        const struct safetensors *file, struct error *error) {
    const char *hash = json_string_value(json_object_get(stored, "assets"));
    if (!hash)
        return true;
    *assets = assets_load(file, error);
    if (!*assets && error->code != ERROR_BAD_DATA)
        return false;
    return (*assets && strcmp((*assets)->hash, hash) == 0) ||
           fail(error, ERROR_CORRUPT, "%s lacks the pretrained model's files, or they are damaged",
                safetensors_name(file));
}

struct preprocessor *preprocessor_load(const json_t *stored, const json_t *source,
                                       const struct safetensors *file, struct error *error) {
    const char *name = safetensors_name(file);
    const struct preprocessor_type *type = type_of(stored);
    const json_t *fitted = json_object_get(stored, member_of(type));
    struct field fields[FIELD_COUNT] = {0};
    fields_clear_optional(fields);
    if (!type->member &&
        !(read_fields(fields, stored, name, error) && check_version(fitted, error)))
        return NULL;
    const float scale = (float)json_number_value(json_object_get(stored, "scale"));
    struct assets *assets = NULL;
    struct preprocessor *preprocessor =
        load_assets(&assets, stored, file, error)
            ? preprocessor_new(type, fitted, fields, scale, assets, error)
            : NULL;
    assets_unref(assets);
    if (preprocessor)
        preprocessor->source = json_deep_copy(source);
    return preprocessor;
}

/* Comparing */

size_t *label_names_match(const struct label_names *model, const struct label_names *stored) {
    if (!model->names || !stored->names || json_equal(model->names, stored->names))
        return NULL;
    size_t *indices = memory_new(json_array_size(model->names), sizeof *indices);
    struct vocabulary *vocabulary = vocabulary_new(stored->names);
    for (size_t i = 0; i < json_array_size(model->names); i++) {
        const size_t index = vocabulary_find_json(vocabulary, json_array_get(model->names, i));
        indices[i] = index == NO_CATEGORY ? NO_LABEL : index;
    }
    vocabulary_free(vocabulary);
    return indices;
}

/* Encoding */

bool preprocessor_accepts(const struct preprocessor *preprocessor, enum raw_kind kind) {
    const struct raw_reader *reader = preprocessor->type->readers[kind];
    return reader && (!reader->suits || reader->suits(preprocessor));
}

void encoded_examples_init(struct encoded_examples *encoded,
                           const struct preprocessor *preprocessor) {
    *encoded = (struct encoded_examples){.feed.fields = encoded->fields};
    for (size_t i = 0; i < FIELD_COUNT; i++)
        encoded->fields[i] = field_of_numbers(i, preprocessor->fields[i].shape);
}

bool preprocessor_encode(struct encoded_examples *encoded, const struct preprocessor *preprocessor,
                         const struct raw_examples *raw, struct error *error) {
    encoded_examples_init(encoded, preprocessor);
    return preprocessor->type->readers[raw->kind]->encode(encoded, preprocessor, raw, error);
}

void encoded_examples_done(struct encoded_examples *encoded) {
    if (encoded->free_context)
        encoded->free_context(encoded->feed.context);
}

bool raw_examples_reserve(const struct raw_examples *raw, size_t bytes, const char *what,
                          struct error *error) {
    return !raw->budget.reserve || raw->budget.reserve(raw->budget.context, bytes, what, error);
}

bool preprocessor_prior(const struct preprocessor *preprocessor, float *logits) {
    return preprocessor->type->prior && preprocessor->type->prior(preprocessor, logits);
}

/* Exporting */

/* The file is made to truncate as the model does, and to pad a batch to its longest text. */
static bool add_tokenizer(json_t *metadata, const struct preprocessor *preprocessor,
                          struct error *error) {
    json_t *file;
    if (!assets_parse(preprocessor->assets, TOKENIZER_FILE, &file, error))
        return false;
    const size_t length = shape_size(&preprocessor->fields[FIELD_INPUTS].shape);
    json_object_set_new(file, "truncation",
                        json_pack("{s:s, s:o, s:s, s:i}", "direction", "Right", "max_length",
                                  json_size(length), "strategy", "LongestFirst", "stride", 0));
    json_object_set_new(file, "padding",
                        json_pack("{s:s, s:s, s:n, s:i, s:i, s:s}", "strategy", "BatchLongest",
                                  "direction", "Right", "pad_to_multiple_of", "pad_id", 0,
                                  "pad_type_id", 0, "pad_token", ""));
    json_object_set_new(metadata, "tokenizer", json_as_text(file));
    json_decref(file);
    return meter_check(error);
}

bool preprocessor_write_onnx(const struct preprocessor *preprocessor, struct onnx_builder *builder,
                             const char **fields, json_t *metadata, struct error *error) {
    json_t *columns = NULL;
    if (!preprocessor->type->write_onnx(preprocessor, builder, fields, &columns, error))
        return false;
    if (columns)
        json_object_set_new(metadata, "columns", json_as_text(columns));
    if (preprocessor->labels.names)
        json_object_set_new(metadata, "labels", json_as_text(preprocessor->labels.names));
    json_decref(columns);
    return !preprocessor_tokenizer(preprocessor) || add_tokenizer(metadata, preprocessor, error);
}

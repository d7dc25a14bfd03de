/* What all data formats share: choosing one, and serving the columns that it fills. */
#include "data/dataset.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/json.h"
#include "base/schema.h"
#include "base/warnings.h"
#include "data/format.h"
#include "data/images/folder.h"
#include "data/table/reader.h"

/* The first to claim a source gets it, and the last gets those that none claims. */
static const struct format *const formats[] = {
    &synthetic_format, &interactions_format, &npz_format,   &npy_format,
    &corpus_format,    &images_format,       &table_format, &idx_format};

/* A value of the key `format`. The table format has one for each table reader. */
struct format_choice {
    const char *name;
    const struct format *format;
};

/* Zeroed past the end. */
static struct format_choice choice_at(size_t index) {
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (formats[i]->name && index-- == 0)
            return (struct format_choice){formats[i]->name, formats[i]};
        for (size_t reader = 0; !formats[i]->name && table_reader_at(reader); reader++)
            if (index-- == 0)
                return (struct format_choice){table_reader_at(reader)->name, formats[i]};
    }
    return (struct format_choice){0};
}

static const char *format_name_at(size_t index) {
    return choice_at(index).name;
}

const char *format_name(const struct format *format, const json_t *source) {
    return format->name ? format->name : table_reader_for_source(source)->name;
}

static const struct key format_key = {"format", KEY_CHOICE, 0,
                                      "the data's format; inferred where it can be",
                                      .choice_at = format_name_at};
static const struct key common_keys[] = {{"format", KEY_PICKED}, {0}};

static const struct format *infer_format(const json_t *object) {
    size_t index = 0;
    while (index < COUNT_OF(formats) - 1 && !formats[index]->claims(object))
        index++;
    return formats[index];
}

struct source *source_new(json_t *object, const char *path, const struct extension *extensions,
                          struct error *error) {
    const struct format *format =
        extension_find(extensions, EXTENSION_FORMAT, object, format_key.name);
    int index = -1;
    if (!format && !keys_read_one(object, path, &format_key, &index, error))
        return NULL;
    if (!format)
        format = index < 0 ? infer_format(object) : choice_at((size_t)index).format;
    const struct table_reader *reader =
        format->reads_table ? table_reader_for_source(object) : NULL;

    struct source *source = memory_new(1, sizeof *source);
    *source = (struct source){.format = format,
                              .format_name = format_name(format, object),
                              .path = key_path("%s", path),
                              .settings = memory_new(1, format->settings_size),
                              .table = reader ? table_settings_new(reader) : NULL};
    const struct key_set sets[] = {{common_keys, NULL},
                                   {format->keys, source->settings},
                                   {reader ? reader->keys : NULL, source->table}};
    if (!keys_read(object, path, sets, COUNT_OF(sets), error)) {
        source_free(source);
        return NULL;
    }
    json_object_set_new(object, "format", json_string(source->format_name));
    return source;
}

double source_usual_fraction(const struct source *source) {
    return source ? source->format->usual_fraction : 0;
}

void source_free(struct source *source) {
    if (!source)
        return;
    free(source->table);
    free(source->settings);
    free(source);
}

struct dataset *dataset_open(const struct source *source, const struct opener *opener,
                             uint64_t seed, const struct dataset_use *use, struct error *error) {
    struct dataset *dataset = memory_new(1, sizeof *dataset);
    *dataset = (struct dataset){.source = source,
                                .opener = opener,
                                .seed = seed,
                                .use = use,
                                .columns[FIELD_INPUTS].scale = 1,
                                .fields[FIELD_CATEGORIES] = field_without_categories(),
                                .warnings = json_array(),
                                .state = memory_new(1, source->format->state_size)};
    bool ok = source->format->open(dataset, error);
    dataset->use = NULL;
    if (ok)
        return dataset;
    dataset_close(dataset);
    return NULL;
}

void dataset_close(struct dataset *dataset) {
    if (!dataset)
        return;
    for (size_t i = 0; i < ARRAY_FIELDS; i++)
        column_done(&dataset->columns[i]);
    if (dataset->source->format->close)
        dataset->source->format->close(dataset);
    json_decref(dataset->warnings);
    free(dataset->state);
    free(dataset);
}

struct column *dataset_declare(struct dataset *dataset, size_t field, const struct shape *shape) {
    dataset->fields[field] = field_of_numbers(field, *shape);
    dataset->columns[field] =
        (struct column){.rows = dataset->examples, .width = shape_size(shape), .scale = 1};
    return &dataset->columns[field];
}

void dataset_warn(struct dataset *dataset, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    warnings_vadd(dataset->warnings, format, arguments);
    va_end(arguments);
}

bool dataset_check_stop(const atomic_bool *stop, struct error *error) {
    return !stop || !atomic_load(stop) || fail(error, ERROR_STOPPED, "stopped while loading data");
}

size_t dataset_examples(const struct dataset *dataset) {
    return dataset->examples;
}

const struct field *dataset_fields(const struct dataset *dataset) {
    return dataset->fields;
}

const struct row_set *dataset_kept(const struct dataset *dataset) {
    return dataset->kept;
}

const struct row_set *dataset_held_out(const struct dataset *dataset) {
    return dataset->held_out;
}

const json_t *dataset_fitted(const struct dataset *dataset) {
    return dataset->fitted;
}

const json_t *dataset_warnings(const struct dataset *dataset) {
    return dataset->warnings;
}

size_t dataset_memory_bytes(const struct dataset *dataset) {
    size_t bytes = dataset->other_bytes;
    for (size_t i = 0; i < ARRAY_FIELDS; i++)
        bytes = size_add(bytes, column_size_bytes(&dataset->columns[i]));
    return bytes;
}

json_t *dataset_describe(const struct dataset *dataset) {
    json_t *object = json_object();
    json_object_set_new(object, "format", json_string(dataset->source->format_name));
    json_object_set_new(object, "examples", json_size(dataset->examples));
    json_object_set_new(object, "shape", json_shape(&dataset->fields[FIELD_INPUTS].shape));
    json_object_set_new(object, "dtype", json_string(dtype_name(dataset->stored_dtype)));
    json_object_set_new(object, "label_shape", json_shape(&dataset->fields[FIELD_LABELS].shape));
    if (dataset->source->format->describe)
        json_object_update_new(object, dataset->source->format->describe(dataset));
    return object;
}

void dataset_set_stop(struct dataset *dataset, const atomic_bool *stop) {
    dataset->stop = stop;
}

bool dataset_check_classes(const struct dataset *dataset, size_t classes, struct error *error) {
    assert(dataset->fields[FIELD_LABELS].shape.rank == 0);
    return dataset->source->format->check_classes(dataset, classes, error);
}

bool dataset_check_probabilities(const struct dataset *dataset, struct error *error) {
    const struct column *labels = &dataset->columns[FIELD_LABELS];
    if (!labels->memory.base)
        return dataset->fields[FIELD_LABELS].shape.rank > 0 ||
               dataset_check_classes(dataset, 2, error);
    for (size_t i = 0; i < labels->rows * labels->width; i++) {
        if (i % STOP_CHECK_PERIOD == 0 && !dataset_check_stop(dataset->stop, error))
            return false;
        float label = column_value(labels, i);
        if (label >= 0 && label <= 1)
            continue;
        error_set(
            error, ERROR_BAD_DATA,
            "row %zu (counting from 0) has the label %.8g, but the loss takes labels from 0 to 1",
            i / labels->width, label);
        return fail_at(error, dataset->source->path.text, "labels");
    }
    return true;
}

bool dataset_check_ids(const struct dataset *dataset, size_t field, size_t vocabulary,
                       struct error *error) {
    const struct column *ids = &dataset->columns[field];
    if (!ids->rows && dataset->fields[field].ids > vocabulary)
        return fail_key(error, "", "model",
                        "has a vocabulary of %zu, but the %s of %s have %zu ids", vocabulary,
                        dataset->fields[field].name, dataset->source->path.text,
                        dataset->fields[field].ids);
    for (size_t i = 0; ids->memory.base && i < ids->rows * ids->width; i++) {
        if (i % STOP_CHECK_PERIOD == 0 && !dataset_check_stop(dataset->stop, error))
            return false;
        double id = column_value(ids, i);
        if (id >= NO_ID && id < (double)vocabulary && id == floor(id))
            continue;
        error_set(error, ERROR_BAD_DATA,
                  "row %zu (counting from 0) has the id %.8g, but the %s takes whole "
                  "numbers from 0 to %zu",
                  i / ids->width, id, field == FIELD_INPUTS ? "embedding" : "unembedding",
                  vocabulary - 1);
        error_set_hint(error, "%s",
                       ids->scale == 1 ? "raise its vocabulary" : "give the source a scale of 1");
        return fail_at(error, dataset->source->path.text, dataset->fields[field].name);
    }
    return true;
}

float dataset_input_scale(const struct dataset *dataset) {
    return dataset->columns[FIELD_INPUTS].scale;
}

bool dataset_load(struct dataset *dataset, const atomic_bool *stop, struct error *error) {
    return dataset_load_with(dataset, NULL, stop, error);
}

bool dataset_load_with(struct dataset *dataset, struct team *team, const atomic_bool *stop,
                       struct error *error) {
    if (dataset->loaded)
        return true;
    dataset->team = team;
    bool ok = dataset->source->format->load(dataset, stop, error);
    dataset->team = NULL;
    if (!ok)
        return false;
    for (size_t i = 0; i < ARRAY_FIELDS; i++)
        dataset->fingerprint = column_hash(&dataset->columns[i], dataset->fingerprint, stop);
    dataset->loaded = dataset_check_stop(stop, error);
    return dataset->loaded;
}

uint64_t dataset_fingerprint(const struct dataset *dataset) {
    assert(dataset->loaded);
    return dataset->fingerprint;
}

size_t dataset_excluded(const struct dataset *dataset, size_t index, const uint32_t **ids) {
    const struct format *format = dataset->source->format;
    return format->excluded ? format->excluded(dataset, index, ids) : 0;
}

void dataset_prefetch(const struct dataset *dataset, const size_t *indices, size_t count) {
    for (size_t field = 0; !dataset->source->format->read && field < ARRAY_FIELDS; field++)
        column_prefetch(&dataset->columns[field], indices, count);
}

void dataset_read(const struct dataset *dataset, size_t field, const size_t *indices, size_t count,
                  const struct draw *draw, struct field_values out) {
    assert(dataset->loaded);
    if (dataset->source->format->read)
        dataset->source->format->read(dataset, field, indices, count, draw, out);
    else if (field < ARRAY_FIELDS)
        column_gather(&dataset->columns[field], indices, count, out.numbers);
}

struct chosen_examples {
    const struct dataset *dataset;
    const size_t *indices;
    const struct draw *draw;
};

static void read_chosen(void *context, size_t field, size_t first_row, size_t rows,
                        struct field_values out) {
    const struct chosen_examples *chosen = context;
    struct draw draw = chosen->draw ? *chosen->draw : (struct draw){0};
    draw.first_row += first_row;
    dataset_read(chosen->dataset, field, chosen->indices + first_row, rows,
                 chosen->draw ? &draw : NULL, out);
}

void dataset_read_numbers(const struct dataset *dataset, size_t field, const size_t *indices,
                          size_t count, const struct draw *draw, float *out) {
    struct chosen_examples chosen = {dataset, indices, draw};
    feed_read_numbers(&(struct feed){dataset->fields, read_chosen, &chosen}, field, 0, count, out);
}

static void hash_stored(const struct column *inputs, const size_t *indices, size_t count,
                        const struct hash_sink *sink) {
    const size_t bytes = column_size_bytes(inputs) / inputs->rows;
    for (size_t i = 0; i < count; i++)
        sink->take(sink->context, indices[i],
                   XXH3_64bits(inputs->memory.base + indices[i] * bytes, bytes));
}

void dataset_hash_examples(const struct dataset *dataset, const size_t *indices, size_t count,
                           const struct hash_sink *sink) {
    const struct format *format = dataset->source->format;
    if (format->hash)
        format->hash(dataset, indices, count, sink);
    else
        hash_stored(&dataset->columns[FIELD_INPUTS], indices, count, sink);
}

bool dataset_has_sequences(const struct dataset *dataset) {
    return dataset->source->format->has_sequences;
}

bool dataset_is_loaded(const struct dataset *dataset) {
    return dataset->loaded;
}

static json_t *variant_schema(size_t index) {
    const struct format_choice choice = choice_at(index);
    const struct table_reader *reader =
        choice.format->reads_table ? table_reader_choose(choice.name, NULL) : NULL;
    json_t *source = SCHEMA_OBJECT(common_keys, choice.format->keys, reader ? reader->keys : NULL);
    if (reader)
        reader->refine_schema(source);
    if (choice.format == &images_format)
        images_refine_schema(source);
    return source;
}

json_t *source_schema(void) {
    return schema_variants(&format_key, variant_schema);
}

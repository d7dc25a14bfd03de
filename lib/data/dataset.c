/* What the datasets of all formats share. Most functions call the format's operation where it has
 * one, and otherwise work on the columns that it has filled. */
#include "data/dataset.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/json.h"
#include "base/warnings.h"
#include "data/format.h"

struct dataset *dataset_open(const struct source *source, const struct opener *opener,
                             uint64_t seed, const struct dataset_use *use, struct error *error) {
    struct dataset *dataset = memory_new(1, sizeof *dataset);
    *dataset = (struct dataset){.source = source,
                                .opener = opener,
                                .seed = seed,
                                .use = use,
                                .columns[FIELD_INPUTS].scale = 1,
                                .warnings = json_array(),
                                .state = memory_new(1, source->format->state_size)};
    fields_clear_optional(dataset->fields);
    bool ok = source->format->open(dataset, error);
    if (ok && !source->format->preprocessor)
        ok = dataset_set_fitted(dataset, NULL, error);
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
    preprocessor_unref(dataset->preprocessor);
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

const json_t *dataset_inherited(const struct dataset *dataset) {
    const struct preprocessor *inherited = dataset->use->preprocessor;
    return inherited && !inherited->type->member ? inherited->fitted : NULL;
}

const struct assets *dataset_assets(const struct dataset *dataset) {
    const struct dataset_use *use = dataset->use;
    if (use && use->pretrained)
        return use->pretrained->assets;
    const bool inherits =
        use && use->preprocessor && source_can_inherit(dataset->source, use->preprocessor);
    return inherits ? use->preprocessor->assets : NULL;
}

bool dataset_set_fitted(struct dataset *dataset, const json_t *fitted, struct error *error) {
    const struct preprocessor_type *type = dataset->source->format->preprocessor;
    struct preprocessor *preprocessor =
        preprocessor_new(type ? type : &arrays_preprocessor, fitted, dataset->fields,
                         dataset->columns[FIELD_INPUTS].scale, dataset_assets(dataset), error);
    if (!preprocessor)
        return false;
    preprocessor_unref(dataset->preprocessor);
    dataset->preprocessor = preprocessor;
    return true;
}

void dataset_warn(struct dataset *dataset, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    warnings_vadd(dataset->warnings, format, arguments);
    va_end(arguments);
}

size_t dataset_examples(const struct dataset *dataset) {
    return dataset->examples;
}

const struct field *dataset_fields(const struct dataset *dataset) {
    return dataset->fields;
}

const struct preprocessor *dataset_preprocessor(const struct dataset *dataset) {
    return dataset->preprocessor;
}

const struct row_set *dataset_kept(const struct dataset *dataset) {
    return dataset->kept;
}

const struct row_set *dataset_held_out(const struct dataset *dataset) {
    return dataset->held_out;
}

enum split_rule dataset_split_rule(const struct dataset *dataset) {
    return dataset->split_rule;
}

bool dataset_widen_to_groups(const struct dataset *dataset, struct row_set *rows,
                             struct error *error) {
    assert(dataset->split_rule == SPLIT_BY_GROUP);
    return dataset->source->format->widen_to_groups(dataset, rows, error);
}

bool dataset_draw_folds(const struct dataset *dataset, uint8_t *folds, size_t count,
                        const struct row_set *rows, const char *path, struct error *error) {
    const struct format *format = dataset->source->format;
    if (!format->draw_folds)
        return fail_key(error, path, "folds", "is for tables only");
    return format->draw_folds(dataset, folds, count, rows, error) || fail_at(error, path, "folds");
}

size_t dataset_memory_bytes(const struct dataset *dataset) {
    size_t bytes = dataset->other_bytes;
    for (size_t i = 0; i < ARRAY_FIELDS; i++)
        bytes = size_add(bytes, column_size_bytes(&dataset->columns[i]));
    return bytes;
}

size_t dataset_allocated_bytes(const struct dataset *dataset) {
    size_t bytes = dataset->loaded ? dataset->other_bytes : 0;
    for (size_t i = 0; i < ARRAY_FIELDS; i++)
        bytes += dataset->columns[i].memory.size_bytes;
    return bytes;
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
        if (i % STOP_CHECK_PERIOD == 0 && !check_stop(dataset->stop, error))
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

bool dataset_inputs_can_be_ids(const struct dataset *dataset) {
    return dataset->fields[FIELD_INPUTS].ids || !dataset->fields[FIELD_CATEGORIES].columns;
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
        if (i % STOP_CHECK_PERIOD == 0 && !check_stop(dataset->stop, error))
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

void dataset_check_cutoff(struct dataset *dataset, size_t k) {
    if (dataset->source->format->check_cutoff)
        dataset->source->format->check_cutoff(dataset, k);
}

bool dataset_load(struct dataset *dataset, struct team *team, const atomic_bool *stop,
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
    dataset->loaded = check_stop(stop, error);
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

bool dataset_is_weighted(const struct dataset *dataset) {
    return dataset->is_weighted;
}

double dataset_weight(const struct dataset *dataset, size_t index) {
    return dataset->is_weighted ? dataset->source->format->weight(dataset, index) : 1;
}

void dataset_prefetch(const struct dataset *dataset, const size_t *indices, size_t count) {
    for (size_t field = 0; !dataset->source->format->read && field < ARRAY_FIELDS; field++)
        column_prefetch(&dataset->columns[field], indices, count);
}

bool dataset_draws(const struct dataset *dataset) {
    return dataset->source->format->draws;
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

size_t dataset_resized_values(const struct dataset *dataset) {
    return dataset->source->format->resizes ? shape_size(&dataset->fields[FIELD_INPUTS].shape) : 0;
}

bool dataset_has_sequences(const struct dataset *dataset) {
    return dataset->source->format->has_sequences;
}

bool dataset_is_loaded(const struct dataset *dataset) {
    return dataset->loaded;
}

const json_t *dataset_warnings(const struct dataset *dataset) {
    return dataset->warnings;
}

json_t *dataset_find_leaks(const struct dataset *dataset) {
    const struct format *format = dataset->source->format;
    return format->find_leaks ? format->find_leaks(dataset) : NULL;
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

bool dataset_describes_rows(const struct dataset *dataset) {
    return dataset->source->format->describe_rows != NULL;
}

json_t *dataset_describe_rows(const struct dataset *dataset, const struct row_set *rows,
                              bool with_columns) {
    const struct format *format = dataset->source->format;
    return format->describe_rows ? format->describe_rows(dataset, rows, with_columns) : NULL;
}

json_t *dataset_column_names(const struct dataset *dataset) {
    const struct format *format = dataset->source->format;
    return format->column_names ? format->column_names(dataset) : NULL;
}

json_t *dataset_describe_example(const struct dataset *dataset, size_t index) {
    const struct format *format = dataset->source->format;
    return format->describe_example ? format->describe_example(dataset, index) : json_object();
}

json_t *dataset_input_columns(const struct dataset *dataset) {
    const struct format *format = dataset->source->format;
    return format->input_columns ? format->input_columns(dataset) : NULL;
}

bool dataset_swap_column(struct encoded_examples *encoded, const struct dataset *dataset,
                         const struct column_swap *swap, struct error *error) {
    return dataset->source->format->swap_column(encoded, dataset, swap, error);
}

double dataset_scoring_weight(const struct dataset *dataset, size_t index) {
    const double weight = dataset_weight(dataset, index);
    return isfinite(weight) && weight > 0 ? weight : 0;
}

void dataset_warn_of_drift(const struct dataset *dataset, const struct drift_check *check,
                           json_t *warnings) {
    if (dataset->source->format->warn_of_drift)
        dataset->source->format->warn_of_drift(dataset, check, warnings);
}

/* The data format of tables, such as `csv`. It reads, splits and fits the table when the dataset is
 * opened, since the run's plan depends on the results. */
#include "data/features/table_dataset.h"

#include <assert.h>
#include <stdlib.h>
#include <strings.h>

#include "base/json.h"
#include "base/random.h"
#include "data/features/draw_folds.h"
#include "data/features/drift.h"
#include "data/features/inspection.h"
#include "data/features/label_lists.h"
#include "data/features/report.h"
#include "data/features/row_hash.h"
#include "data/features/table_changes.h"
#include "data/features/table_preprocessor.h"
#include "data/format.h"

/* The encoder that the dataset has so far: the run's, one that it has fitted, or NULL. */
static const struct encoder *encoder_of(const struct dataset *dataset) {
    return preprocessor_encoder(dataset->preprocessor);
}

/* A table request, with the key paths in the spec that its columns point to. */
struct wanted_columns {
    struct table_request request;
    struct column_request *columns;
    struct key_path paths[4];
    size_t path_count;
};

/* A column with a role is read even if it is no feature. */
static void want_role(struct wanted_columns *wants, const char *name, enum cell_type type,
                      const char *path, const char *key) {
    if (!name)
        return;
    struct column_request *column = wants->columns, *end = column + wants->request.column_count;
    while (column < end && strcasecmp(column->name, name) != 0)
        column++;
    wants->request.column_count += column == end;
    wants->paths[wants->path_count] = key_path("%s.%s", path, key);
    if (column == end || column->type == CELL_IGNORED)
        *column = (struct column_request){name, type, wants->paths[wants->path_count++].text};
}

/* Lists the columns that layers name. Such a layer was sized for one id a column, and a date would
 * have several. */
static json_t *list_embedded_columns(const json_t *layers) {
    json_t *names = json_array();
    for (size_t i = 0; i < json_array_size(layers); i++)
        json_array_extend(names, json_object_get(json_array_get(layers, i), "columns"));
    return names;
}

static struct table *open_table(const struct dataset *dataset, bool new_target,
                                struct error *error) {
    const struct dataset_use *use = dataset->use;
    const struct table_spec *spec = use->spec;
    struct wanted_columns wants = {0};
    json_t *embedded = list_embedded_columns(spec->layers);
    if (encoder_of(dataset)) {
        wants.request = encoder_request(encoder_of(dataset), !new_target, COUNT_OF(wants.paths),
                                        &wants.columns);
    } else {
        wants.columns =
            memory_new(spec->column_count + COUNT_OF(wants.paths), sizeof *wants.columns);
        wants.request = (struct table_request){wants.columns, spec->column_count,
                                               .infers_others = true, .category_columns = embedded};
        for (size_t i = 0; i < spec->column_count; i++)
            wants.columns[i] = (struct column_request){spec->columns[i].name,
                                                       feature_cell_type(spec->columns[i].type),
                                                       spec->columns[i].path.text};
    }
    if (new_target) {
        enum cell_type type = CELL_TARGET;
        for (size_t i = 0; i < spec->column_count; i++)
            if (strcasecmp(spec->columns[i].name, spec->target) == 0 &&
                spec->columns[i].type != FEATURE_IGNORED)
                type = feature_cell_type(spec->columns[i].type);
        want_role(&wants, spec->target, type, spec->path.text, "target");
    }
    if (use->for_training) {
        want_role(&wants, spec->weight_column, CELL_NUMBER, spec->path.text, "weight_column");
        want_role(&wants, spec->time_column, CELL_TIME, spec->split_path.text, "time_column");
        want_role(&wants, spec->group_column, CELL_INFERRED, spec->split_path.text, "group_column");
    }
    wants.request.stop = use->stop;
    struct table *table = table_open(dataset->source->table, dataset->source->path.text,
                                     &wants.request, dataset->opener, error);
    json_decref(embedded);
    free(wants.columns);
    return table;
}

/* Takes `json`. */
static bool replace_encoder(struct dataset *dataset, json_t *json, struct error *error) {
    const bool ok = dataset_set_fitted(dataset, json, error);
    json_decref(json);
    return ok;
}

/* After a warm start, the encoder takes the style of the new training table, so that later data is
 * read as that table was. */
static bool adopt_style(struct dataset *dataset, const struct table *table, struct error *error) {
    const struct dataset_use *use = dataset->use;
    const struct encoder *encoder = encoder_of(dataset);
    assert(encoder);
    if (!use->may_refit || !use->for_training || json_equal(encoder->style, table->style))
        return true;
    json_t *json = json_copy(encoder->json);
    json_object_set(json, "style", table->style);
    return replace_encoder(dataset, json, error);
}

/* Fits a whole encoder, or only a new target for the one that the dataset has. */
static bool fit(struct dataset *dataset, const struct table_column *column, bool classifies,
                const char *separator, struct error *error) {
    const struct dataset_use *use = dataset->use;
    const struct table_dataset *data = dataset->state;
    const struct encoder *before = encoder_of(dataset);
    for (size_t i = 0; before && i < before->feature_count; i++)
        if (table_find(data->table, before->features[i].name) == column)
            return fail_key(error, use->spec->path.text, "target",
                            "\"%s\" is an input of the model that this one starts from",
                            column->name);
    const struct fitting fitting = {data->table,    column,    &data->split.kept, use->spec,
                                    data->warnings, use->stop, use->pretrained};
    json_t *target = fit_target(&fitting, classifies, separator, error);
    json_t *features = !target  ? NULL
                       : before ? json_incref(json_object_get(before->json, "features"))
                                : fit_features(&fitting, error);
    if (!features) {
        json_decref(target);
        return false;
    }
    json_t *json =
        json_pack("{s:o, s:o, s:o, s:O, s:o}", "version",
                  json_size(before ? before->version : encoder_version_for(features)), "features",
                  features, "target", target, "style", before ? before->style : data->table->style,
                  "rows", json_size(data->split.kept.count));
    json_object_set_new(json, "ranges", drift_fit(features, data->table, &data->split.kept));
    if (before ? before->tokenized : use->pretrained != NULL)
        json_object_update_new(json, json_pack("{s:b, s:o}", "tokenized", true, "token_types",
                                               json_size(before ? before->token_types
                                                                : use->pretrained->token_types)));
    return replace_encoder(dataset, json, error);
}

static bool check_labels(const struct table_dataset *data, const struct dataset *dataset,
                         struct error *error) {
    const struct table *table = data->table;
    const struct target *target = &data->encoder->target;
    const struct table_column *column = table_find(table, target->name);
    for (size_t row = 0; target->labels && row < table->rows; row++) {
        if (row % STOP_CHECK_PERIOD == 0 && !check_stop(dataset->use->stop, error))
            return false;
        if (encoding_label(data->encoding, row) < 0)
            return target_refuse_cell(target, table, column, row, error) ||
                   fail_at(error, dataset->source->path.text, "path");
    }
    return true;
}

/* If the held-out rows have only one class, the best weights would be chosen with no regard to the
 * other. */
static void warn_of_one_class(const struct table_dataset *data) {
    const struct row_set *rows = &data->split.held_out;
    if (rows->count == 0 || encoder_classes(data->encoder) != 2 || data->encoder->target.separator)
        return;
    size_t positives = 0;
    for (size_t row = 0; row < rows->rows; row++)
        positives += row_set_has(rows, row) && encoding_label(data->encoding, row) > 0;
    if (positives > 0 && positives < rows->count)
        return;
    const json_t *absent = json_array_get(data->encoder->target.labels, positives == 0);
    json_array_append_new(
        data->warnings, json_sprintf("no held-out row has the class \"%s\", so the evaluation says "
                                     "little. Hold out a larger fraction",
                                     json_string_value(absent)));
}

static void warn_of_missing_targets(struct dataset *dataset, const struct table_column *target) {
    if (target->missing && target->missing_markers)
        dataset_warn(dataset,
                     "%zu rows have no value for \"%s\", and are left out: the column says %s. If "
                     "that is a value, list it in %s.keep",
                     target->missing, target->name, target->missing_markers,
                     dataset->source->path.text);
    else if (target->missing)
        dataset_warn(dataset, "%zu rows have no value for \"%s\", and are left out",
                     target->missing, target->name);
}

/* Splits the table, and fits what has to be fitted on the rows that are kept. */
static bool split_and_fit(struct dataset *dataset, const struct table_spec *spec, bool new_target,
                          struct error *error) {
    const struct dataset_use *use = dataset->use;
    struct table_dataset *data = dataset->state;
    const struct table_column *target =
        table_find(data->table, new_target ? use->spec->target : encoder_of(dataset)->target.name);
    const char *separator =
        !new_target ? encoder_of(dataset)->target.separator
        : use->pretrained
            ? label_lists_separator(data->table, target, use->spec, use->pretrained, data->warnings)
            : NULL;
    if (!separator)
        warn_of_missing_targets(dataset, target);

    bool classifies = !new_target && encoder_classes(encoder_of(dataset)) > 0;
    if (new_target &&
        !fit_choose_task(&classifies, data->table, target, use->spec, use->pretrained, error))
        return false;
    const enum target_kind kind = separator    ? TARGET_LIST
                                  : classifies ? TARGET_CLASS
                                               : TARGET_NUMBER;
    if (!split_init(&data->split, data->table, target, kind, spec, dataset->seed, use->stop, error))
        return false;
    if (new_target && !fit(dataset, target, classifies, separator, error))
        return false;
    return adopt_style(dataset, data->table, error);
}

/* With `new_target`, the target is the spec's, and otherwise the encoder's. */
static bool prepare(struct dataset *dataset, bool new_target, struct error *error) {
    const struct dataset_use *use = dataset->use;
    struct table_dataset *data = dataset->state;
    data->table = open_table(dataset, new_target, error);
    if (!data->table)
        return false;
    data->warnings = dataset->warnings;
    json_array_extend(data->warnings, data->table->warnings);

    const struct table_spec unsplit = {.path = use->spec->path};
    const struct table_spec *spec = use->for_training ? use->spec : &unsplit;
    if (!split_and_fit(dataset, spec, new_target, error))
        return false;
    data->groups = spec->group_column ? table_find(data->table, spec->group_column) : NULL;
    data->times = spec->time_column ? table_find(data->table, spec->time_column) : NULL;
    dataset->split_rule = spec->time_column ? SPLIT_BY_TIME
                          : data->groups    ? SPLIT_BY_GROUP
                                            : SPLIT_AT_RANDOM;

    data->encoder = encoder_of(dataset);
    assert(data->encoder);
    data->encoding = encoding_open(data->encoder, data->table, use->stop, error);
    if (!data->encoding || !check_labels(data, dataset, error))
        return false;
    if (!use->for_training)
        return weighting_init_for_scoring(&data->weighting, data->encoder, data->encoding,
                                          &data->split.kept, use->spec, error);
    return weighting_init(&data->weighting, data->table, data->encoder, data->encoding,
                          &data->split.kept, spec, error);
}

static void table_dataset_close(struct dataset *dataset) {
    struct table_dataset *data = dataset->state;
    weighting_done(&data->weighting);
    split_done(&data->split);
    encoding_close(data->encoding);
    table_close(data->table);
    json_array_clear(dataset->warnings);
    *data = (struct table_dataset){0};
}

/* Whether the spec asks for another positive class than the encoder has. */
static bool changes_positive(const struct table_spec *spec, const struct encoder *encoder) {
    size_t index;
    struct error unknown;
    return spec->positive_label && encoder_classes(encoder) == 2 &&
           table_spec_find_class(spec, "positive_label", spec->positive_label,
                                 encoder->target.labels, encoder->target.values, &index,
                                 &unknown) &&
           index == 0;
}

/* Whether the encoder, which may be NULL, predicts what the spec asks for. */
static bool has_wanted_target(const struct encoder *encoder, const struct dataset_use *use) {
    const struct table_spec *spec = use->spec;
    if (!encoder || !spec->target)
        return encoder != NULL;
    if (strcasecmp(encoder->target.name, spec->target) != 0)
        return false;
    if (!use->may_refit)
        return true;
    const enum task other_task = encoder_classes(encoder) ? TASK_REGRESSION : TASK_CLASSIFICATION;
    return spec->task != other_task && !changes_positive(spec, encoder);
}

/* Keeps the run's target where it can, and otherwise fits the spec's. */
static bool prepare_for_target(struct dataset *dataset, struct error *error) {
    const struct dataset_use *use = dataset->use;
    const struct encoder *encoder = encoder_of(dataset);
    if (has_wanted_target(encoder, use)) {
        if (prepare(dataset, false, error))
            return true;
        if (!use->spec->target || !use->may_refit || error->code != ERROR_BAD_DATA)
            return false;
        table_dataset_close(dataset); /* the table may have other classes */
    } else if (!use->spec->target) {
        error_set_key(error, use->spec->path.text, "target", "is required for a table");
        return fail_hint(error, "name the column to predict");
    } else if (encoder && !use->may_refit) {
        return fail_key(error, use->spec->path.text, "target", "the model predicts \"%s\"",
                        encoder->target.name);
    }
    return prepare(dataset, true, error);
}

static bool table_dataset_open(struct dataset *dataset, struct error *error) {
    const struct dataset_use *use = dataset->use;
    dataset->preprocessor = preprocessor_ref(use->preprocessor);
    if (!prepare_for_target(dataset, error))
        return false;

    const struct table_dataset *data = dataset->state;
    memcpy(dataset->fields, data->encoder->fields, sizeof dataset->fields);
    dataset->fields[FIELD_INPUTS].mean_length = encoding_mean_length(data->encoding);
    dataset->examples = data->table->rows;
    dataset->stored_dtype = DTYPE_F32;
    dataset->fingerprint = data->table->fingerprint;
    dataset->other_bytes =
        encoding_memory_bytes(data->encoding) + 2 * data->split.kept.memory.size_bytes;
    dataset->kept = &data->split.kept;
    dataset->held_out = &data->split.held_out;
    dataset->is_weighted = data->weighting.scale != 0;
    dataset->loaded = true;
    warn_of_one_class(data);
    encoding_warn(data->encoding, use->for_training, data->warnings);
    if (use->for_training)
        report_random_split(data, use->spec, data->warnings);
    return true;
}

static bool table_dataset_check_classes(const struct dataset *dataset, size_t classes,
                                        struct error *error) {
    const struct encoder *encoder = dataset_table(dataset)->encoder;
    if (encoder_classes(encoder) == classes)
        return true;
    if (encoder_classes(encoder) == 0)
        return fail_key(error, "", "loss",
                        "is for classes, and the model predicts the number \"%s\"",
                        encoder->target.name);
    error_set_key(error, "", "model", "tells %zu classes apart, but \"%s\" has %zu", classes,
                  encoder->target.name, encoder_classes(encoder));
    return fail_hint(
        error, "give the last layer a unit for each class, with the loss softmax_cross_entropy");
}

static void table_dataset_read(const struct dataset *dataset, size_t field, const size_t *indices,
                               size_t count, const struct draw *draw, struct field_values out) {
    (void)draw;
    encoding_read(dataset_table(dataset)->encoding, field, indices, count, out);
}

static double table_dataset_weight(const struct dataset *dataset, size_t index) {
    return weighting_of(&dataset_table(dataset)->weighting, index);
}

static bool table_dataset_widen_to_groups(const struct dataset *dataset, struct row_set *rows,
                                          struct error *error) {
    const struct table_dataset *data = dataset_table(dataset);
    return split_widen_to_groups(rows, data->table, data->groups, error);
}

static bool table_dataset_draw_folds(const struct dataset *dataset, uint8_t *folds, size_t count,
                                     const struct row_set *rows, struct error *error) {
    const struct table_dataset *data = dataset_table(dataset);
    const struct row_order order = {data->table, data->times ? data->times : data->groups,
                                    data->times != NULL,
                                    random_stream(dataset->seed, RANDOM_SPLIT, 1)};
    const bool has_classes = encoder_classes(data->encoder) && !data->encoder->target.separator;
    return draw_folds(folds, count, rows, &order, has_classes ? data->encoding : NULL, error);
}

static bool table_dataset_claims(const json_t *object) {
    return json_object_get(object, "path") != NULL;
}

static json_t *list_names(const struct table *table) {
    json_t *names = json_array();
    for (size_t i = 0; i < table->column_count; i++)
        json_array_append_new(names, json_text(table->columns[i].name));
    return names;
}

static json_t *table_dataset_column_names(const struct dataset *dataset) {
    return list_names(dataset_table(dataset)->table);
}

static json_t *read_column_names(const struct source *source, const struct opener *opener,
                                 const struct preprocessor *preprocessor, const atomic_bool *stop,
                                 struct error *error) {
    const struct encoder *encoder = preprocessor_encoder(preprocessor);
    const struct table_request request = {.style = encoder ? encoder->style : NULL, .stop = stop};
    struct table *table = table_peek(source->table, source->path.text, &request, opener, error);
    json_t *names = table ? list_names(table) : NULL;
    table_close(table);
    return names;
}

static bool check_preprocessor(const struct preprocessor *preprocessor, struct error *error) {
    return preprocessor_encoder(preprocessor) ||
           fail_key(error, "", "data",
                    "is a table, and the checkpoint's model was not trained on one");
}

const struct format table_format = {
    .reads_table = true,
    .has_text = true,
    .state_size = sizeof(struct table_dataset),
    .usual_fraction = 0.1,
    .preprocessor = &table_preprocessor,
    .claims = table_dataset_claims,
    .read_column_names = read_column_names,
    .check_preprocessor = check_preprocessor,
    .open = table_dataset_open,
    .check_classes = table_dataset_check_classes,
    .read = table_dataset_read,
    .weight = table_dataset_weight,
    .widen_to_groups = table_dataset_widen_to_groups,
    .draw_folds = table_dataset_draw_folds,
    .hash = row_hash_examples,
    .describe_rows = report_describe_rows,
    .find_leaks = report_leaks,
    .column_names = table_dataset_column_names,
    .describe_example = inspection_describe_example,
    .input_columns = inspection_input_columns,
    .swap_column = inspection_swap_column,
    .warn_of_drift = table_changes_warn,
    .close = table_dataset_close,
};

const struct table_dataset *dataset_table(const struct dataset *dataset) {
    assert(dataset->source->format == &table_format);
    return dataset->state;
}

/* The format of tables, such as `csv`. All of its work is done when it is opened, since the plan
 * depends on it. */
#include "data/features/table_dataset.h"

#include <assert.h>
#include <stdlib.h>
#include <strings.h>

#include "base/json.h"
#include "data/features/fit.h"
#include "data/features/report.h"
#include "data/features/row_hash.h"
#include "data/format.h"

/* A request, with the places in the spec that its columns point to. */
struct wants {
    struct table_request request;
    struct column_request *columns;
    struct key_path paths[4];
    size_t path_count;
};

/* A column with a role is read even if it is no feature. */
static void want_role(struct wants *wants, const char *name, enum cell_type type, const char *path,
                      const char *key) {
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

/* Layers that name a column were sized for one id, and a date has several. */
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
    struct wants wants = {0};
    json_t *embedded = list_embedded_columns(spec->layers);
    if (*use->encoder) {
        wants.request =
            encoder_request(*use->encoder, !new_target, COUNT_OF(wants.paths), &wants.columns);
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
static bool replace_encoder(const struct dataset_use *use, json_t *json, struct error *error) {
    struct encoder *encoder = encoder_new(json, error);
    json_decref(json);
    if (encoder) {
        encoder_free(*use->encoder);
        *use->encoder = encoder;
    }
    return encoder != NULL;
}

/* A model that starts from another reads later data as it read its own training table. */
static bool adopt_style(const struct dataset_use *use, const struct table *table,
                        struct error *error) {
    const struct encoder *encoder = *use->encoder;
    assert(encoder);
    if (!use->refits_target || !use->for_training || json_equal(encoder->style, table->style))
        return true;
    json_t *json = json_copy(encoder->json);
    json_object_set(json, "style", table->style);
    return replace_encoder(use, json, error);
}

/* Fits all of the encoder, or only the target of the one that there is. */
static bool fit(struct table_dataset *labelled, const struct dataset_use *use,
                const struct table_column *column, bool classifies, struct error *error) {
    const struct encoder *before = *use->encoder;
    for (size_t i = 0; before && i < before->feature_count; i++)
        if (table_find(labelled->table, before->features[i].name) == column)
            return fail_key(error, use->spec->path.text, "target",
                            "\"%s\" is an input of the model that this one starts from",
                            column->name);
    const struct fitting fitting = {labelled->table,    column,   &labelled->split.kept, use->spec,
                                    labelled->warnings, use->stop};
    json_t *target = fit_target(&fitting, classifies, error);
    json_t *features = !target  ? NULL
                       : before ? json_incref(json_object_get(before->json, "features"))
                                : fit_features(&fitting, error);
    if (!features) {
        json_decref(target);
        return false;
    }
    json_t *json =
        json_pack("{s:o, s:o, s:o, s:O, s:o}", "version",
                  json_size(before ? before->version : ENCODER_VERSION), "features", features,
                  "target", target, "style", before ? before->style : labelled->table->style,
                  "rows", json_size(labelled->split.kept.count));
    return replace_encoder(use, json, error);
}

static bool check_labels(const struct table_dataset *labelled, const struct dataset *dataset,
                         struct error *error) {
    const struct table *table = labelled->table;
    const struct target *target = &labelled->encoder->target;
    const struct table_column *column = table_find(table, target->name);
    for (size_t row = 0; target->labels && row < table->rows; row++) {
        if (row % STOP_CHECK_PERIOD == 0 && !dataset_check_stop(dataset->use->stop, error))
            return false;
        if (!(encoding_label(labelled->encoding, row) < 0))
            continue;
        struct key_path label =
            column->type == CELL_TEXT
                ? key_path("%s", table_category(table, column, table_code(table, column, row)))
                : key_path("%.15g", table_number(table, column, row));
        char *known = json_print(target->labels, false);
        error_set(error, ERROR_BAD_DATA,
                  "%s: \"%s\" in the column \"%s\" is none of the classes that the model has",
                  table_locate(table, row).text, label.text, column->name);
        error_set_hint(error, "they are %s", known);
        free(known);
        return fail_at(error, dataset->source->path.text, "path");
    }
    return true;
}

/* The best weights would be chosen with no regard to the other class. */
static void warn_of_one_class(const struct table_dataset *labelled) {
    const struct row_set *rows = &labelled->split.held_out;
    if (rows->count == 0 || encoder_classes(labelled->encoder) != 2)
        return;
    size_t positives = 0;
    for (size_t row = 0; row < rows->rows; row++)
        positives += row_set_has(rows, row) && encoding_label(labelled->encoding, row) > 0;
    if (positives > 0 && positives < rows->count)
        return;
    const json_t *absent = json_array_get(labelled->encoder->target.labels, positives == 0);
    json_array_append_new(
        labelled->warnings,
        json_sprintf("no held-out row has the class \"%s\", so the evaluation says "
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

static bool prepare(struct dataset *dataset, bool new_target, struct error *error) {
    const struct dataset_use *use = dataset->use;
    struct table_dataset *labelled = dataset->state;
    if (!(labelled->table = open_table(dataset, new_target, error)))
        return false;
    labelled->warnings = dataset->warnings;
    json_array_extend(labelled->warnings, labelled->table->warnings);
    const struct table_column *target =
        table_find(labelled->table, new_target ? use->spec->target : (*use->encoder)->target.name);
    warn_of_missing_targets(dataset, target);

    const struct table_spec unsplit = {.path = use->spec->path},
                            *spec = use->for_training ? use->spec : &unsplit;
    bool classifies = !new_target && encoder_classes(*use->encoder) > 0;
    if ((new_target && !fit_choose_task(&classifies, labelled->table, target, use->spec, error)) ||
        !split_init(&labelled->split, labelled->table, target,
                    classifies && column_class_bound(target), spec, dataset->seed, use->stop,
                    error) ||
        (new_target && !fit(labelled, use, target, classifies, error)) ||
        !adopt_style(use, labelled->table, error))
        return false;
    labelled->encoder = *use->encoder;
    assert(labelled->encoder);
    return (labelled->encoding =
                encoding_open(labelled->encoder, labelled->table, use->stop, error)) &&
           check_labels(labelled, dataset, error) &&
           weighting_init(&labelled->weighting, labelled->table, labelled->encoder,
                          labelled->encoding, &labelled->split.kept, spec, error);
}

static void table_dataset_close(struct dataset *dataset) {
    struct table_dataset *labelled = dataset->state;
    weighting_done(&labelled->weighting);
    split_done(&labelled->split);
    encoding_close(labelled->encoding);
    table_close(labelled->table);
    json_array_clear(dataset->warnings);
    *labelled = (struct table_dataset){0};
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

static bool table_dataset_open(struct dataset *dataset, struct error *error) {
    const struct dataset_use *use = dataset->use;
    const char *target = use->spec->target;
    bool has_target =
        *use->encoder && (!target || strcasecmp((*use->encoder)->target.name, target) == 0);
    enum task task = use->spec->task;
    if (has_target && target && use->refits_target &&
        (task == TASK_CLASSIFICATION || task == TASK_REGRESSION))
        has_target = (task == TASK_CLASSIFICATION) == (encoder_classes(*use->encoder) > 0);
    if (has_target && target && use->refits_target && changes_positive(use->spec, *use->encoder))
        has_target = false;
    if (!has_target && !target) {
        error_set_key(error, use->spec->path.text, "target", "is required for a table");
        return fail_hint(
            error, "name the column to predict; a folder of images needs \"format\": \"images\"");
    }
    if (*use->encoder && !has_target && !use->refits_target)
        return fail_key(error, use->spec->path.text, "target", "the model predicts \"%s\"",
                        (*use->encoder)->target.name);
    bool ok = prepare(dataset, !has_target, error);
    if (!ok && has_target && target && use->refits_target && error->code == ERROR_BAD_DATA) {
        table_dataset_close(dataset); /* it may have other classes */
        ok = prepare(dataset, true, error);
    }
    if (!ok)
        return false;

    const struct table_dataset *labelled = dataset->state;
    memcpy(dataset->fields, labelled->encoder->fields, sizeof dataset->fields);
    dataset->examples = labelled->table->rows;
    dataset->stored_dtype = DTYPE_F32;
    dataset->fingerprint = labelled->table->fingerprint;
    dataset->other_bytes =
        encoding_memory_bytes(labelled->encoding) + 2 * labelled->split.kept.memory.size_bytes;
    dataset->kept = &labelled->split.kept;
    dataset->held_out = &labelled->split.held_out;
    dataset->loaded = true;
    warn_of_one_class(labelled);
    encoding_warn(labelled->encoding, use->for_training, labelled->warnings);
    if (use->for_training)
        report_random_split(labelled, use->spec, labelled->warnings);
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

static bool table_dataset_claims(const json_t *object) {
    return json_object_get(object, "path") != NULL;
}

const struct format table_format = {
    .reads_table = true,
    .state_size = sizeof(struct table_dataset),
    .usual_fraction = 0.1,
    .claims = table_dataset_claims,
    .open = table_dataset_open,
    .check_classes = table_dataset_check_classes,
    .read = table_dataset_read,
    .hash = row_hash_examples,
    .close = table_dataset_close,
};

const struct table_dataset *dataset_table(const struct dataset *dataset) {
    return source_is_table(dataset->source) ? dataset->state : NULL;
}

bool source_is_table(const struct source *source) {
    return source && source->format == &table_format;
}

json_t *source_column_names(const struct source *source, const struct opener *opener,
                            const json_t *style, const atomic_bool *stop, struct error *error) {
    struct table *table =
        table_open(source->table, source->path.text,
                   &(struct table_request){.style = style, .stop = stop}, opener, error);
    json_t *names = table ? json_array() : NULL;
    for (size_t i = 0; table && i < table->column_count; i++)
        json_array_append_new(names, json_string(table->columns[i].name));
    table_close(table);
    return names;
}

/* Opens and loads a dataset whose inputs and labels are two array files. No file stays open between
 * opening and loading. */
#include "data/arrays/array_pair.h"

#include <string.h>

#define SCALE_KEY                                                                                  \
    {                                                                                              \
        "scale", KEY_NUMBER, offsetof(struct array_pair_settings, scale),                          \
            "what the inputs are multiplied by; 1/255 for bytes and otherwise 1", .min = 1e-30,    \
                                                                                  .max = 1e30      \
    }

/* The first keys are in the order of the fields. */
const struct key array_pair_keys[] = {
    {"inputs", KEY_TEXT, offsetof(struct array_pair_settings, paths[FIELD_INPUTS]),
     "the file with the inputs, a row for each example", .required = true, .max = PATH_MAX},
    {"labels", KEY_TEXT, offsetof(struct array_pair_settings, paths[FIELD_LABELS]),
     "the file with the labels, a row for each example", .required = true, .max = PATH_MAX},
    SCALE_KEY,
    {0},
};

/* A missing member name is refused only once the archive is open, so that the error can list the
 * archive's members. */
const struct key array_archive_keys[] = {
    {"path", KEY_TEXT, offsetof(struct array_pair_settings, archive), "the archive",
     .required = true, .max = PATH_MAX},
    {"inputs", KEY_TEXT, offsetof(struct array_pair_settings, paths[FIELD_INPUTS]),
     "its array with the inputs, a row for each example", .max = NAME_MAX},
    {"labels", KEY_TEXT, offsetof(struct array_pair_settings, paths[FIELD_LABELS]),
     "its array with the labels, a row for each example", .max = NAME_MAX},
    SCALE_KEY,
    {0},
};

static struct path title_of(const struct dataset *dataset, size_t field) {
    const struct array_pair_settings *settings = dataset->source->settings;
    return array_file_title(settings->archive, settings->paths[field]);
}

/* Attributes an error about a file to the spec's key for that file. A fault of the file itself
 * becomes ERROR_BAD_DATA. */
static bool blame_key(const struct dataset *dataset, const char *key, struct error *error) {
    if (error->code == ERROR_STOPPED)
        return false;
    if (error->code != ERROR_FORBIDDEN && error->code != ERROR_NO_MEMORY)
        error->code = ERROR_BAD_DATA;
    return fail_at(error, dataset->source->path.text, key);
}

static bool blame(const struct dataset *dataset, size_t field, struct error *error) {
    return blame_key(dataset, array_pair_keys[field].name, error);
}

static struct array_file *open_file(const struct dataset *dataset, size_t field,
                                    struct array_header *header, struct error *error) {
    const struct array_pair *pair = dataset->state;
    const struct array_pair_settings *settings = dataset->source->settings;
    const char *archive = settings->archive, *name = settings->paths[field];
    struct array_file *file = archive
                                  ? array_file_open_member(dataset->opener, archive, name, error)
                                  : array_file_open(dataset->opener, name, error);
    if (file && pair->read_header(file, header, error) && array_check(file, header, error))
        return file;
    bool bad_archive = archive && !file && error->code != ERROR_BAD_SPEC;
    (void)blame_key(dataset, bad_archive ? "path" : array_pair_keys[field].name, error);
    array_file_close(file);
    return NULL;
}

static bool fail_changed(const struct dataset *dataset, size_t field, struct error *error) {
    error_set(error, ERROR_BAD_DATA, "%s changed while it was being read",
              title_of(dataset, field).text);
    return fail_hint(error, "submit the job again once the file is complete");
}

static bool read_file(struct dataset *dataset, size_t field, const atomic_bool *stop,
                      struct error *error) {
    const struct array_pair *pair = dataset->state;
    struct array_header header;
    struct array_file *file = open_file(dataset, field, &header, error);
    if (!file)
        return false;
    const struct array_means means = {dataset->opener->cache, dataset->team, stop};
    bool ok = (array_header_equal(&header, &pair->headers[field]) ||
               fail_changed(dataset, field, error)) &&
              array_read(file, &header, &dataset->columns[field], &means, error);
    array_file_close(file);
    return ok || blame(dataset, field, error);
}

static void declare(struct dataset *dataset, size_t field, const struct array_header *header) {
    struct shape shape = {.rank = header->shape.rank - 1};
    memcpy(shape.dims, header->shape.dims + 1, shape.rank * sizeof *shape.dims);
    if (field == FIELD_INPUTS && shape.rank == 0)
        shape = (struct shape){1, {1}};
    if (field == FIELD_LABELS && shape_size(&shape) == 1)
        shape = (struct shape){0};

    struct column *column = dataset_declare(dataset, field, &shape);
    column->bytes = header->dtype == DTYPE_U8;
    const struct array_pair_settings *settings = dataset->source->settings;
    if (field == FIELD_INPUTS && settings->scale != 0)
        column->scale = (float)settings->scale;
    else if (field == FIELD_INPUTS && column->bytes)
        column->scale = 1.0F / 255;
}

/* Only scalar labels can be class ids, which planning checks, so only they are read on opening.
 * Wider labels are read on loading. */
static bool has_scalar_labels(const struct dataset *dataset) {
    return dataset->fields[FIELD_LABELS].shape.rank == 0;
}

bool array_pair_open(struct dataset *dataset, header_reader *read_header, struct error *error) {
    struct array_pair *pair = dataset->state;
    pair->read_header = read_header;
    for (size_t field = 0; field < ARRAY_FIELDS; field++) {
        struct array_file *file = open_file(dataset, field, &pair->headers[field], error);
        if (!file)
            return false;
        array_file_close(file);
    }

    dataset->examples = pair->headers[FIELD_INPUTS].shape.dims[0];
    dataset->stored_dtype = pair->headers[FIELD_INPUTS].dtype;
    size_t labels = pair->headers[FIELD_LABELS].shape.dims[0];
    if (labels != dataset->examples) {
        error_set(error, ERROR_BAD_DATA, "%s has %zu labels, but %s has %zu examples",
                  title_of(dataset, FIELD_LABELS).text, labels,
                  title_of(dataset, FIELD_INPUTS).text, dataset->examples);
        return blame(dataset, FIELD_LABELS, error);
    }
    for (size_t field = 0; field < ARRAY_FIELDS; field++)
        declare(dataset, field, &pair->headers[field]);
    if (!has_scalar_labels(dataset))
        return true;
    if (!read_file(dataset, FIELD_LABELS, dataset->use ? dataset->use->stop : NULL, error))
        return false;
    dataset->fields[FIELD_LABELS].ids = column_count_classes(&dataset->columns[FIELD_LABELS]);
    return true;
}

bool array_pair_check_classes(const struct dataset *dataset, size_t classes, struct error *error) {
    const struct column *labels = &dataset->columns[FIELD_LABELS];
    size_t row = column_find_non_class(labels, classes);
    if (row == dataset->examples)
        return true;
    error_set(error, ERROR_BAD_DATA,
              "%s has the label %.8g in row %zu (counting from 0); the model has %zu classes, "
              "so labels are whole numbers from 0 to %zu",
              title_of(dataset, FIELD_LABELS).text, column_value(labels, row), row, classes,
              classes - 1);
    error_set_hint(error, "number the classes from 0, and give the last layer a unit for each");
    return blame(dataset, FIELD_LABELS, error);
}

bool array_pair_load(struct dataset *dataset, const atomic_bool *stop, struct error *error) {
    if (!read_file(dataset, FIELD_INPUTS, stop, error))
        return false;
    if (!has_scalar_labels(dataset))
        return read_file(dataset, FIELD_LABELS, stop, error);

    /* If both files were replaced since they were opened, new inputs must not be paired with old
     * labels. The labels that were checked stay in place until the file is known to hold the same
     * ones. */
    struct column *labels = &dataset->columns[FIELD_LABELS], checked = *labels;
    labels->memory = (struct arena){0};
    bool ok = read_file(dataset, FIELD_LABELS, stop, error);
    if (ok && memcmp(labels->memory.base, checked.memory.base, column_size_bytes(labels)) != 0)
        ok = fail_changed(dataset, FIELD_LABELS, error) || blame(dataset, FIELD_LABELS, error);
    column_done(labels);
    *labels = checked;
    return ok;
}

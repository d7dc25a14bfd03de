/* The table of data formats, and choosing the one that a source has. Any thread. */
#include "data/source.h"

#include <stdlib.h>

#include "archive/directory.h"
#include "base/schema.h"
#include "data/format.h"
#include "data/table/parts.h"

/* The first to claim a source gets it, and the last gets those that none claims. */
static const struct format *const formats[] = {
    &synthetic_format, &interactions_format, &npz_format,   &npy_format, &chat_format,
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

void source_infer_format(json_t *object, const struct source *train, bool has_target) {
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (formats[i]->infer_format)
            formats[i]->infer_format(object, train, has_target);
}

void source_infer_parts(json_t *object, const struct opener *opener) {
    const char *path = json_string_value(json_object_get(object, "path"));
    const struct format *format = path ? infer_format(object) : NULL;
    const bool is_open =
        format == &table_format || (format == &images_format && json_object_size(object) == 1);
    const struct table_reader *reader = is_open && !json_object_get(object, format_key.name)
                                            ? table_parts_reader(path, opener)
                                            : NULL;
    if (reader)
        json_object_set_new(object, format_key.name, json_string(reader->name));
}

void source_infer_folder(json_t *object, bool has_target, const struct opener *opener) {
    const char *path = json_string_value(json_object_get(object, "path"));
    if (path && json_object_size(object) == 1 &&
        (has_target || infer_format(object) == &table_format) && path_is_folder(opener, path))
        json_object_set_new(object, format_key.name, json_string(images_format.name));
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

void source_free(struct source *source) {
    if (!source)
        return;
    free(source->table);
    free(source->settings);
    free(source);
}

double source_usual_fraction(const struct source *source) {
    return source ? source->format->usual_fraction : 0;
}

bool source_has_sequences(const struct source *source) {
    return source && source->format->has_sequences;
}

bool source_has_conversations(const struct source *source) {
    return source && source->format == &chat_format;
}

bool source_has_text(const struct source *source) {
    return source && source->format->has_text;
}

bool source_has_metadata(const struct source *source) {
    return source && source->format->has_metadata;
}

bool source_has_columns(const struct source *source) {
    return source && source->format->read_column_names;
}

json_t *source_column_names(const struct source *source, const struct opener *opener,
                            const struct preprocessor *preprocessor, const atomic_bool *stop,
                            struct error *error) {
    return source->format->read_column_names(source, opener, preprocessor, stop, error);
}

bool source_can_inherit(const struct source *source, const struct preprocessor *preprocessor) {
    return source->format->preprocessor == preprocessor->type;
}

bool source_check_preprocessor(const struct source *source, const struct preprocessor *preprocessor,
                               struct error *error) {
    const struct format *format = source->format;
    return !format->check_preprocessor || format->check_preprocessor(preprocessor, error);
}

static json_t *variant_schema(size_t index) {
    const struct format_choice choice = choice_at(index);
    const struct table_reader *reader =
        choice.format->reads_table ? table_reader_choose(choice.name, NULL) : NULL;
    json_t *source = SCHEMA_OBJECT(common_keys, choice.format->keys, reader ? reader->keys : NULL);
    if (reader)
        reader->refine_schema(source);
    if (choice.format->refine_schema)
        choice.format->refine_schema(source);
    return source;
}

json_t *source_schema(void) {
    return schema_variants(&format_key, variant_schema);
}

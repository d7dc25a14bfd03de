/* The model decides what kind of examples a source must have, so only a table's format is left to
 * be inferred. */
#include "data/unlabelled.h"

#include <stdlib.h>

#include "base/json.h"
#include "data/format.h"
#include "data/table/parts.h"

/* The source lies before the type's own struct, which borrows it. */
struct opened_examples {
    struct source *source;
    struct unlabelled examples;
};

static const struct unlabelled_type *type_for(const struct preprocessor *preprocessor,
                                              struct error *error) {
    if (preprocessor_accepts(preprocessor, RAW_TABLE_FILE))
        return &unlabelled_rows;
    if (preprocessor_accepts(preprocessor, RAW_IMAGE_FILE))
        return &unlabelled_images;
    error_set_key(error, "", "from", "the model reads neither the rows of a table nor images");
    error_set_hint(error, "send its examples to the route for predictions");
    return NULL;
}

static void infer_format(const struct unlabelled_setup *setup, const struct unlabelled_type *type) {
    const char *path = json_string_value(json_object_get(setup->source, "path"));
    if (json_object_get(setup->source, "format"))
        return;
    const struct table_reader *reader =
        type->format ? NULL : table_parts_reader(path, setup->opener);
    reader = reader ? reader : table_reader_for_source(setup->source);
    json_object_set_new(setup->source, "format",
                        json_string(type->format ? type->format : reader->name));
}

static bool check_format(const struct source *source, const struct unlabelled_type *type,
                         struct error *error) {
    return source->format == (type->format ? &images_format : &table_format) ||
           fail_key(error, source->path.text, "format", "the model reads %s",
                    type->format ? "a folder of images" : "a table");
}

struct unlabelled *unlabelled_open(const struct unlabelled_setup *setup, struct error *error) {
    const struct unlabelled_type *type = type_for(setup->preprocessor, error);
    if (!type)
        return NULL;
    infer_format(setup, type);
    struct opened_examples *opened =
        memory_new(1, offsetof(struct opened_examples, examples) + type->size_bytes);
    opened->examples = (struct unlabelled){type, .kept = json_array(), .warnings = json_array()};
    opened->source = source_new(setup->source, setup->path, NULL, error);
    if (opened->source && check_format(opened->source, type, error) &&
        type->open(&opened->examples, setup, opened->source, error))
        return &opened->examples;
    unlabelled_close(&opened->examples);
    return NULL;
}

void unlabelled_close(struct unlabelled *examples) {
    if (!examples)
        return;
    struct opened_examples *opened = OWNER_OF(examples, struct opened_examples, examples);
    examples->type->close(examples);
    json_decref(examples->kept);
    json_decref(examples->warnings);
    source_free(opened->source);
    free(opened);
}

void unlabelled_block_done(struct unlabelled_block *block) {
    encoded_examples_done(&block->encoded);
    free(block->is_unread);
}

size_t findings_count(const json_t *findings, const char *name, const char **message) {
    const json_t *finding = json_object_get(findings, name);
    *message = json_string_value(json_array_get(finding, 1));
    return *message ? (size_t)json_integer_value(json_array_get(finding, 0)) : 0;
}

void findings_add(json_t *findings, const char *name, size_t count, const char *message) {
    const char *first;
    count += findings_count(findings, name, &first);
    json_object_set_new(findings, name,
                        json_pack("[oo]", json_size(count), json_text(first ? first : message)));
}

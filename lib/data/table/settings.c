/* The keys of a `csv` source. None has a default, since what is found out about a file must not
 * bind the next one. Any thread. */
#include "data/table/settings.h"

#include <limits.h>
#include <string.h>

#include "base/schema.h"
#include "data/csv/decoder.h"
#include "data/table/cell.h"
#include "data/table/table.h"

enum {
    FILES_MAX = 100000,
    MARKERS_MAX = 64,
};

static const char *const decimals[] = {"auto", "point", "comma", NULL};
static const char *const date_orders[] = {"auto", "month_first", "day_first", NULL};

const struct key csv_keys[] = {
    {"path", KEY_ANY, offsetof(struct csv_settings, path), "a CSV or TSV file, or a list of them",
     .required = true},
    {"delimiter", KEY_TEXT, offsetof(struct csv_settings, delimiter),
     "the characters between cells", .max = DELIMITER_MAX_BYTES},
    {"encoding", KEY_TEXT, offsetof(struct csv_settings, encoding),
     "the text's encoding: auto, or any name that iconv knows", .max = NAME_MAX_BYTES},
    {"decimal", KEY_CHOICE, offsetof(struct csv_settings, notations[CONVENTION_DECIMAL]),
     "the mark before a number's fraction", .choices = decimals},
    {"date_order", KEY_CHOICE, offsetof(struct csv_settings, notations[CONVENTION_DATE_ORDER]),
     "the order in a date such as 01/02/2024", .choices = date_orders},
    {"header_line", KEY_SIZE, offsetof(struct csv_settings, header_line),
     "the line that names the columns", .min = 1, .max = HEADER_LINE_MAX},
    {"missing", KEY_LIST, offsetof(struct csv_settings, missing),
     "more words that stand for a missing cell", .max = MARKERS_MAX},
    {"keep", KEY_LIST, offsetof(struct csv_settings, keep),
     "words such as NA that are values, and not missing cells", .max = MARKERS_MAX},
    {"names", KEY_LIST, offsetof(struct csv_settings, names),
     "the columns of a file without a header", .min = 1, .max = TABLE_COLUMNS_MAX},
    {0},
};

static bool is_text(const json_t *value) {
    return json_is_string(value) && strlen(json_string_value(value)) == json_string_length(value);
}

static bool is_name(const json_t *value) {
    return is_text(value) && json_string_length(value) > 0;
}

bool csv_is_delimiter(const char *text) {
    return *text && strlen(text) <= DELIMITER_MAX_BYTES && !strpbrk(text, "\"\r\n");
}

bool csv_are_names(const json_t *names) {
    size_t count = 0;
    while (is_name(json_array_get(names, count)))
        count++;
    return count > 0 && count <= TABLE_COLUMNS_MAX && count == json_array_size(names);
}

static bool check_files(const json_t *list, const char *path, struct error *error) {
    size_t files = json_array_size(list);
    if (!is_name(list) && (files == 0 || files > FILES_MAX))
        return fail_key(error, path, "path", "expected a file, or a list of 1 to %d", FILES_MAX);
    for (size_t i = 0; i < files; i++)
        if (!is_name(json_array_get(list, i)))
            return fail_key(error, path, key_path("path[%zu]", i).text, "expected a file");
    return true;
}

static bool check_markers(const struct csv_settings *settings, const char *path,
                          struct error *error) {
    for (size_t i = 0; i < json_array_size(settings->missing); i++)
        if (!is_text(json_array_get(settings->missing, i)))
            return fail_key(error, path, key_path("missing[%zu]", i).text,
                            "expected a string, spelled as the cell is");
    for (size_t i = 0; i < json_array_size(settings->keep); i++) {
        const json_t *marker = json_array_get(settings->keep, i);
        struct key_path key = key_path("keep[%zu]", i);
        if (!is_name(marker))
            return fail_key(error, path, key.text, "expected a word, spelled as the cell is");
        if (cell_is_among(json_string_value(marker), settings->missing))
            return fail_key(error, path, key.text, "is in \"missing\" too");
    }
    return true;
}

static bool check_names(const json_t *names, const char *path, struct error *error) {
    json_t *seen = json_object();
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(names); i++) {
        const json_t *name = json_array_get(names, i);
        if (!is_name(name) || json_object_get(seen, json_string_value(name)))
            ok = fail_key(error, path, key_path("names[%zu]", i).text,
                          "expected a name that no other column has");
        else
            json_object_set_new(seen, json_string_value(name), json_true());
    }
    json_decref(seen);
    return ok;
}

bool csv_settings_check(const struct csv_settings *settings, const char *path,
                        struct error *error) {
    if (settings->delimiter && !csv_is_delimiter(settings->delimiter))
        return fail_key(error, path, "delimiter", "a quote or a line end cannot separate cells");
    if (csv_encoding(settings) && !decoder_knows(settings->encoding)) {
        error_set_key(error, path, "encoding", "\"%s\" is not a known encoding",
                      settings->encoding);
        return fail_hint(error, "it is \"auto\", or any name that `iconv -l` lists");
    }
    return check_files(settings->path, path, error) && check_markers(settings, path, error) &&
           check_names(settings->names, path, error);
}

const char *csv_encoding(const struct csv_settings *settings) {
    return settings->encoding && strcmp(settings->encoding, "auto") != 0 ? settings->encoding
                                                                         : NULL;
}

const char *convention_name(enum convention convention) {
    return convention == CONVENTION_DECIMAL ? "decimal" : "date_order";
}

const char *notation_name(enum convention convention, enum notation notation) {
    return (convention == CONVENTION_DECIMAL ? decimals : date_orders)[notation];
}

enum notation style_notation(const json_t *style, enum convention convention) {
    const char *name = json_string_value(json_object_get(style, convention_name(convention)));
    for (enum notation notation = NOTATION_FIRST; name && notation <= NOTATION_SECOND; notation++)
        if (strcmp(name, notation_name(convention, notation)) == 0)
            return notation;
    return NOTATION_UNKNOWN;
}

void csv_refine_schema(json_t *source) {
    const struct key file = {.type = KEY_TEXT, .max = PATH_MAX};
    schema_refine(
        source, "path",
        schema_either(schema_value(&file), schema_list(schema_value(&file), 1, FILES_MAX)));
    schema_refine_items(source, "missing", schema_type("string"));
    schema_refine_items(source, "keep", schema_type("string"));
    schema_refine_items(source, "names", schema_type("string"));
}

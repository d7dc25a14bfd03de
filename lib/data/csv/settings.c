/* The keys of a `csv` source. None has a default, since what is found out about a file must not
 * bind the next one. Any thread. */
#include "data/csv/settings.h"

#include "base/schema.h"

#include <limits.h>
#include <string.h>

enum {
    FILES_MAX = 100000,
    MISSING_WORDS_MAX = 64,
};

static const char *const encodings[] = {"auto",     "utf-8",        "utf-16le",
                                        "utf-16be", "windows-1252", NULL};
static const char *const decimals[] = {"auto", "point", "comma", NULL};
static const char *const date_orders[] = {"auto", "month_first", "day_first", NULL};

const struct key csv_keys[] = {
    {"path", KEY_ANY, offsetof(struct csv_settings, path), "a CSV or TSV file, or a list of them",
     .required = true},
    {"delimiter", KEY_TEXT, offsetof(struct csv_settings, delimiter), "the character between cells",
     .max = 1},
    {"encoding", KEY_CHOICE, offsetof(struct csv_settings, encoding), "the text's encoding",
     .choices = encodings},
    {"decimal", KEY_CHOICE, offsetof(struct csv_settings, ways[CONVENTION_DECIMAL]),
     "the mark before a number's fraction", .choices = decimals},
    {"date_order", KEY_CHOICE, offsetof(struct csv_settings, ways[CONVENTION_DATE_ORDER]),
     "the order in a date such as 01/02/2024", .choices = date_orders},
    {"header_line", KEY_SIZE, offsetof(struct csv_settings, header_line),
     "the line that names the columns", .min = 1, .max = 1e9},
    {"missing", KEY_LIST, offsetof(struct csv_settings, missing),
     "more words that stand for a missing cell", .max = MISSING_WORDS_MAX},
    {0},
};

static bool is_text(const json_t *value) {
    return json_is_string(value) && strlen(json_string_value(value)) == json_string_length(value);
}

static bool is_file_name(const json_t *value) {
    return is_text(value) && json_string_length(value) > 0;
}

bool csv_settings_check(const struct csv_settings *settings, const char *path,
                        struct error *error) {
    size_t files = json_array_size(settings->path);
    if (!is_file_name(settings->path) && (files == 0 || files > FILES_MAX))
        return fail_key(error, path, "path", "expected a file, or a list of 1 to %d", FILES_MAX);
    for (size_t i = 0; i < files; i++)
        if (!is_file_name(json_array_get(settings->path, i)))
            return fail_key(error, path, key_path("path[%zu]", i).text, "expected a file");
    for (size_t i = 0; i < json_array_size(settings->missing); i++)
        if (!is_text(json_array_get(settings->missing, i)))
            return fail_key(error, path, key_path("missing[%zu]", i).text,
                            "expected a string, spelled as the cell is");
    if (settings->delimiter && strchr("\"\r\n", *settings->delimiter))
        return fail_key(error, path, "delimiter", "a quote or a line end cannot separate cells");
    return true;
}

const char *convention_name(enum convention convention) {
    return convention == CONVENTION_DECIMAL ? "decimal" : "date_order";
}

const char *way_name(enum convention convention, enum way way) {
    return (convention == CONVENTION_DECIMAL ? decimals : date_orders)[way];
}

enum way style_way(const json_t *style, enum convention convention) {
    const char *name = json_string_value(json_object_get(style, convention_name(convention)));
    for (enum way way = WAY_FIRST; name && way <= WAY_SECOND; way++)
        if (strcmp(name, way_name(convention, way)) == 0)
            return way;
    return WAY_UNKNOWN;
}

void csv_refine_schema(json_t *source) {
    const struct key file = {.type = KEY_TEXT, .max = PATH_MAX};
    schema_refine(
        source, "path",
        schema_either(schema_value(&file), schema_list(schema_value(&file), 1, FILES_MAX)));
    schema_refine_items(source, "missing", schema_type("string"));
}

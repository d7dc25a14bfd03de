/* Checks and describes the settings that all table formats share. */
#include "data/table/settings.h"

#include <limits.h>
#include <string.h>

#include "base/memory.h"
#include "base/schema.h"
#include "data/table/reader.h"

const char *const notation_names[CONVENTION_COUNT][NOTATION_SECOND + 2] = {
    [CONVENTION_DECIMAL] = {"auto", "point", "comma", NULL},
    [CONVENTION_DATE_ORDER] = {"auto", "month_first", "day_first", NULL},
};

const char *convention_name(enum convention convention) {
    return convention == CONVENTION_DECIMAL ? "decimal" : "date_order";
}

struct table_settings *table_settings_new(const struct table_reader *reader) {
    struct table_settings *settings = memory_new(1, reader->settings_size);
    settings->reader = reader;
    return settings;
}

static bool is_text(const json_t *value) {
    return json_is_string(value) && strlen(json_string_value(value)) == json_string_length(value);
}

bool table_setting_is_name(const json_t *value) {
    return is_text(value) && json_string_length(value) > 0;
}

static bool check_files(const json_t *list, const char *path, struct error *error) {
    size_t files = json_array_size(list);
    if (!table_setting_is_name(list) && (files == 0 || files > TABLE_FILES_MAX))
        return fail_key(error, path, "path", "expected a file, or a list of 1 to %d",
                        TABLE_FILES_MAX);
    for (size_t i = 0; i < files; i++)
        if (!table_setting_is_name(json_array_get(list, i)))
            return fail_key(error, path, key_path("path[%zu]", i).text, "expected a file");
    return true;
}

static bool check_markers(const struct table_settings *settings, const char *path,
                          struct error *error) {
    for (size_t i = 0; i < json_array_size(settings->missing); i++)
        if (!is_text(json_array_get(settings->missing, i)))
            return fail_key(error, path, key_path("missing[%zu]", i).text,
                            "expected a string, spelled as the cell is");
    for (size_t i = 0; i < json_array_size(settings->keep); i++) {
        const json_t *marker = json_array_get(settings->keep, i);
        struct key_path key = key_path("keep[%zu]", i);
        if (!table_setting_is_name(marker))
            return fail_key(error, path, key.text, "expected a word, spelled as the cell is");
        if (cell_is_among(json_string_value(marker), settings->missing))
            return fail_key(error, path, key.text, "is in \"missing\" too");
    }
    return true;
}

bool table_settings_check(const struct table_settings *settings, const char *path,
                          struct error *error) {
    return check_files(settings->path, path, error) && check_markers(settings, path, error);
}

void table_settings_refine_schema(json_t *schema) {
    const struct key file = {.type = KEY_TEXT, .max = PATH_MAX};
    schema_refine(
        schema, "path",
        schema_either(schema_value(&file), schema_list(schema_value(&file), 1, TABLE_FILES_MAX)));
    schema_refine_items(schema, "missing", schema_type("string"));
    schema_refine_items(schema, "keep", schema_type("string"));
}

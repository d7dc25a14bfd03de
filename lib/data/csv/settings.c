/* Checks the settings of a `csv` source, and converts a layout to and from JSON. */
#include "data/csv/settings.h"

#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/schema.h"
#include "data/csv/decoder.h"
#include "data/table/table.h"

enum {
    HEADER_LINE_MAX = 1000000000
};

const struct key csv_keys[] = {
    {TABLE_KEY_PATH("a CSV or TSV file, a list of them, or a folder of them")},
    {"delimiter", KEY_TEXT, offsetof(struct csv_settings, delimiter),
     "the characters between cells", .max = DELIMITER_MAX_BYTES},
    {"encoding", KEY_TEXT, offsetof(struct csv_settings, encoding),
     "the text's encoding: auto, or any name that iconv knows", .max = NAME_MAX_BYTES},
    {TABLE_KEY_DECIMAL},
    {TABLE_KEY_DATE_ORDER},
    {"header_line", KEY_SIZE, offsetof(struct csv_settings, header_line),
     "the line that names the columns", .min = 1, .max = HEADER_LINE_MAX},
    {TABLE_KEY_MISSING},
    {TABLE_KEY_KEEP},
    {"names", KEY_LIST, offsetof(struct csv_settings, names),
     "the columns of a file without a header", .min = 1, .max = TABLE_COLUMNS_MAX},
    {0},
};

static bool is_delimiter(const char *text) {
    return *text && strlen(text) <= DELIMITER_MAX_BYTES && !strpbrk(text, "\"\r\n");
}

static bool are_names(const json_t *names) {
    size_t count = 0;
    while (table_setting_is_name(json_array_get(names, count)))
        count++;
    return count > 0 && count <= TABLE_COLUMNS_MAX && count == json_array_size(names);
}

static bool check_names(const json_t *names, const char *path, struct error *error) {
    json_t *seen = json_object();
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(names); i++) {
        const json_t *name = json_array_get(names, i);
        if (!table_setting_is_name(name) || json_object_get(seen, json_string_value(name)))
            ok = fail_key(error, path, key_path("names[%zu]", i).text,
                          "expected a name that no other column has");
        else
            json_object_set_new(seen, json_string_value(name), json_true());
    }
    json_decref(seen);
    return ok;
}

bool csv_check_settings(const struct table_settings *settings, const char *path,
                        struct error *error) {
    const struct csv_layout layout = csv_layout_of_settings(settings);
    if (layout.delimiter && !is_delimiter(layout.delimiter))
        return fail_key(error, path, "delimiter", "a quote or a line end cannot separate cells");
    if (layout.encoding && !decoder_knows(layout.encoding)) {
        error_set_key(error, path, "encoding", "\"%s\" is not a known encoding", layout.encoding);
        return fail_hint(error, "it is \"auto\", or any name that `iconv -l` lists");
    }
    return table_settings_check(settings, path, error) && check_names(layout.names, path, error);
}

void csv_refine_schema(json_t *schema) {
    table_settings_refine_schema(schema);
    schema_refine_items(schema, "names", schema_type("string"));
}

struct csv_layout csv_layout_of_settings(const struct table_settings *settings) {
    const struct csv_settings *csv = OWNER_OF(settings, const struct csv_settings, table);
    bool has_encoding = csv->encoding && strcmp(csv->encoding, "auto") != 0;
    return (struct csv_layout){.encoding = has_encoding ? csv->encoding : NULL,
                               .delimiter = csv->delimiter,
                               .header_line = csv->header_line,
                               .names = csv->names};
}

struct csv_layout csv_layout_from_json(const json_t *json) {
    const char *encoding = json_string_value(json_object_get(json, "encoding"));
    const char *delimiter = json_string_value(json_object_get(json, "delimiter"));
    const json_t *names = json_object_get(json, "names");
    double line = json_number_value(json_object_get(json, "header_line"));
    return (struct csv_layout){
        .encoding = encoding && *encoding && decoder_knows(encoding) ? encoding : NULL,
        .needs_encoding = json_is_true(json_object_get(json, "needs_encoding")),
        .delimiter = delimiter && is_delimiter(delimiter) ? delimiter : NULL,
        .header_line = line >= 1 && line <= HEADER_LINE_MAX ? (size_t)line : 0,
        .names = are_names(names) ? names : NULL};
}

json_t *csv_layout_to_json(const struct csv_layout *layout) {
    return json_pack("{s:s*, s:o*, s:s*, s:o*, s:o*}", "encoding", layout->encoding,
                     "needs_encoding", layout->needs_encoding ? json_true() : NULL, "delimiter",
                     layout->delimiter, "header_line",
                     layout->header_line ? json_size(layout->header_line) : NULL, "names",
                     json_deep_copy(layout->names));
}

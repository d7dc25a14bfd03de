/* The keys of a `csv` source, and the layout that they describe. Any thread. */
#pragma once

#include "data/table/settings.h"

enum {
    DELIMITER_MAX_BYTES = 16
};

/* What is zero is left to be found out from the files. Pointers borrow from the spec. */
struct csv_settings {
    struct table_settings table;
    const char *delimiter;
    const char *encoding; /* "auto", or a name that iconv knows */
    size_t header_line;   /* from 1 */
    json_t *names;        /* of the columns, in place of a header */
};

extern const struct key csv_keys[];

/* These two are operations of the CSV reader; see table/reader.h. */
bool csv_check_settings(const struct table_settings *settings, const char *path,
                        struct error *error);
void csv_refine_schema(json_t *schema);

/* Where a file's cells are. Pointers borrow, and what is NULL or 0 is left to be found out. */
struct csv_layout {
    const char *encoding;
    bool needs_encoding; /* it applies although the file is valid UTF-8 too */
    const char *delimiter;
    size_t header_line;
    const json_t *names;
};

/* The layout that a `csv` source's settings ask for. */
struct csv_layout csv_layout_of_settings(const struct table_settings *settings);

/* The layout in a style or in the JSON of a source, either of which may be NULL. They come from
 * stored files, so a member that is not valid counts as absent. */
struct csv_layout csv_layout_from_json(const json_t *json);
/* A new object with the members that are set. */
json_t *csv_layout_to_json(const struct csv_layout *layout);

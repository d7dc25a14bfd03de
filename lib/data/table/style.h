/* A table's style says how it was read. A model keeps that of its training data, so that later data
 * is read alike. It is a JSON object, whose members docs/reference/csv.md lists. Any thread.
 *
 * Version 1 has no "version", and only "decimal", "date_order" and "missing". Whatever could be
 * read under it must always give the same cells. */
#pragma once

#include "data/table/cell.h"
#include "data/table/settings.h"

enum {
    STYLE_VERSION = 2
};

/* Where a file's cells are. Pointers borrow, and what is NULL or 0 is left to be found out. */
struct csv_layout {
    const char *encoding;
    bool needs_encoding; /* the file is valid UTF-8 too */
    const char *delimiter;
    size_t header_line;
    const json_t *names;
};

struct column_style {
    enum notation notations[CONVENTION_COUNT];
    enum time_zone zone; /* of all of its times */
    int offset_seconds;  /* of the latest time */
};

/* What one reading of a table goes by: its source's settings, and the style that it was given. */
struct table_style {
    const json_t *given; /* or NULL */
    int version;
    struct csv_layout layout; /* that of `given` */
    struct cell_rules rules;
    json_t *column_names, *column_index; /* of those that `given` has an entry for */
};

/* Borrows both. Refuses a style from a newer release. Needs style_done even if it fails. */
bool style_init(struct table_style *style, const json_t *given, const struct csv_settings *settings,
                struct error *error);
void style_done(struct table_style *style);

/* Zeroed if no style was given. */
struct column_style style_column(const struct table_style *style, const char *name);

/* A new style, without columns. `ways` has one for each convention. */
json_t *style_new(const struct table_style *style, const enum notation *notations);
void style_set_layout(json_t *json, const struct csv_layout *layout);
/* Adds what the table's own ways do not say. */
void style_add_column(json_t *json, const char *name, const struct column_style *column);

/* A table's style says how it was read. A model keeps the style of its training data, so that later
 * data is read alike. It is a JSON object, whose members docs/reference/csv.md lists. This file has
 * those that all formats share, and a reader may add its own. Any thread.
 *
 * Version 1 has no "version", and only "decimal", "date_order" and "missing". Whatever could be
 * read under it must always give the same cells. */
#pragma once

#include "data/table/cell.h"
#include "data/table/settings.h"

enum {
    STYLE_VERSION = 2
};

struct column_style {
    enum notation notations[CONVENTION_COUNT];
    enum time_zone zone; /* if all of its times agree in that */
    int offset_seconds;  /* from UTC, of its latest time */
};

/* The style that a request gave, merged with the settings of the source that is being read. */
struct table_style {
    const json_t *given; /* or NULL */
    int version;
    struct cell_rules rules;
    json_t *column_names, *column_index; /* of the columns that `given` has an entry for */
};

/* Borrows `given`. Refuses a style from a newer release. Needs style_done even if it fails. */
bool style_init(struct table_style *style, const json_t *given,
                const struct table_settings *settings, struct error *error);
void style_done(struct table_style *style);

/* What the given style says of each of an array of names; zeros if none was given. The caller frees
 * the result. */
struct column_style *style_columns(const struct table_style *style, const json_t *names);

/* The notation that the JSON of a style, or of one of its columns, records. It may be NULL. */
enum notation style_notation(const json_t *style, enum convention convention);

/* The JSON of a new style, without columns. `notations` has one for each convention. */
json_t *style_new(const struct table_style *style, const enum notation *notations);
/* Adds an entry for a column, with whatever the table's own members do not say already. */
void style_add_column(json_t *json, const char *name, const struct column_style *column);

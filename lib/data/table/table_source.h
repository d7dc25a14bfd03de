/* Everything that is needed to read the files that a table's source names. files.c converts them,
 * and spelled.c reads them as they are. One thread at a time. */
#pragma once

#include "data/table/parts.h"

/* It must not move while it is open. */
struct table_source {
    struct table_input input;
    struct table_parts parts;

    /* Private. */
    struct opener opener;
    struct table_style style;
    struct table_settings *other_settings; /* for a folder whose files have another format */
};

/* Borrows its arguments. `path` is the source's place in the spec, or NULL. It needs
 * table_source_close even if it fails. */
bool table_source_open(struct table_source *source, const struct table_settings *settings,
                       const char *path, const struct table_request *request,
                       const struct opener *opener, struct error *error);
void table_source_close(struct table_source *source);

/* Whatever is wrong with a user's file is bad data, and is laid at the source's `path`. */
void table_source_blame(const char *path, struct error *error);

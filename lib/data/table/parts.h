/* The files of a table. A source names one, a list, or a folder of parts as Spark, DuckDB and
 * warehouses write it, which may be in a zip archive. One thread at a time. */
#pragma once

#include "archive/directory.h"
#include "data/table/reader.h"

/* It must not move while it is open. */
struct table_parts {
    json_t *files; /* an array of paths, in order */
    /* For each file, an object with the columns that its folders give, as "year=2024" does. It is
     * NULL if no file has any. */
    json_t *partitions;
    const struct table_reader *reader; /* that the files' names suggest, or else the settings' */
    json_t *warnings;
    struct opener opener; /* of the files */

    /* Private. */
    const struct opener *outer;
    struct directory *directory; /* NULL unless the source is a folder */
    size_t prefix_length;        /* of the directory's path in those of the files */
    char *unpacked_path;         /* of the archive's file that was opened last */
    int unpacked_fd;
};

/* Borrows its arguments. It needs table_parts_close even if it fails. */
bool table_parts_open(struct table_parts *parts, const struct table_settings *settings,
                      const struct opener *opener, const atomic_bool *stop, struct error *error);
void table_parts_close(struct table_parts *parts);

/* The reader for the parts in the folder or archive at `path`. NULL if that is no such thing, has
 * none, or holds images. */
const struct table_reader *table_parts_reader(const char *path, const struct opener *opener);

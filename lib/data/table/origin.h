/* Where a table's rows come from, and the errors and warnings that name a place among them. Readers
 * and the conversion report through it, so that all formats word their messages alike. Any thread.
 */
#pragma once

#include <jansson.h>
#include <stdatomic.h>

#include "base/file.h"

struct table_origin {
    const json_t *files;  /* an array of their names, or NULL for the JSON rows of a request */
    const char *row_noun; /* what a place in those files is called, such as "line" */
    const char *path;     /* the source's place in the spec, or NULL if it has no settings */
};

struct row_place {
    size_t file;
    size_t line; /* from 1, or an index in an array of objects */
};

/* The place of a message about a whole column or table. */
#define PLACE_ANYWHERE ((struct row_place){0, SIZE_MAX})

/* JSON rows count as one file, which is called "rows". */
size_t origin_file_count(const struct table_origin *origin);
const char *origin_file(const struct table_origin *origin, size_t file);

/* `sales.csv, line 12, column "age"` or `rows[3].age`. The column may be NULL. */
struct path origin_locate(const struct table_origin *origin, struct row_place place,
                          const char *column);

/* Sets an ERROR_BAD_DATA whose message opens with the place. */
void origin_set_error(const struct table_origin *origin, struct row_place place, const char *column,
                      struct error *error, const char *format, ...) PRINTF_LIKE(5, 6);
#define fail_in(...) (origin_set_error(__VA_ARGS__), false)

/* Points the error at one of the source's settings and gives it a hint, if there are settings. */
void origin_blame(const struct table_origin *origin, const char *setting, struct error *error,
                  const char *hint_format, ...) PRINTF_LIKE(4, 5);
#define fail_setting(...) (origin_blame(__VA_ARGS__), false)

/* Likewise points an error about a cell at `data.columns`, with a hint that lists the remedies. */
void origin_blame_cell(const struct table_origin *origin, const char *column, struct error *error);

/* Fails with ERROR_STOPPED if `*stop`, which may be NULL, is true. */
bool origin_check_stop(const struct table_origin *origin, size_t file, const atomic_bool *stop,
                       struct error *error);

/* A note is a warning as the cache stores it, with the number of its file and not the name, since
 * the same contents may be read again under another name. A new reference. */
json_t *note_new(struct row_place place, const char *format, ...) PRINTF_LIKE(2, 3);
/* The note about a last row that holds totals. */
json_t *note_of_totals(struct row_place place, bool is_kept);
/* Appends the full text of each of an array of notes to `warnings`. The column may be NULL. */
void notes_to_warnings(const json_t *notes, const struct table_origin *origin, const char *column,
                       json_t *warnings);

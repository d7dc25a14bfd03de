/* A user's table as rows of typed cells, whatever the format of its files; see reader.h for the
 * formats. The files are converted once into an entry in the cache, and that is mapped, so a table
 * may be larger than memory. Datasets and predict requests open tables. An open table is immutable,
 * so any thread may read it. */
#pragma once

#include <jansson.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>

#include "base/file.h"
#include "base/keys.h"
#include "data/table/settings.h"

enum cell_type {
    CELL_INFERRED, /* only in a request: the type that the file states, or else that its cells show
                    */
    CELL_NUMBER,
    CELL_BOOLEAN, /* read as the numbers 0 and 1 */
    CELL_DATE,    /* read as Unix seconds */
    CELL_TEXT,    /* read as the codes of categories */
    CELL_IGNORED, /* not stored */
    /* Two variants of CELL_INFERRED. */
    CELL_TIME,   /* whole numbers of any length are numbers, and not codes */
    CELL_TARGET, /* months such as 2015-01 are categories, and not dates */
};

enum {
    TABLE_COLUMNS_MAX = 16384,
    SPELLINGS_MAX = 64,
};

struct column_request {
    const char *name; /* matches as table_find does; a column that is not there is an error */
    enum cell_type type;
    const char *param; /* the place in the spec for that error, or NULL for the source's */
    bool wide;         /* its numbers are stored as doubles, whatever their size */
};

/* Which columns a caller wants, and as what. */
struct table_request {
    const struct column_request *columns;
    size_t column_count;
    bool infers_others; /* the columns that are not listed are inferred, and not ignored */
    /* An array of the names of other columns that are read as CELL_TARGET. May be NULL. */
    const json_t *category_columns;
    /* The `style` of the table that a model was trained on, or NULL. It decides what a file and its
     * settings leave open, such as whether 01/02/2024 is in January; see style.h. */
    const json_t *style;
    const atomic_bool *stop; /* may be NULL */
    const char *target;      /* a column that a file without a header may lack, or NULL */
    bool keeps_filler;       /* rows of empty cells or of totals stay, to get a prediction too */
};

/* A distinct value of a column of numbers or booleans, with its text. */
struct spelling {
    double value;
    const char *text; /* as it first stands in the file */
};

struct table_column {
    const char *name;
    enum cell_type type;
    size_t offset;  /* in a row */
    bool wide;      /* a double, as dates and large whole numbers need; otherwise a float */
    size_t missing; /* cells */
    /* For messages: the default markers of a missing cell in it, as `"NA" 50 times`, or NULL. */
    const char *missing_markers;

    /* Of text: the number of codes. Each distinct text is a category, and they get their codes from
     * 1 as they first appear. Code 0, for a missing cell, is counted too. */
    size_t category_count;
    /* Of numbers and booleans: the distinct values, ascending, or none if there are too many. */
    const struct spelling *spellings;
    size_t spelling_count;
};

struct table {
    size_t rows, row_bytes;
    const unsigned char *cells;
    const struct table_column *columns; /* all of them, in the first file's order */
    size_t column_count;
    uint64_t fingerprint; /* of the files' contents, however they are named or compressed */
    json_t *style;        /* an object that says how it was read */
    json_t *warnings;     /* an array of strings */
    bool lacks_header;    /* the line that named the columns looks like a row */
};

/* Reads the files that `settings`, found at `path` in the spec, name. There is at least one row. */
struct table *table_open(const struct table_settings *settings, const char *path,
                         const struct table_request *request, const struct opener *opener,
                         struct error *error);

/* The same from only the first few rows of each file, which shows most faults at little cost. */
struct table *table_peek(const struct table_settings *settings, const char *path,
                         const struct table_request *request, const struct opener *opener,
                         struct error *error);

/* For a predict request: the same in memory, from the bytes of a file. `name` is for messages.
 * Without a `format`, which names a reader, their magic or else that name chooses one. The thread's
 * meter counts what a compressed format unpacks to. */
struct table *table_from_bytes(const void *bytes, size_t size, const char *name, const char *format,
                               const struct table_request *request, struct error *error);
/* Likewise from an array of objects, in which null and an absent member are missing cells. */
struct table *table_from_rows(const json_t *array, const struct table_request *request,
                              struct error *error);

void table_close(struct table *table);

/* These make a part of a table, with the same columns and categories and `count` of its rows. It
 * borrows `whole`, and is not for table_locate. The second has the rows `indices`, but the cells of
 * `column` are those of the rows `donors`. */
struct table *table_slice(const struct table *whole, size_t first, size_t count);
struct table *table_mix(const struct table *whole, const size_t *indices, const size_t *donors,
                        size_t count, const struct table_column *column);

/* The column of that name, or else the only one whose name differs in case alone, or NULL. */
const struct table_column *table_find(const struct table *table, const char *name);

/* The text of a category: valid UTF-8, without the space around it. That of code 0 is empty. */
const char *table_category(const struct table *table, const struct table_column *column,
                           size_t code);

/* Where a row comes from, for messages: "sales.csv, line 12" or "rows[3]". */
struct path table_locate(const struct table *table, size_t row);

/* A style without a version does not say where a file's cells are. This adds that from the JSON of
 * the source that it came from, which may be NULL. A new reference. */
json_t *table_complete_style(const json_t *style, const json_t *source);

/* Every spelling of a missing cell in a column of text, under `style`; a new array of strings. */
json_t *table_missing_markers(const json_t *style);

/* A cell of a column of numbers, booleans or dates. NaN if it is missing. */
static inline double table_number(const struct table *table, const struct table_column *column,
                                  size_t row) {
    const unsigned char *cell = table->cells + row * table->row_bytes + column->offset;
    double wide;
    float narrow;
    if (column->wide) {
        memcpy(&wide, cell, sizeof wide);
        return wide;
    }
    memcpy(&narrow, cell, sizeof narrow);
    return narrow;
}

/* A cell of a column of text; see table_category. */
static inline uint32_t table_code(const struct table *table, const struct table_column *column,
                                  size_t row) {
    uint32_t code;
    memcpy(&code, table->cells + row * table->row_bytes + column->offset, sizeof code);
    return code;
}

/* The text of such a cell. */
static inline const char *table_cell_text(const struct table *table,
                                          const struct table_column *column, size_t row) {
    return table_category(table, column, table_code(table, column, row));
}

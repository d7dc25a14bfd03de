/* What a table format implements. A reader opens one file, names its columns and gives its rows.
 * Everything after that is shared by all formats: matching the columns of several files, inferring
 * types, and the cache. A new format is one file and one row of the table in reader.c.
 *
 * A format of plain text, such as CSV, gives only the text of each cell, and the type of a column
 * is inferred from that. A typed format states the types of its columns and gives values.
 *
 * An open file belongs to one thread. A conversion opens each file several times, and has to get
 * the same rows each time. */
#pragma once

#include "data/table/cell.h"
#include "data/table/origin.h"
#include "data/table/style.h"
#include "data/table/table.h"

/* The table that is being read. It outlives the files that are opened from it. */
struct table_input {
    const struct table_settings *settings; /* the first member of the reader's own settings */
    const struct table_request *request;
    const struct table_style *style;
    struct table_origin origin; /* names the files, for the opener and in messages */
    const struct opener *opener;
    const json_t *partitions; /* see struct table_parts */
    json_t *findings;         /* an object in which a reader may keep what it has worked out */
};

/* An open file. A reader embeds it in its own state, and owns what it points to. */
struct table_file {
    json_t *names; /* of its columns: an array of distinct strings, as names_from_header makes */
    /* NULL, or the type that the file states for each column: CELL_NUMBER, CELL_BOOLEAN, CELL_DATE,
     * CELL_TEXT, CELL_INFERRED for none, or CELL_IGNORED for a nested column. The first file's
     * types hold for the whole table, unless the request gives a column another. */
    const enum cell_type *types;
    bool lacks_header; /* the line that named the columns looks like a row */

    /* The caller lends this before it reads the first row. For a column that is not wanted, the
     * reader may save itself the work and give missing cells. */
    const bool *is_wanted;
};

/* One row, which is valid until the next is read. Each array has an item for each column. */
struct table_row {
    size_t line;              /* its number in messages */
    const struct cell *cells; /* trimmed; NULL after the last row */
    /* NULL if every cell is text that is still to be parsed. A typed reader fills it by
     * cell_from_number and its kin, and by cell_from_string. The text of a number, a boolean
     * or a time may then be empty, since it is spelled from the value if it is ever needed. */
    const struct parsed_cell *parsed;
};

/* What a file's format suggests about a number such as 1.234 that nothing else decides. */
enum decimal_hint {
    DECIMAL_HINT_NONE,
    DECIMAL_HINT_POINT,    /* commas separate its cells, so the point marks a fraction */
    DECIMAL_HINT_DOUBTFUL, /* semicolons do, as in countries where a point marks thousands */
};

/* What is known of a file once its rows have been read. It is zeroed beforehand. */
struct file_summary {
    json_t *notes;        /* NULL, or an array of note_new's warnings that the file owns */
    uint64_t fingerprint; /* of the contents, however the file is named or compressed */
    enum decimal_hint decimal_hint;
    bool is_like_training; /* it separates its cells as the model's training data did */
};

struct table_reader {
    const char *name;            /* the value of a source's `format` */
    const char *const *suffixes; /* of the names of its files; ends with NULL */
    const char *magic;           /* what they start with, or NULL */
    const char *row_noun;        /* what messages call a place in a file: "line" or "row" */

    /* Every key of its sources, including those of settings.h that apply to it. They fill a struct
     * of `settings_size` bytes that starts with a struct table_settings. */
    const struct key *keys;
    size_t settings_size;
    /* These do what table_settings_check and table_settings_refine_schema do, and the same for the
     * reader's own keys. A reader without such keys names those two functions. */
    bool (*check_settings)(const struct table_settings *settings, const char *path,
                           struct error *error);
    void (*refine_schema)(json_t *schema);
    /* For the cache's key: a new array of every setting that decides the cells, including the
     * style's `rules`. The caller adds the reader's name and the bytes of the files. */
    json_t *(*describe_settings)(const struct table_input *input);

    /* Opens the origin's file number `index`, and reads as far as the names of its columns. It
     * refuses a file with more than TABLE_COLUMNS_MAX of them. */
    struct table_file *(*open)(const struct table_input *input, size_t index, struct error *error);
    bool (*read_row)(struct table_file *file, struct table_row *row, struct error *error);
    /* Follows the last row that the caller wants, which need not be the file's last. */
    bool (*finish)(struct table_file *file, struct file_summary *summary, struct error *error);
    void (*close)(struct table_file *file);

    /* The rest may be NULL. */

    /* A new object of members for the table's style, from its first file just after `open`. When
     * later data is read for the same model, `open` finds them in the style's `given`. */
    json_t *(*describe_style)(const struct table_file *file);
    /* The same from the JSON of a source, for a style that is too old to have them. */
    json_t *(*style_from_source)(const json_t *source);
    /* May replace the hint of the error that the file lacks a requested column. */
    void (*explain_absent_column)(const struct table_file *file, struct error *error);
};

extern const struct table_reader csv_reader, jsonl_reader, parquet_reader, xlsx_reader;

/* For readers */

/* Opens file number `index`. The caller closes `*fd`. */
bool table_input_open(const struct table_input *input, size_t index, int *fd, uint64_t *size_bytes,
                      struct error *error);
/* A fingerprint of that file's bytes as they are stored. */
bool table_input_fingerprint(const struct table_input *input, size_t index, uint64_t *fingerprint,
                             struct error *error);
/* The `describe_settings` of a reader without keys of its own. */
json_t *table_input_describe(const struct table_input *input);

/* For their callers */

/* The cell that a file's folders give to a column. Its text is NULL if they give none. */
struct cell table_input_partition(const struct table_input *input, size_t index, const char *name);
/* The fingerprint of a table so far, from that of the files before number `index`. */
uint64_t table_input_chain(const struct table_input *input, size_t index,
                           const struct file_summary *summary, uint64_t before);

/* The rows of the table of readers. NULL past the end. */
const struct table_reader *table_reader_at(size_t index);

/* The reader whose suffix the name has, or NULL. */
const struct table_reader *table_reader_for_file(const char *name);

/* The reader whose magic the bytes start with, or NULL. */
const struct table_reader *table_reader_for_bytes(const void *bytes, size_t size);

/* The reader that `format` names; or else the one for the file; or else the first of the table.
 * Either may be NULL. */
const struct table_reader *table_reader_choose(const char *format, const char *file);

/* The same for the `format` and the first file of a source, whose JSON need not have been checked
 * and may be NULL. */
const struct table_reader *table_reader_for_source(const json_t *source);

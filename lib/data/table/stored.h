/* A converted table as the cache holds it, and whether it can serve a request. The entry's body has
 * the rows, the runs of lines, the texts of the categories, their index and the spellings of
 * numbers, in that order. Its label has all the rest. Any thread. */
#pragma once

#include "data/cache.h"
#include "data/table/origin.h"
#include "data/table/style.h"
#include "data/table/table.h"

enum {
    STORED_VERSION = 5 /* raise it whenever the layout, or the meaning of any cell, changes */
};

/* From `row` until the next run, the rows come from successive lines of one file. */
struct line_run {
    uint64_t row, file, line;
};

struct stored_column {
    enum cell_type type;
    size_t offset, missing, category_count;
    size_t spelling_offset, spelling_count;
    bool wide;
    bool needs_wide;       /* its values need doubles, whether or not the request asked for them */
    unsigned inferred_for; /* bit t is set if a request for the cell type t would infer `type` */
    bool is_void; /* it has no name and no values, as after a separator at the end of each line */
    json_t *missing_markers; /* as in struct table_column: a string, or null */
    /* Arrays of warnings: for every request that reads the column, for one that infers its type,
     * and for one without a style. */
    json_t *notes, *inference_notes, *training_notes;
};

struct stored_table {
    struct cache_entry entry;
    size_t rows, row_bytes, run_count, category_index_offset;
    uint64_t fingerprint;
    bool lacks_header;
    json_t *given_style; /* of the request that it was converted for, or null */
    json_t *style, *names, *notes;
    struct stored_column *columns; /* one for each name */
};

/* What a request asks of one column. */
struct column_want {
    enum cell_type type;
    bool wide;
    bool is_named; /* the request lists the column */
};

static inline bool is_inferred(enum cell_type type) {
    return type == CELL_INFERRED || type == CELL_TIME || type == CELL_TARGET;
}

void stored_close(struct stored_table *stored);

/* The text of its label. The caller frees it. */
char *stored_label(const struct stored_table *stored);
/* Fills all but the entry. The caller closes `stored`, even after a failure. */
bool stored_read_label(struct stored_table *stored, const char *label);

/* Sets what the request asks of each of `names`. Fails if it lists a column that is not there. */
bool stored_match_request(const json_t *names, const struct table_request *request,
                          const struct table_origin *origin, struct column_want *wants,
                          struct error *error);

/* Whether converting for this request would give the same cells. */
bool stored_covers(const struct stored_table *stored, const struct table_request *request,
                   const struct table_origin *origin);

/* The table that the request sees. Takes `stored`, which must cover it. */
struct table *table_from_stored(struct stored_table *stored, const struct table_request *request,
                                const struct table_origin *origin);

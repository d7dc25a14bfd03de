/* A converted table as the cache holds it. The body has the rows, the runs of lines, the words and
 * their index; the label has all the rest. Any thread. */
#pragma once

#include "data/cache.h"
#include "data/csv/origin.h"
#include "data/csv/table.h"

enum {
    STORED_VERSION = 2 /* raise it whenever the layout, or the meaning of any cell, changes */
};

struct stored_column {
    enum cell_type type;
    size_t offset, missing, words;
    bool wide;
    bool is_inferred; /* or would have been */
    bool is_void;     /* it has no name and no cells: a delimiter at the end of each line */
    /* How cells were read that the files leave open, if there are any. */
    enum way assumed_way;
    bool needs_way;
    json_t *spellings, *notes, *inference_notes;
};

struct stored {
    struct cache_entry entry;
    size_t rows, row_bytes, run_count, word_index_offset;
    uint64_t fingerprint;
    enum way ways[CONVENTION_COUNT]; /* as the settings or the files give them */
    json_t *names, *notes;
    struct stored_column *columns; /* one for each name */
};

void stored_close(struct stored *stored);

/* The caller frees it. */
char *stored_label(const struct stored *stored);
/* Fills all but the entry. The caller closes `stored`, even after a failure. */
bool stored_read_label(struct stored *stored, const char *label);

/* Sets the type that the request asks of each of `names`. */
bool stored_match_request(const json_t *names, const struct table_request *request,
                          const struct origin *origin, enum cell_type *types, struct error *error);

/* Whether converting for this request would give the same cells. */
bool stored_covers(const struct stored *stored, const struct table_request *request,
                   const struct origin *origin);

/* The way for cells that the files leave open: the style's, or the first unless one is needed. */
enum way stored_assume(const json_t *style, enum convention convention, bool needs_way);

static inline enum convention convention_of(enum cell_type type) {
    return type == CELL_DATE ? CONVENTION_DATE_ORDER : CONVENTION_DECIMAL;
}

/* The table that the request sees. Takes `stored`, which must cover it. */
struct table *table_from_stored(struct stored *stored, const struct table_request *request,
                                const struct origin *origin, const json_t *missing);

/* The extra words for a missing cell in a style and a list, sorted. A new array. */
json_t *stored_missing_words(const json_t *style, const json_t *list);

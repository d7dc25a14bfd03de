/* Who met which item in which order, gathered from a table. Immutable once it is made. */
#pragma once

#include "base/memory.h"
#include "data/csv/table.h"

struct history_columns {
    const struct table_column *user, *item;
    const struct table_column *time; /* NULL for the order of the rows */
};

struct histories {
    size_t users;
    size_t *starts;   /* [users + 1], into the next two */
    uint32_t *items;  /* each user's, from the earliest on; rows of one time keep their order */
    uint32_t *sorted; /* the same by id, without repeats, */
    size_t *distinct; /* of which each user has this many */
    size_t left_out;  /* rows with a missing cell or an unknown item */
    struct arena memory;
};

/* An item's id is its index in `vocabulary`, an array of strings. */
bool histories_init(struct histories *histories, const struct table *table,
                    const struct history_columns *columns, const json_t *vocabulary,
                    struct error *error);
void histories_done(struct histories *histories);

static inline size_t history_length(const struct histories *histories, size_t user) {
    return histories->starts[user + 1] - histories->starts[user];
}

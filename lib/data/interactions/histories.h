/* Who met which item in which order, gathered from a table. Immutable once it is made. */
#pragma once

#include "base/memory.h"
#include "data/table/table.h"

#define UNKNOWN_ITEM UINT32_MAX

struct history_columns {
    const struct table_column *user, *item;
    const struct table_column *time; /* NULL for the order of the rows */
    const uint32_t
        *first_users; /* for each category, the first of that user; NULL if it is itself */
};

struct histories {
    size_t users;
    uint64_t *names;  /* a hash of each one's name */
    size_t *starts;   /* [users + 1], into the next two */
    uint32_t *items;  /* each user's, from the earliest on; rows of one time keep their order */
    uint32_t *sorted; /* the same by id, without repeats, */
    size_t *distinct; /* of which each user has this many */

    /* What is left out. */
    size_t incomplete_rows;    /* with a missing cell */
    size_t unknown_rows;       /* with an unknown item, */
    size_t users_with_unknown; /* and how many users have such a row */

    struct arena memory;
};

/* `ids` has the id of each category of the item column, or UNKNOWN_ITEM. `stop` may be NULL. Needs
 * histories_done even if it fails. */
bool histories_init(struct histories *histories, const struct table *table,
                    const struct history_columns *columns, const uint32_t *ids,
                    const atomic_bool *stop, struct error *error);
void histories_done(struct histories *histories);

/* sorted[count] = the ids of `items`, in ascending order. */
void items_sort(uint32_t *sorted, const uint32_t *items, size_t count);

static inline size_t history_length(const struct histories *histories, size_t user) {
    return histories->starts[user + 1] - histories->starts[user];
}

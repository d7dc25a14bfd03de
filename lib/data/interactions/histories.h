/* Each user's items in order of time, gathered from a table of interactions. It is immutable once
 * it is made. */
#pragma once

#include "base/memory.h"
#include "data/table/table.h"

#define UNKNOWN_ITEM UINT32_MAX

struct history_columns {
    const struct table_column *user, *item;
    const struct table_column *time; /* NULL for the order of the rows */
    /* For each code of the user column, the first code of the same user. It may be NULL, and then
     * each code is a user of its own. */
    const uint32_t *first_users;
};

struct histories {
    size_t users;
    uint64_t *names;  /* a hash of each one's name */
    size_t *starts;   /* [users + 1], into the next two */
    uint32_t *items;  /* each user's, from the earliest on; rows of one time keep their order */
    uint32_t *sorted; /* the same in order of id, without repeats */
    size_t *distinct; /* how many items each user has in `sorted` */

    /* What is left out. */
    size_t incomplete_rows;    /* with a missing cell */
    size_t unknown_rows;       /* with an unknown item */
    size_t users_with_unknown; /* how many users have such a row */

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

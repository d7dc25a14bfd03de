/* Which columns of a table are its users, items and times, going by their names. Any thread. */
#pragma once

#include "data/table/table.h"

enum role {
    ROLE_USER,
    ROLE_ITEM,
    ROLE_TIME,
    ROLES
};

/* How well a column's name supports its choice for a role. */
enum certainty {
    CERTAIN,
    GUESSED,
    /* For a time column: it is certain if its values are timestamps, and otherwise a guess. */
    LIKELY,
    /* For a time column that might be a duration: it is accepted only if its values are
     * timestamps. */
    UNPROVEN,
};

/* The names are borrowed from the caller or the header, and are NULL where there is no column. */
struct column_choice {
    const char *names[ROLES];
    enum certainty certainties[ROLES];
};

/* Fills the roles that `choice` leaves open. Of the columns that could be the time, the
 * `times_rejected` best are passed over. */
void columns_choose(struct column_choice *choice, const struct table *header,
                    size_t times_rejected);

/* Chooses as version 1 did, since the jobs of such models must keep their columns. */
void columns_choose_v1(struct column_choice *choice, const struct table *header);

/* Which columns of a table are its users, items and times, going by their names. Any thread. */
#pragma once

#include "data/table/table.h"

enum role {
    ROLE_USER,
    ROLE_ITEM,
    ROLE_TIME,
    ROLES
};

/* How well a name bears a choice out. */
enum certainty {
    CERTAIN,
    GUESSED,
    /* Of a time: it is certain if its values are moments, and otherwise a guess. */
    LIKELY,
    /* Of a time that may as well be a duration: it stands only if its values are moments. */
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

/* The same as models of version 1 chose, which their jobs must go on with. */
void columns_choose_v1(struct column_choice *choice, const struct table *header);

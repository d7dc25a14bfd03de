/* Opening the table of an `interactions` source: its columns are chosen, read and checked, and
 * every guess becomes a warning of the dataset. */
#pragma once

#include "data/format.h"
#include "data/interactions/histories.h"
#include "data/interactions/history_columns.h"

struct interaction_source {
    const char *const *given; /* [ROLES]: the names in the spec, each of which may be NULL */
    const json_t *fitted;     /* of the model that this source must suit, or NULL */
    bool is_version_1;        /* of `fitted`, which decides the rules */
};

struct interaction_table {
    struct table *table;
    struct history_columns columns;
    json_t *names;                         /* {role: the name of its column, or null} */
    struct arena first_users, first_items; /* from id_spellings_merge; empty in version 1 */
};

/* Starts from a zeroed `opened`, which needs interaction_table_close even if this fails. */
bool interaction_table_open(struct interaction_table *opened,
                            const struct interaction_source *source, struct dataset *dataset,
                            struct error *error);
void interaction_table_close(struct interaction_table *opened);

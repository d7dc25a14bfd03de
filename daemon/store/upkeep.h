/* Upkeep keeps the store from growing without limit. It bounds each job's routine events, and
 * removes the rows that deleted jobs leave behind. For the store's thread, inside a transaction. */
#pragma once

#include "daemon/store/database.h"

/* Counts an event that has just been stored. Past the bound, the job's oldest routine ones go. */
void upkeep_count_event(struct database *database, int64_t job, const char *type);

/* Whether a deleted job still has rows. */
bool upkeep_is_due(struct database *database);

/* Removes some of them, few enough to hold up no write for long, and returns their pages to the
 * file system. */
void upkeep_remove_deleted(struct database *database);

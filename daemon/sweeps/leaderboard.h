/* A sweep's trials, best first, with their curves and the importance of each parameter. It blocks,
 * and leaves errors of the store in the connection. */
#pragma once

#include "daemon/store/read.h"

/* The answer to GET /v1/jobs/{id}/trials, with `limit` trials from place `first` on. It is NULL
 * if `record` is not that of a sweep. */
json_t *leaderboard_read(struct database *database, const struct job_record *record, size_t first,
                         size_t limit, struct error *error);

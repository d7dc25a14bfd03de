/* Queries for monitoring. */
#include "daemon/store/read_overview.h"

void read_job_counts(struct database *database, int64_t counts[JOB_STATE_COUNT]) {
    sqlite3_stmt *rows =
        database_query(database, "SELECT state, count(*) FROM jobs GROUP BY state", NULL);
    for (enum job_state state; database_next(database, rows);)
        if (job_state_find(database_text(rows, 0), &state))
            counts[state] = sqlite3_column_int64(rows, 1);
}

void read_current_jobs(struct database *database, double since, size_t limit, job_visitor *visit,
                       void *context) {
    sqlite3_stmt *rows = database_query(
        database,
        "SELECT id FROM jobs WHERE state IN ('queued', 'running', 'paused') OR finished_at > ?"
        " ORDER BY state != 'running', state = 'queued', finished_at DESC NULLS FIRST, number"
        " LIMIT ?",
        SQL_VALUES(sql_real(since), sql_int(limit)));
    for (struct job_record record; database_next(database, rows);)
        if (read_job(database, database_text(rows, 0), &record))
            visit(context, &record);
}

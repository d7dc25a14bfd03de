/* Dropping old events, and removing the rows of deleted jobs. */
#include "daemon/store/upkeep.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"

/* The events that come with every loop, epoch or evaluation. The metrics rows say the same. */
#define ROUTINE_TYPES "'loop_begin', 'loop_end', 'epoch_begin', 'epoch_end', 'eval'"

enum {
    DROP_EVENTS = 64,    /* at a time */
    REMOVED_ROWS = 2000, /* likewise */
};

static bool is_routine(const char *type) {
    char quoted[64];
    text_format(quoted, sizeof quoted, "'%s'", type);
    return strstr(ROUTINE_TYPES, quoted) != NULL;
}

/* The search starts where the last one ended, past the other events, which stay. */
static void drop_oldest_events(struct database *database, int64_t job) {
    sqlite3_stmt *rows =
        database_query(database,
                       "DELETE FROM events WHERE seq IN (SELECT seq FROM events WHERE job = ?1"
                       " AND seq > (SELECT dropped_seq FROM event_counts WHERE job = ?1)"
                       " AND type IN (" ROUTINE_TYPES ") ORDER BY seq LIMIT ?2) RETURNING seq",
                       SQL_VALUES(sql_int(job), sql_int(DROP_EVENTS)));
    int64_t dropped = 0, last = 0;
    for (; database_next(database, rows); dropped++)
        if (sqlite3_column_int64(rows, 0) > last)
            last = sqlite3_column_int64(rows, 0);
    database_run(database,
                 "UPDATE event_counts SET routine = routine + 1 - ?, dropped_seq = ? WHERE job = ?",
                 SQL_VALUES(sql_int(dropped), sql_int(last), sql_int(job)));
}

void upkeep_count_event(struct database *database, int64_t job, const char *type) {
    if (is_routine(type) &&
        !database_run(database,
                      "INSERT INTO event_counts VALUES (?1, 1, 0)"
                      " ON CONFLICT DO UPDATE SET routine = routine + 1 WHERE routine < ?2",
                      SQL_VALUES(sql_int(job), sql_int(database_retention(database)->events))))
        drop_oldest_events(database, job);
}

bool upkeep_is_due(struct database *database) {
    return database_next(database, database_query(database, "SELECT 1 FROM deleted_jobs", NULL));
}

#define OF_DELETED_JOB " WHERE job = (SELECT min(job) FROM deleted_jobs)"

void upkeep_remove_deleted(struct database *database) {
    /* Each runs only once those before it have left nothing. */
    static const char *const removals[] = {
        "DELETE FROM metrics WHERE seq IN (SELECT seq FROM metrics" OF_DELETED_JOB " LIMIT ?)",
        "DELETE FROM events WHERE seq IN (SELECT seq FROM events" OF_DELETED_JOB " LIMIT ?)",
        "DELETE FROM spans WHERE (job, split, last_seq, name) IN"
        " (SELECT job, split, last_seq, name FROM spans" OF_DELETED_JOB " LIMIT ?)",
        "DELETE FROM deleted_jobs" OF_DELETED_JOB,
    };
    int64_t left = REMOVED_ROWS;
    for (size_t i = 0; i < COUNT_OF(removals) && left > 0; i++)
        left -= database_run(database, removals[i], SQL_VALUES(sql_int(left)));
    database_run(database, "PRAGMA incremental_vacuum(1024)", NULL);
}

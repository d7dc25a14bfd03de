/* SQLite connections. */
#include "daemon/store/database.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "daemon/store/schema.h"

enum {
    BUSY_TIMEOUT_MS = 10000,
    READERS_WAIT_SECONDS = 2,
    /* In pages of 4 KiB. */
    LOG_USUAL_PAGES = 1024,
    LOG_FORCED_PAGES = 8192,
};

struct database {
    sqlite3 *handle;
    char *path;
    struct retention retention;
    int log_pages_to_force;
    struct error error; /* the first since database_finish */
};

static bool failed(const struct database *database) {
    return database->error.code != ERROR_NONE;
}

/* SQLite says SQLITE_FULL only for ENOSPC from a write. A quota, or a lack of room that shows in a
 * sync or in growing the log's index, is SQLITE_IOERR. 3.40 leaves sqlite3_system_errno unset when
 * a commit fails, so this goes by errno, which the callers clear before they run a statement. */
static bool is_out_of_room(int status) {
    return status == SQLITE_FULL ||
           (status == SQLITE_IOERR && (errno == EDQUOT || errno == ENOSPC));
}

static void check(struct database *database, int status) {
    if (status == SQLITE_OK || status == SQLITE_ROW || status == SQLITE_DONE || failed(database))
        return;
    if (is_out_of_room(status))
        error_set(&database->error, ERROR_DISK_FULL, "%s: %s", database->path,
                  sqlite3_errstr(SQLITE_FULL));
    else
        error_set(&database->error, status == SQLITE_NOMEM ? ERROR_NO_MEMORY : ERROR_IO, "%s: %s",
                  database->path, sqlite3_errmsg(database->handle));
}

void database_set_corrupt(struct database *database, const char *what) {
    if (!failed(database))
        error_set(&database->error, ERROR_IO, "%s: %s is damaged", database->path, what);
}

/* SQLite lists a connection's statements, and there are few, so that list is the cache. */
static sqlite3_stmt *compile(struct database *database, const char *sql) {
    sqlite3_stmt *statement = NULL;
    while ((statement = sqlite3_next_stmt(database->handle, statement))) {
        if (strcmp(sqlite3_sql(statement), sql) == 0) {
            sqlite3_reset(statement);
            return statement;
        }
    }
    check(database, sqlite3_prepare_v3(database->handle, sql, -1, SQLITE_PREPARE_PERSISTENT,
                                       &statement, NULL));
    return statement;
}

static int bind_value(sqlite3_stmt *statement, int index, const struct sql_value *value) {
    switch (value->type) {
    case SQL_INT:
        return sqlite3_bind_int64(statement, index, value->integer);
    case SQL_REAL:
        return sqlite3_bind_double(statement, index, value->real);
    case SQL_TEXT:
        return sqlite3_bind_text(statement, index, value->text, -1, SQLITE_STATIC);
    default:
        return value->json
                   ? sqlite3_bind_text(statement, index, json_print(value->json, false), -1, free)
                   : sqlite3_bind_null(statement, index);
    }
}

sqlite3_stmt *database_query(struct database *database, const char *sql,
                             const struct sql_value *values) {
    sqlite3_stmt *statement = failed(database) ? NULL : compile(database, sql);
    int parameters = sqlite3_bind_parameter_count(statement);
    for (int i = 0; values && values[i].type != SQL_END && i < parameters; i++)
        check(database, bind_value(statement, i + 1, &values[i]));
    return statement;
}

bool database_next(struct database *database, sqlite3_stmt *rows) {
    if (failed(database))
        return false;
    errno = 0;
    int status = sqlite3_step(rows);
    check(database, status);
    return status == SQLITE_ROW;
}

int64_t database_run(struct database *database, const char *sql, const struct sql_value *values) {
    sqlite3_stmt *rows = database_query(database, sql, values);
    while (database_next(database, rows))
        continue;
    return failed(database) ? 0 : sqlite3_changes64(database->handle);
}

const char *database_text(sqlite3_stmt *rows, int column) {
    const char *text = (const char *)sqlite3_column_text(rows, column);
    return text ? text : "";
}

double database_real(sqlite3_stmt *rows, int column) {
    return sqlite3_column_type(rows, column) == SQLITE_NULL ? NAN
                                                            : sqlite3_column_double(rows, column);
}

json_t *database_json(struct database *database, sqlite3_stmt *rows, int column) {
    if (sqlite3_column_type(rows, column) == SQLITE_NULL)
        return NULL;
    json_t *value = json_loads(database_text(rows, column), JSON_DECODE_ANY, NULL);
    if (!value)
        database_set_corrupt(database, sqlite3_column_name(rows, column));
    return value;
}

bool database_finish(struct database *database, struct error *error) {
    for (sqlite3_stmt *each = NULL; (each = sqlite3_next_stmt(database->handle, each));)
        sqlite3_reset(each);
    if (!sqlite3_get_autocommit(database->handle))
        (void)sqlite3_exec(database->handle, "ROLLBACK", NULL, NULL, NULL);
    if (!failed(database))
        return true;
    *error = database->error;
    database->error.code = ERROR_NONE;
    return false;
}

static void run_script(struct database *database, const char *script) {
    errno = 0;
    if (!failed(database))
        check(database, sqlite3_exec(database->handle, script, NULL, NULL, NULL));
}

/* SQLite 3.40's own busy handler would wait for one reader's lock, which newer readers can take
 * over in turn for good. Trying afresh looks again at which readers are in the way. */
static void empty_log(sqlite3 *handle, const char *name) {
    double deadline = clock_monotonic() + READERS_WAIT_SECONDS;
    sqlite3_busy_timeout(handle, 0);
    while (sqlite3_wal_checkpoint_v2(handle, name, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL) ==
               SQLITE_BUSY &&
           clock_monotonic() < deadline)
        sqlite3_sleep(2);
    sqlite3_busy_timeout(handle, BUSY_TIMEOUT_MS);
}

/* The write-ahead log can start over only at a moment when no reader uses it, and under steady
 * reading there may be none. Past a size, the writer therefore waits for the readers that it has.
 * One that outlasts the wait is not waited for again until the log has grown as much once more. */
static int on_commit(void *context, sqlite3 *handle, const char *name, int log_pages) {
    struct database *database = context;
    if (log_pages < LOG_FORCED_PAGES)
        database->log_pages_to_force = LOG_FORCED_PAGES;
    if (log_pages >= database->log_pages_to_force) {
        database->log_pages_to_force = log_pages + LOG_FORCED_PAGES;
        empty_log(handle, name);
    } else if (log_pages >= LOG_USUAL_PAGES) {
        (void)sqlite3_wal_checkpoint_v2(handle, name, SQLITE_CHECKPOINT_PASSIVE, NULL, NULL);
    }
    return SQLITE_OK; /* the commit stands, whatever became of the checkpoint */
}

static bool migrate(struct database *database, struct error *error) {
    sqlite3_stmt *rows = database_query(database, "PRAGMA user_version", NULL);
    size_t version = database_next(database, rows) ? (size_t)sqlite3_column_int64(rows, 0) : 0;
    if (!database_finish(database, error))
        return false;
    if (version > schema_version()) {
        /* Closing would otherwise move the newer release's log into the file. */
        sqlite3_db_config(database->handle, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
        return fail(error, ERROR_UNSUPPORTED,
                    "%s is from a newer traind: its version is %zu, and this one reads up to %zu",
                    database->path, version, schema_version());
    }

    if (version == 0) /* it cannot be turned on later */
        run_script(database, "PRAGMA auto_vacuum = INCREMENTAL");
    sqlite3_wal_hook(database->handle, on_commit, database);
    /* With anything less than FULL, a power cut could take back a commit. */
    run_script(database, "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                         "PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = 8388608;"
                         "PRAGMA secure_delete = FAST;");
    /* A store that was restored from a dump has no log until it is read again. */
    run_script(database, "PRAGMA user_version");
    for (; version < schema_version(); version++) {
        char *script = text_new("BEGIN; %s PRAGMA user_version = %zu; COMMIT;",
                                schema_migration(version), version + 1);
        run_script(database, script);
        free(script);
    }
    return database_finish(database, error);
}

static struct database *database_open(const char *path, int flags, struct error *error) {
    struct database *database = memory_new(1, sizeof *database);
    database->path = text_new("%s", path);
    check(database, sqlite3_open_v2(path, &database->handle, flags | SQLITE_OPEN_NOMUTEX, NULL));
    if (failed(database)) {
        *error = database->error;
        database_close(database);
        return NULL;
    }
    sqlite3_busy_timeout(database->handle, BUSY_TIMEOUT_MS);
    return database;
}

struct database *database_open_writer(const char *path, struct retention retention,
                                      struct error *error) {
    /* SQLite would make the file readable by everyone. Its logs take the file's mode. */
    if (!file_exists(path) && !file_publish(path, 0600, NULL, 0, error))
        return NULL;
    struct database *database = database_open(path, SQLITE_OPEN_READWRITE, error);
    if (!database)
        return NULL;
    database->retention = retention;
    if (migrate(database, error))
        return database;
    database_close(database);
    return NULL;
}

struct database *database_open_reader(const char *path, struct error *error) {
    struct database *database = database_open(path, SQLITE_OPEN_READONLY, error);
    if (!database)
        return NULL;
    /* Every commit empties a reader's cache, and the kernel has the pages anyway. */
    run_script(database, "PRAGMA cache_size = 64");
    if (database_finish(database, error))
        return database;
    database_close(database);
    return NULL;
}

const struct retention *database_retention(const struct database *database) {
    return &database->retention;
}

void database_rest(struct database *database) {
    (void)sqlite3_db_release_memory(database->handle);
}

bool database_is_damaged(struct database *database) {
    database_rest(database);
    sqlite3_stmt *rows = database_query(database, "PRAGMA quick_check(1)", NULL);
    bool faulted = database_next(database, rows) && strcmp(database_text(rows, 0), "ok") != 0;
    int status = sqlite3_errcode(database->handle);
    bool cut_short = sqlite3_extended_errcode(database->handle) == SQLITE_IOERR_SHORT_READ;
    (void)database_finish(database, &(struct error){0});
    return faulted || cut_short || status == SQLITE_CORRUPT || status == SQLITE_NOTADB;
}

void database_close(struct database *database) {
    if (!database)
        return;
    for (sqlite3_stmt *each;
         database->handle && (each = sqlite3_next_stmt(database->handle, NULL));)
        sqlite3_finalize(each);
    sqlite3_close(database->handle);
    free(database->path);
    free(database);
}

struct path database_path(const char *state_dir) {
    return path_format("%s/traind.db", state_dir);
}

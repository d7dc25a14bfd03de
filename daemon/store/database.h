/* A connection to the SQLite file, for one thread at a time. Everything here blocks.
 *
 * Errors are sticky: after the first, statements do nothing and yield no rows, so a caller runs a
 * whole sequence and then asks database_finish how it went. */
#pragma once

#include <jansson.h>
#include <sqlite3.h>
#include <stdint.h>

#include "base/file.h"

struct database;

/* How much of a job's history is kept. */
struct retention {
    size_t metric_rows; /* of each split */
    size_t events;      /* routine ones */
};

/* Where the file is in a state folder. */
struct path database_path(const char *state_dir);

/* The one connection that writes. It makes the file or brings its schema up to date, and refuses
 * one from a newer release without changing it. */
struct database *database_open_writer(const char *path, struct retention retention,
                                      struct error *error);
/* Only while the writer is open. */
struct database *database_open_reader(const char *path, struct error *error);
void database_close(struct database *database);

/* Frees the pages that it has cached. */
void database_rest(struct database *database);

/* Reads all of it afresh, outside a transaction. False too if it cannot be read. */
bool database_is_damaged(struct database *database);

/* What the writer was opened with. */
const struct retention *database_retention(const struct database *database);

/* A value for a statement's parameter. NULL pointers and NaN are stored as NULL. */
struct sql_value {
    enum {
        SQL_END,
        SQL_INT,
        SQL_REAL,
        SQL_TEXT,
        SQL_JSON,
    } type;
    union {
        int64_t integer;
        double real;
        const char *text; /* borrowed until the statement's last row */
        const json_t *json;
    };
};

#define sql_int(value) ((struct sql_value){SQL_INT, .integer = (int64_t)(value)})
#define sql_real(value) ((struct sql_value){SQL_REAL, .real = (value)})
#define sql_text(value) ((struct sql_value){SQL_TEXT, .text = (value)})
#define sql_json(value) ((struct sql_value){SQL_JSON, .json = (value)})
#define SQL_VALUES(...) ((const struct sql_value[]){__VA_ARGS__, {SQL_END}})

/* Starts a statement, whose rows database_next yields. `values` may be NULL; those that `sql` has
 * no parameter for are ignored. The compiled statement is kept, so `sql` must hold no user's
 * text. */
sqlite3_stmt *database_query(struct database *database, const char *sql,
                             const struct sql_value *values);
bool database_next(struct database *database, sqlite3_stmt *rows);

/* Runs a statement to its end. Returns how many rows it changed, if it is one that does. */
int64_t database_run(struct database *database, const char *sql, const struct sql_value *values);

/* Columns of the current row. Text is borrowed and never NULL. For SQL's NULL, a real is NaN and
 * JSON is NULL; otherwise JSON is a new reference. */
const char *database_text(sqlite3_stmt *rows, int column);
double database_real(sqlite3_stmt *rows, int column);
json_t *database_json(struct database *database, sqlite3_stmt *rows, int column);

/* Records that a stored value makes no sense. */
void database_set_corrupt(struct database *database, const char *what);

/* Ends every statement, rolls back a transaction that was not committed, and reports and forgets
 * the first error. */
bool database_finish(struct database *database, struct error *error);

/* Queries about jobs and events. */
#include "daemon/store/read.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"

#define SELECT_JOBS                                                                                \
    "SELECT number, id, model_dir, created_at, useful_threads, state, reason, attempt,"            \
    " cancel_requested, started_at, finished_at, priority, labels, step, total_steps, stage,"      \
    " results, saw_trainer, memory_bytes, idempotency_key, request_hash, pause_requested,"         \
    " run_seconds, has_saved, crashes, parent, trial, spec FROM jobs"

/* A best that was stored without its metrics gets them from the rows of its step. They are an
 * earlier job's if this one went on from that one's checkpoint. */
static void complete_best(struct database *database, int64_t job, json_t *results) {
    json_t *best = json_object_get(results, "best");
    if (!json_is_object(best) || json_object_get(best, "metrics"))
        return;
    sqlite3_stmt *rows = database_query(
        database,
        "SELECT split, measures FROM metrics WHERE step = ?2 AND (job, split) IN"
        " (SELECT job, split FROM series WHERE split != 'train' AND job ="
        " (SELECT number FROM jobs WHERE number <= ?1"
        " AND model_dir = (SELECT model_dir FROM jobs WHERE number = ?1)"
        " AND EXISTS (SELECT 1 FROM series JOIN metrics USING (job, split)"
        " WHERE job = number AND step = ?2 AND json_extract(best, '$.step') = ?2)"
        " ORDER BY number DESC LIMIT 1)) ORDER BY seq",
        SQL_VALUES(sql_int(job), sql_int(json_integer_value(json_object_get(best, "step")))));
    json_t *metrics = json_object();
    while (database_next(database, rows))
        json_object_set_new(metrics, database_text(rows, 0), database_json(database, rows, 1));
    json_object_set_new(best, "metrics", metrics);
}

/* Reads the next row of a SELECT_JOBS, if there is one. */
static bool next_job(struct database *database, sqlite3_stmt *rows, struct job_record *record) {
    if (!database_next(database, rows))
        return false;
    struct job_status *status = &record->status;
    int column = 0;
    record->number = sqlite3_column_int64(rows, column++);
    text_format(record->id, sizeof record->id, "%s", database_text(rows, column++));
    record->model_dir = text_new("%s", database_text(rows, column++));
    record->created_at = database_real(rows, column++);
    record->useful_threads = sqlite3_column_int64(rows, column++);
    bool known_state = job_state_find(database_text(rows, column++), &status->state);
    text_format(status->reason, sizeof status->reason, "%s", database_text(rows, column++));
    status->attempt = sqlite3_column_int64(rows, column++);
    status->cancel_requested = sqlite3_column_int(rows, column++);
    status->started_at = database_real(rows, column++);
    status->finished_at = database_real(rows, column++);
    record->priority = sqlite3_column_int64(rows, column++);
    record->labels = database_json(database, rows, column++);
    record->step = sqlite3_column_int64(rows, column++);
    record->total_steps = sqlite3_column_int64(rows, column++);
    record->stage = sqlite3_column_int64(rows, column++);
    record->results = database_json(database, rows, column++);
    record->saw_trainer = sqlite3_column_int(rows, column++);
    record->memory_bytes = sqlite3_column_int64(rows, column++);
    text_format(record->idempotency_key, sizeof record->idempotency_key, "%s",
                database_text(rows, column++));
    text_format(record->request_hash, sizeof record->request_hash, "%s",
                database_text(rows, column++));
    status->pause_requested = sqlite3_column_int(rows, column++);
    record->run_seconds = sqlite3_column_double(rows, column++);
    record->has_saved = sqlite3_column_int(rows, column++);
    record->crashes = sqlite3_column_int64(rows, column++);
    text_format(record->parent, sizeof record->parent, "%s", database_text(rows, column++));
    record->trial = (size_t)sqlite3_column_int64(rows, column++);
    record->spec = database_json(database, rows, column);
    if (known_state && record->labels && record->results && record->spec) {
        complete_best(database, record->number, record->results);
        return true;
    }
    database_set_corrupt(database, "a job");
    job_record_done(record);
    return false;
}

bool read_job(struct database *database, const char *id, struct job_record *record) {
    sqlite3_stmt *rows =
        database_query(database, SELECT_JOBS " WHERE id = ?", SQL_VALUES(sql_text(id)));
    const bool found = next_job(database, rows, record);
    sqlite3_reset(rows);
    return found;
}

bool read_job_or_fail(struct database *database, const char *id, struct job_record *record,
                      struct error *error) {
    if (read_job(database, id, record))
        return true;
    error_set(error, ERROR_NOT_FOUND, "there is no job %s", id);
    return fail_hint(error, "use the id from the answer to submitting it; GET /v1/jobs lists them");
}

bool read_job_by_key(struct database *database, const char *key, struct job_record *record) {
    return next_job(database,
                    database_query(database, SELECT_JOBS " WHERE idempotency_key = ?",
                                   SQL_VALUES(sql_text(key))),
                    record);
}

sqlite3_stmt *read_filtered(struct database *database, const char *select,
                            const struct sql_value *own, const struct job_filter *filter) {
    char sql[4096];
    struct sql_value values[5 + 2 * LABEL_FILTERS_MAX + 1] = {0};
    size_t count = 0;
    text_format(sql, sizeof sql, "%s", select);
    for (; own[count].type != SQL_END; count++)
        values[count] = own[count];
    if (filter->name) {
        text_append(sql, sizeof sql, " AND json_extract(spec, '$.name') = ?");
        values[count++] = sql_text(filter->name);
    }
    if (filter->parent) {
        text_append(sql, sizeof sql, " AND parent IS ?");
        values[count++] = sql_text(*filter->parent ? filter->parent : NULL);
    }
    if (filter->state) {
        text_append(sql, sizeof sql, " AND state = ?");
        values[count++] = sql_text(filter->state);
    }
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)filter->labels, key, value) {
        text_append(sql, sizeof sql,
                    " AND number IN (SELECT job FROM labels WHERE key = ? AND value = ?)");
        values[count++] = sql_text(key);
        values[count++] = sql_text(json_string_value(value));
    }
    text_append(sql, sizeof sql, " ORDER BY number DESC");
    return database_query(database, sql, values);
}

bool read_jobs(struct database *database, const struct job_filter *filter, job_visitor *visit,
               void *context) {
    sqlite3_stmt *rows =
        read_filtered(database, SELECT_JOBS " WHERE number < ?",
                      SQL_VALUES(sql_int(filter->after ? filter->after : INT64_MAX)), filter);
    for (size_t i = 0; i < filter->limit; i++) {
        struct job_record record;
        if (!next_job(database, rows, &record))
            return false;
        visit(context, &record);
    }
    return database_next(database, rows);
}

void read_unfinished_jobs(struct database *database, job_visitor *visit, void *context) {
    sqlite3_stmt *rows = database_query(
        database, SELECT_JOBS " WHERE state IN ('queued', 'running', 'paused') ORDER BY number",
        NULL);
    for (struct job_record record; next_job(database, rows, &record);) {
        int64_t step = read_latest_rows(database, record.number, record.results);
        record.step = step > record.step ? step : record.step;
        visit(context, &record);
    }
}

int64_t read_last_job_number(struct database *database) {
    sqlite3_stmt *rows =
        database_query(database, "SELECT seq FROM sqlite_sequence WHERE name = 'jobs'", NULL);
    return database_next(database, rows) ? sqlite3_column_int64(rows, 0) : 0;
}

int64_t read_latest_rows(struct database *database, int64_t job, json_t *results) {
    json_object_set_new(results, "metrics", json_object());
    sqlite3_stmt *rows = database_query(
        database,
        "SELECT step, split, measures, best FROM metrics WHERE seq IN"
        " (SELECT (SELECT max(seq) FROM metrics WHERE job = ?1 AND split = series.split)"
        " FROM series WHERE job = ?1) ORDER BY seq",
        SQL_VALUES(sql_int(job)));
    int64_t step = 0;
    while (database_next(database, rows)) {
        step = sqlite3_column_int64(rows, 0);
        json_t *values = database_json(database, rows, 2), *best = database_json(database, rows, 3);
        results_add_row(results, database_text(rows, 1), values, best);
        json_decref(values);
        json_decref(best);
    }
    complete_best(database, job, results);
    return step;
}

json_t *read_metrics_of_step(struct database *database, int64_t job, int64_t step) {
    sqlite3_stmt *rows = database_query(
        database,
        "SELECT split, measures FROM metrics WHERE step = ?2 AND (job, split) IN"
        " (SELECT job, split FROM series WHERE job = ?1 AND split != 'train') ORDER BY seq",
        SQL_VALUES(sql_int(job), sql_int(step)));
    json_t *metrics = json_object();
    while (database_next(database, rows))
        json_object_set_new(metrics, database_text(rows, 0), database_json(database, rows, 1));
    return metrics;
}

void steps_add(struct steps *steps, uint64_t step) {
    steps->items = memory_grow(steps->items, steps->count, sizeof *steps->items);
    steps->items[steps->count++] = step;
}

void read_accounted(struct database *database, int64_t job, struct steps *steps) {
    sqlite3_stmt *rows = database_query(database, "SELECT step FROM accounted WHERE job = ?",
                                        SQL_VALUES(sql_int(job)));
    while (database_next(database, rows))
        steps_add(steps, (uint64_t)sqlite3_column_int64(rows, 0));
}

uint64_t read_rewind(struct database *database, int64_t job) {
    sqlite3_stmt *rows = database_query(database, "SELECT step FROM rewinds WHERE job = ?",
                                        SQL_VALUES(sql_int(job)));
    return database_next(database, rows) ? (uint64_t)sqlite3_column_int64(rows, 0) : NO_REWIND;
}

bool read_wrote_checkpoint(struct database *database, int64_t job, int64_t step) {
    return database_next(
        database, database_query(database,
                                 "SELECT 1 FROM events WHERE job = ?1 AND type = 'checkpoint'"
                                 " AND step BETWEEN ?2 AND ?3",
                                 SQL_VALUES(sql_int(job), sql_int(step),
                                            sql_int(step == ANY_STEP ? INT64_MAX : step))));
}

uint64_t read_last_event_step(struct database *database, int64_t job, const char *type) {
    sqlite3_stmt *rows =
        database_query(database, "SELECT max(step) FROM events WHERE job = ? AND type = ?",
                       SQL_VALUES(sql_int(job), sql_text(type)));
    return database_next(database, rows) ? (uint64_t)sqlite3_column_int64(rows, 0) : 0;
}

/* Any columns after the fields become members too. */
static bool list_events(struct database *database, sqlite3_stmt *events, size_t limit,
                        json_t *rows) {
    for (size_t i = 0; i < limit; i++) {
        if (!database_next(database, events))
            return false;
        json_t *row =
            json_pack("{s:I, s:o, s:o, s:I}", "seq", sqlite3_column_int64(events, 0), "time",
                      json_measure(database_real(events, 1)), "type",
                      json_text(database_text(events, 2)), "step", sqlite3_column_int64(events, 3));
        for (int column = 5; column < sqlite3_column_count(events); column++)
            json_object_set_new(row, sqlite3_column_name(events, column),
                                json_text((const char *)sqlite3_column_text(events, column)));
        json_t *fields = database_json(database, events, 4);
        json_object_update_missing(row, fields);
        json_decref(fields);
        json_array_append_new(rows, row);
    }
    return database_next(database, events);
}

bool read_events(struct database *database, int64_t job, int64_t after, size_t limit,
                 json_t *rows) {
    sqlite3_stmt *events = database_query(
        database,
        "SELECT seq, time, type, step, fields FROM events WHERE job = ? AND seq > ? ORDER BY seq",
        SQL_VALUES(sql_int(job), sql_int(after)));
    return list_events(database, events, limit, rows);
}

bool read_state_events(struct database *database, int64_t after, size_t limit, json_t *rows) {
    sqlite3_stmt *events =
        database_query(database,
                       "SELECT seq, time, type, events.step, fields, id AS job, json_extract(spec, "
                       "'$.name') AS name"
                       " FROM events INDEXED BY state_events CROSS JOIN jobs ON number = events.job"
                       " WHERE type = 'state' AND seq > ? ORDER BY seq",
                       SQL_VALUES(sql_int(after)));
    return list_events(database, events, limit, rows);
}

/* A sweep may have thousands of trials, so their specs are left unread. */
#include "daemon/store/read_trials.h"

#include <math.h>

#include "base/json.h"
#include "base/text.h"

static void take_results(struct trial_row *trial, const json_t *results) {
    trial->value = json_measure_value(json_object_get(json_object_get(results, "best"), "value"));
    trial->parameters = json_object_get(results, "parameters");
    trial->error = trial->state == JOB_FAILED ? json_object_get(results, "error") : NULL;
}

struct trial_row trial_row_of(const struct job_record *record) {
    struct trial_row trial = {record->trial,        record->number,        record->id,
                              record->status.state, record->status.reason, record->step,
                              record->total_steps};
    take_results(&trial, record->results);
    return trial;
}

void read_trials(struct database *database, const char *sweep_id,
                 void (*visit)(void *context, const struct trial_row *trial), void *context) {
    sqlite3_stmt *rows = database_query(
        database,
        "SELECT trial, number, id, state, reason, step, total_steps, json_remove(results,"
        " '$.metrics', '$.post_eval', '$.warnings', '$.best.metrics', '$.best.folds',"
        " '$.best.members') FROM jobs WHERE parent = ? ORDER BY trial",
        SQL_VALUES(sql_text(sweep_id)));
    while (database_next(database, rows)) {
        struct trial_row trial = {.trial = (size_t)sqlite3_column_int64(rows, 0),
                                  .job = sqlite3_column_int64(rows, 1),
                                  .id = database_text(rows, 2),
                                  .reason = database_text(rows, 4),
                                  .step = sqlite3_column_int64(rows, 5),
                                  .total_steps = sqlite3_column_int64(rows, 6)};
        json_t *results = database_json(database, rows, 7);
        if (!results || !job_state_find(database_text(rows, 3), &trial.state)) {
            database_set_corrupt(database, "a trial");
        } else {
            if (!job_state_done(trial.state))
                trial.step = read_latest_rows(database, trial.job, results);
            take_results(&trial, results);
            visit(context, &trial);
        }
        json_decref(results);
    }
}

void read_rungs(struct database *database, const char *sweep_id,
                void (*visit)(void *context, size_t trial, const json_t *fields), void *context) {
    sqlite3_stmt *rows =
        database_query(database,
                       "SELECT trial, fields FROM jobs CROSS JOIN events INDEXED BY rung_events"
                       " ON job = number WHERE parent = ? AND type = 'rung'"
                       " ORDER BY trial, events.step",
                       SQL_VALUES(sql_text(sweep_id)));
    while (database_next(database, rows)) {
        json_t *fields = database_json(database, rows, 1);
        visit(context, (size_t)sqlite3_column_int64(rows, 0), fields);
        json_decref(fields);
    }
}

static bool fail_without_best(const struct job_record *sweep, const char *best,
                              struct error *error) {
    if (best)
        return fail(error, ERROR_NOT_FOUND, "job %s, the best trial of sweep %s, has been deleted",
                    best, sweep->id);
    error_set(error, ERROR_NOT_FOUND, "no trial of sweep %s has succeeded%s", sweep->id,
              job_state_done(sweep->status.state) ? "" : " yet");
    return fail_hint(error, "`trainctl trials` and GET /v1/jobs/%s/trials list them", sweep->id);
}

bool read_served_job(struct database *database, struct job_record *record, struct error *error) {
    if (!job_record_is_sweep(record))
        return true;
    struct job_record sweep = *record;
    *record = (struct job_record){0};
    const char *best =
        json_string_value(json_object_get(json_object_get(sweep.results, "best"), "job"));
    const bool found =
        (best && read_job(database, best, record)) || fail_without_best(&sweep, best, error);
    job_record_done(&sweep);
    return found;
}

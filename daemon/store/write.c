/* What each kind of write does to the tables. */
#include "daemon/store/write.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "daemon/store/read_trials.h"
#include "daemon/store/upkeep.h"
#include "daemon/store/write_metrics.h"

const char *event_split(const struct event *event) {
    if (event->type == EVENT_LOOP_END)
        return "train";
    return event->type == EVENT_EVAL ? json_string_value(json_object_get(event->fields, "split"))
                                     : NULL;
}

static void add_event(struct database *database, int64_t job, int64_t step, double time,
                      const char *type, const json_t *fields) {
    database_run(database, "INSERT INTO events (job, step, time, type, fields) VALUES (?,?,?,?,?)",
                 SQL_VALUES(sql_int(job), sql_int(step), sql_real(time), sql_text(type),
                            sql_json(json_object_size(fields) ? fields : NULL)));
    upkeep_count_event(database, job, type);
}

/* A change is detected by comparing with the stored row. So whichever write first gets it to the
 * disk also adds its event, even if the write that was made for it is lost. */
static bool add_state_event(const struct write *write, struct database *database) {
    const struct job_status *status = &write->record.status;
    const char *state = job_state_name(status->state);
    sqlite3_stmt *same = database_query(
        database,
        "SELECT 1 FROM jobs WHERE number = ? AND state = ? AND reason = ? AND attempt = ?",
        SQL_VALUES(sql_int(write->job), sql_text(state), sql_text(status->reason),
                   sql_int(status->attempt)));
    if (database_next(database, same)) {
        sqlite3_reset(same);
        return false;
    }
    json_t *fields =
        json_pack("{s:s, s:s?, s:I}", "state", state, "reason",
                  *status->reason ? status->reason : NULL, "attempt", (json_int_t)status->attempt);
    add_event(database, write->job, write->record.step, clock_unix(), "state", fields);
    json_decref(fields);
    return true;
}

static void add_notification(struct database *database, const char *id) {
    struct job_record record;
    if (!read_job(database, id, &record))
        return;
    json_t *job = job_record_describe(&record);
    char *body = json_print(job, false);
    database_run(database, "INSERT INTO notifications (job_id, body) VALUES (?,?)",
                 SQL_VALUES(sql_text(id), sql_text(body)));
    free(body);
    json_decref(job);
    job_record_done(&record);
}

/* The event's step counts the trials that have ended. */
static void add_trial_end(struct database *database, const struct job_record *record) {
    const struct trial_row trial = trial_row_of(record);
    json_t *fields = json_pack("{s:o, s:s, s:s, s:s?, s:o, s:O?}", "trial", json_size(trial.trial),
                               "job", trial.id, "state", job_state_name(trial.state), "reason",
                               *trial.reason ? trial.reason : NULL, "value",
                               json_measure(trial.value), "parameters", trial.parameters);
    database_run(database,
                 "INSERT INTO events (job, step, time, type, fields) SELECT number, 1 + coalesce("
                 " (SELECT step FROM events WHERE job = number AND type = 'trial_end'"
                 " ORDER BY seq DESC LIMIT 1), 0), ?, 'trial_end', ? FROM jobs WHERE id = ?",
                 SQL_VALUES(sql_real(clock_unix()), sql_json(fields), sql_text(record->parent)));
    json_decref(fields);
}

static void apply_delivery(struct write *write, struct database *database) {
    database_run(database,
                 write->delivery.is_over
                     ? "DELETE FROM notifications WHERE seq = ?"
                     : "UPDATE notifications SET tries = tries + 1, tried_at = ?2 WHERE seq = ?1",
                 SQL_VALUES(sql_int(write->delivery.seq), sql_real(write->delivery.tried_at)));
}

static void apply_job(struct write *write, struct database *database) {
    const struct job_record *record = &write->record;
    const struct job_status *status = &record->status;
    const bool has_new_state = add_state_event(write, database);
    database_run(
        database,
        "UPDATE jobs SET state = ?, reason = ?, attempt = ?, cancel_requested = ?,"
        " started_at = ?, finished_at = ?, priority = ?, labels = ?, step = ?,"
        " total_steps = ?, stage = ?, results = ?, saw_trainer = ?,"
        " pause_requested = ?, run_seconds = ?, has_saved = ?, crashes = ?,"
        " memory_bytes = ? WHERE number = ?",
        SQL_VALUES(sql_text(job_state_name(status->state)), sql_text(status->reason),
                   sql_int(status->attempt), sql_int(status->cancel_requested),
                   sql_real(status->started_at), sql_real(status->finished_at),
                   sql_int(record->priority), sql_json(record->labels), sql_int(record->step),
                   sql_int(record->total_steps), sql_int(record->stage), sql_json(record->results),
                   sql_int(record->saw_trainer), sql_int(status->pause_requested),
                   sql_real(record->run_seconds), sql_int(record->has_saved),
                   sql_int(record->crashes), sql_int(record->memory_bytes), sql_int(write->job)));
    if (!has_new_state || !job_state_done(status->state))
        return;
    if (*record->parent)
        add_trial_end(database, record);
    else if (write->notifies)
        add_notification(database, record->id);
}

static void index_labels(struct write *write, struct database *database) {
    const struct sql_value *values =
        SQL_VALUES(sql_int(write->job), sql_json(write->record.labels));
    database_run(database, "DELETE FROM labels WHERE job = ?", values);
    database_run(database, "INSERT INTO labels SELECT ?, key, value FROM json_each(?)", values);
}

static void apply_job_labels(struct write *write, struct database *database) {
    apply_job(write, database);
    index_labels(write, database);
}

static void apply_deletion(struct write *write, struct database *database) {
    const struct sql_value *job = SQL_VALUES(sql_int(write->job));
    database_run(database, "DELETE FROM jobs WHERE parent = (SELECT id FROM jobs WHERE number = ?)",
                 job);
    database_run(database, "DELETE FROM jobs WHERE number = ?", job);
}

static void apply_new_job(struct write *write, struct database *database) {
    const struct job_record *record = &write->record;
    const struct sql_value parent = sql_text(*record->parent ? record->parent : NULL);
    const struct sql_value trial = *record->parent ? sql_int(record->trial) : sql_text(NULL);
    /* A commit that was reported as failed may have taken effect. That trial has never run. */
    database_run(database, "DELETE FROM jobs WHERE parent = ? AND trial = ?",
                 SQL_VALUES(parent, trial));
    database_run(database,
                 "INSERT INTO jobs (number, id, model_dir, created_at, useful_threads, spec,"
                 " memory_bytes, idempotency_key, request_hash, parent, trial)"
                 " VALUES (?,?,?,?,?,?,?,?,?,?,?)",
                 SQL_VALUES(sql_int(write->job), sql_text(record->id), sql_text(record->model_dir),
                            sql_real(record->created_at), sql_int(record->useful_threads),
                            sql_json(record->spec), sql_int(record->memory_bytes),
                            sql_text(*record->idempotency_key ? record->idempotency_key : NULL),
                            sql_text(record->request_hash), parent, trial));
    index_labels(write, database);
    apply_job(write, database);
}

/* Notes, for each continuous evaluator of the trainer's directory, that its later scores are void.
 * It may be in the middle of a checkpoint, so its own withdrawal has to come later. */
static void record_rewinds(const struct write *write, struct database *database) {
    database_run(database,
                 "INSERT INTO rewinds SELECT number, ?2 FROM jobs"
                 " WHERE state IN ('queued', 'running', 'paused')"
                 " AND model_dir = (SELECT model_dir FROM jobs WHERE number = ?1)"
                 " AND json_extract(spec, '$.mode') = 'continuous_eval'"
                 " ON CONFLICT DO UPDATE SET step = min(step, excluded.step)",
                 SQL_VALUES(sql_int(write->job), sql_int(write->event.step)));
}

static void apply_event(struct write *write, struct database *database) {
    const struct event *event = &write->event;
    add_event(database, write->job, (int64_t)event->step, event->time, event_type_name(event->type),
              event->fields);
    const char *split = event_split(event);
    if (split)
        write_metrics_row(database, write->job, split, event);
    if (event->type == EVENT_TRAIN_BEGIN)
        record_rewinds(write, database);
}

/* A run that goes on from a save made just before an evaluation or a rung reports that again, with
 * the same result. */
static bool is_repeated(const struct write *write, struct database *database) {
    static const char *const finds[] = {
        [EVENT_EVAL] = "SELECT 1 FROM metrics WHERE step = ? AND job = ? AND split = ?",
        [EVENT_RUNG] = "SELECT 1 FROM events WHERE step = ? AND job = ? AND type = 'rung'",
    };
    const struct event *event = &write->event;
    return event->type < COUNT_OF(finds) && finds[event->type] &&
           database_next(database,
                         database_query(database, finds[event->type],
                                        SQL_VALUES(sql_int(event->step), sql_int(write->job),
                                                   sql_text(event_split(event)))));
}

static void apply_new_event(struct write *write, struct database *database) {
    if (!is_repeated(write, database))
        apply_event(write, database);
}

/* A checkpoint that was written again is scored again, and its new row replaces the old one. */
static void apply_account(struct write *write, struct database *database) {
    const char *split = event_split(&write->event);
    if (split)
        write_metrics_removal(database, write->job, split, (int64_t)write->event.step);
    apply_event(write, database);
    database_run(database, "INSERT OR IGNORE INTO accounted VALUES (?,?)",
                 SQL_VALUES(sql_int(write->job), sql_int(write->event.step)));
}

static void apply_withdrawal(struct write *write, struct database *database) {
    struct withdrawal *withdrawal = &write->withdrawal;
    const struct sql_value *past = SQL_VALUES(sql_int(write->job), sql_int(withdrawal->after_step));
    database_run(database, "DELETE FROM rewinds WHERE job = ? AND step >= ?", past);
    int64_t rows = write_metrics_withdrawal(database, write->job, withdrawal->after_step);
    if (rows + database_run(database, "DELETE FROM accounted WHERE job = ? AND step > ?", past) ==
        0)
        return;

    json_t *fields = json_pack("{s:I}", "rows", (json_int_t)rows);
    add_event(database, write->job, withdrawal->after_step < 0 ? 0 : withdrawal->after_step,
              clock_unix(), "rollback", fields);
    json_decref(fields);
    json_decref(withdrawal->remaining); /* of a transaction that found the disk full */
    withdrawal->remaining = json_pack("{s:n}", "best");
    read_latest_rows(database, write->job, withdrawal->remaining);
}

static void apply_nothing(struct write *write, struct database *database) {
    (void)write, (void)database;
}

static void release_record(struct write *write) {
    job_record_done(&write->record);
}

static void release_event(struct write *write) {
    json_decref(write->event.fields);
}

static void release_withdrawal(struct write *write) {
    json_decref(write->withdrawal.remaining);
}

static const struct {
    void (*apply)(struct write *write, struct database *database);
    void (*release)(struct write *write);
    bool urgent;
} types[] = {
    [WRITE_NEW_JOB] = {apply_new_job, release_record, true},
    [WRITE_JOB] = {apply_job, release_record, true},
    [WRITE_JOB_LABELS] = {apply_job_labels, release_record, true},
    [WRITE_DELETION] = {apply_deletion, NULL, true},
    [WRITE_EVENT] = {apply_new_event, release_event, false},
    [WRITE_ACCOUNT] = {apply_account, release_event, false},
    [WRITE_WITHDRAWAL] = {apply_withdrawal, release_withdrawal, true},
    [WRITE_DELIVERY] = {apply_delivery, NULL, false},
    [WRITE_BARRIER] = {apply_nothing, NULL, true},
};

struct write *write_new(struct write fields) {
    struct write *write = memory_new(1, sizeof *write);
    *write = fields;
    return write;
}

void write_free(struct write *write) {
    if (write && types[write->type].release)
        types[write->type].release(write);
    free(write);
}

bool write_is_urgent(const struct write *write) {
    return types[write->type].urgent;
}

void write_apply(struct write *write, struct database *database) {
    types[write->type].apply(write, database);
}

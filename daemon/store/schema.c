/* The migrations. One that has been released is never edited: add another. */
#include "daemon/store/schema.h"

#include "base/memory.h"

/* AUTOINCREMENT keeps a number or a seq from being used again after its row is deleted. Every index
 * ends with the row's key, so one on `job` also yields a job's rows in order. */
static const char version_1[] = //
    "CREATE TABLE jobs ("
    " number INTEGER PRIMARY KEY AUTOINCREMENT,"
    " id TEXT NOT NULL UNIQUE,"
    " model_dir TEXT NOT NULL,"
    " created_at REAL NOT NULL,"
    " useful_threads INTEGER NOT NULL,"
    " state TEXT,"
    " reason TEXT,"
    " attempt INTEGER,"
    " cancel_requested INTEGER,"
    " started_at REAL,"
    " finished_at REAL,"
    " priority INTEGER,"
    " labels TEXT,"
    " step INTEGER,"
    " total_steps INTEGER,"
    " stage INTEGER,"
    " results TEXT,"
    " saw_trainer INTEGER,"
    " memory_bytes INTEGER,"
    " idempotency_key TEXT,"
    " request_hash TEXT,"
    " pause_requested INTEGER,"
    " run_seconds REAL DEFAULT 0,"
    " has_saved INTEGER,"
    " crashes INTEGER,"
    " spec TEXT NOT NULL);"
    "CREATE UNIQUE INDEX jobs_by_key ON jobs (idempotency_key) WHERE idempotency_key NOT NULL;"
    "CREATE INDEX jobs_by_state ON jobs (state);"

    /* An index of jobs.labels. */
    "CREATE TABLE labels ("
    " job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,"
    " key TEXT NOT NULL,"
    " value TEXT NOT NULL,"
    " PRIMARY KEY (job, key)) WITHOUT ROWID;"
    "CREATE INDEX labels_by_value ON labels (key, value);"

    /* `best` is the job's as of that row, so it is withdrawn with the row. */
    "CREATE TABLE metrics ("
    " seq INTEGER PRIMARY KEY AUTOINCREMENT,"
    " job INTEGER NOT NULL,"
    " step INTEGER NOT NULL,"
    " time REAL NOT NULL,"
    " split TEXT NOT NULL,"
    " measures TEXT NOT NULL,"
    " best TEXT);"
    "CREATE INDEX metrics_by_split ON metrics (job, split);"
    "CREATE UNIQUE INDEX metrics_by_step ON metrics (job, split, step);"

    /* See series.h. Thinning has come as far as `thinned_seq`, and left `thinned_rows` behind. */
    "CREATE TABLE series ("
    " job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,"
    " split TEXT NOT NULL,"
    " row_count INTEGER NOT NULL,"
    " open_rows INTEGER NOT NULL,"
    " sealed_names TEXT,"
    " thinned_seq INTEGER NOT NULL DEFAULT 0,"
    " thinned_rows INTEGER NOT NULL DEFAULT 0,"
    " PRIMARY KEY (job, split)) WITHOUT ROWID;"
    "CREATE TABLE spans ("
    " job INTEGER NOT NULL,"
    " split TEXT NOT NULL,"
    " last_seq INTEGER NOT NULL,"
    " name TEXT NOT NULL,"
    " weight INTEGER NOT NULL,"
    " low REAL NOT NULL,"
    " low_seq INTEGER NOT NULL,"
    " high REAL NOT NULL,"
    " high_seq INTEGER NOT NULL,"
    " PRIMARY KEY (job, split, last_seq, name)) WITHOUT ROWID;"

    "CREATE TABLE events ("
    " seq INTEGER PRIMARY KEY AUTOINCREMENT,"
    " job INTEGER NOT NULL,"
    " step INTEGER NOT NULL,"
    " time REAL NOT NULL,"
    " type TEXT NOT NULL,"
    " fields TEXT);"
    "CREATE INDEX events_by_job ON events (job);"
    "CREATE INDEX milestones ON events (job, type, step)"
    " WHERE type = 'checkpoint' OR type = 'epoch_end';"

    /* How many routine events a job has, and the last one that it dropped. */
    "CREATE TABLE event_counts ("
    " job INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,"
    " routine INTEGER NOT NULL,"
    " dropped_seq INTEGER NOT NULL);"

    /* A job's metrics, spans and events can be too many to delete with it: see upkeep.h. */
    "CREATE TABLE deleted_jobs (job INTEGER PRIMARY KEY);"
    "CREATE TRIGGER job_deleted AFTER DELETE ON jobs"
    " BEGIN INSERT INTO deleted_jobs VALUES (old.number); END;"

    /* The checkpoints that a continuous evaluator has scored or skipped. */
    "CREATE TABLE accounted ("
    " job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,"
    " step INTEGER NOT NULL,"
    " PRIMARY KEY (job, step)) WITHOUT ROWID;";

/* The step at which a trainer has begun, for each continuous evaluator of its directory that has
 * yet to withdraw its scores past there. */
static const char version_2[] = //
    "CREATE TABLE rewinds ("
    " job INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,"
    " step INTEGER NOT NULL);";

/* A notification is the job as it ended, and so outlives the job's row. */
static const char version_3[] = //
    "CREATE TABLE notifications ("
    " seq INTEGER PRIMARY KEY AUTOINCREMENT,"
    " job_id TEXT NOT NULL,"
    " tries INTEGER NOT NULL DEFAULT 0,"
    " tried_at REAL,"
    " body TEXT NOT NULL);"
    "CREATE INDEX state_events ON events (seq) WHERE type = 'state';";

/* The trials of sweeps. `parent` is the sweep's id. */
static const char version_4[] = //
    "ALTER TABLE jobs ADD COLUMN parent TEXT;"
    "ALTER TABLE jobs ADD COLUMN trial INTEGER;"
    "CREATE UNIQUE INDEX jobs_by_parent ON jobs (parent, trial);"
    "CREATE INDEX rung_events ON events (job, step) WHERE type = 'rung';";

static const char *const migrations[] = {version_1, version_2, version_3, version_4};

size_t schema_version(void) {
    return COUNT_OF(migrations);
}

const char *schema_migration(size_t from) {
    return migrations[from];
}

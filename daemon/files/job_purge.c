/* A sweep's trials are looked up through a connection that lasts only for that. */
#include "daemon/files/job_purge.h"

#include <math.h>
#include <unistd.h>

#include "checkpoint/purge.h"
#include "daemon/store/read.h"

/* A file's time can be behind the clock by a tick of the kernel's. */
static const double file_time_lag_seconds = 0.05;

static bool purge_own(const struct job_record *record, const struct roots *roots,
                      struct error *error) {
    const struct path model_dir = path_format("%s/%s", roots->runs, record->model_dir);
    /* While the job waited it held no lock, so another process may have trained there. */
    const double from = fmax(record->created_at, record->status.started_at - file_time_lag_seconds);
    const struct purge purge = {.model_dir = model_dir.text,
                                .owner = record->id,
                                .spec = record->spec,
                                .from = from,
                                .until = record->status.finished_at};
    return isnan(record->status.started_at) || purge_run(&purge, error);
}

struct trials_purge {
    const struct roots *roots;
    bool ok;
    struct error *error;
};

static void purge_trial(void *context, struct job_record *record) {
    struct trials_purge *purge = context;
    purge->ok = purge->ok && purge_own(record, purge->roots, purge->error);
    job_record_done(record);
}

bool job_purge(const struct job_record *record, const struct roots *roots, struct error *error) {
    if (!job_record_is_sweep(record))
        return purge_own(record, roots, error);
    struct database *database = database_open_reader(database_path(roots->state).text, error);
    if (!database)
        return false;
    struct trials_purge purge = {roots, true, error};
    (void)read_jobs(database, &(struct job_filter){.limit = SIZE_MAX, .parent = record->id},
                    purge_trial, &purge);
    const bool ok = database_finish(database, error) && purge.ok;
    database_close(database);
    if (ok)
        (void)rmdir(path_format("%s/%s", roots->runs, record->model_dir).text);
    return ok;
}

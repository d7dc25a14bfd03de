/* Opening and closing the daemon's parts in order. Main thread, which is the loop's. */
#include "daemon/daemon.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/team.h"

enum {
    PLANNER_THREADS = 2,
    PLANS_MAX = 256, /* under way at once */
    READS_MAX = 1024,
};

static bool open_store(struct daemon *daemon, const struct config *config, struct error *error) {
    struct path path = path_format("%s/traind.db", daemon->state->path);
    struct retention retention = {config->keep_metric_rows, config->keep_events};
    daemon->store = store_open(daemon->loop, path.text, retention, error);
    if (!daemon->store)
        return false;
    store_use_reserve(daemon->store, daemon->disk);
    for (size_t i = 0; i < READER_THREADS; i++) {
        daemon->databases[i] = database_open_reader(path.text, error);
        if (!daemon->databases[i])
            return false;
    }
    return true;
}

static bool open_parts(struct daemon *daemon, const struct config *config, struct error *error) {
    uv_loop_t *loop = daemon->loop;
    daemon->state = state_dir_open(config->state_dir, error);
    if (!daemon->state)
        return false;
    daemon->roots = roots_new(config, daemon->state->path, error);
    if (!daemon->roots)
        return false;
    daemon->disk = disk_open(daemon->state->path, daemon->roots->runs);
    if (!open_store(daemon, config, error))
        return false;
    daemon->planners = pool_open(loop, "traind-plan", PLANNER_THREADS, PLANS_MAX, error);
    if (!daemon->planners)
        return false;
    daemon->readers = pool_open(loop, "traind-read", READER_THREADS, READS_MAX, error);
    if (!daemon->readers)
        return false;
    const struct scheduler_setup setup = {
        .loop = loop,
        .store = daemon->store,
        .roots = daemon->roots,
        .disk = daemon->disk,
        .budget = daemon_budget(daemon),
        .max_threads = daemon->max_threads,
        .min_run_seconds = (double)config->min_run_seconds,
        .death = deaths_watch(daemon->state->path),
    };
    daemon->scheduler = scheduler_open(&setup, daemon->databases[0], error);
    return daemon->scheduler != NULL;
}

struct daemon *daemon_open(uv_loop_t *loop, const struct config *config, struct error *error) {
    struct daemon *daemon = memory_new(1, sizeof *daemon);
    daemon->loop = loop;
    daemon->threads = config->threads;
    daemon->memory_bytes = config->memory_bytes;
    daemon->max_threads = size_min(config->threads, TEAM_MAX);
    daemon->queue_limit = config->queue_limit;
    if (open_parts(daemon, config, error))
        return daemon;
    daemon_close(daemon);
    return NULL;
}

struct budget daemon_budget(const struct daemon *daemon) {
    return (struct budget){daemon->threads, daemon->memory_bytes};
}

void daemon_set_budget(struct daemon *daemon, const struct config *config) {
    daemon->threads = config->threads;
    daemon->memory_bytes = config->memory_bytes;
    scheduler_set_budget(daemon->scheduler, daemon_budget(daemon));
}

bool daemon_busy(const struct daemon *daemon) {
    return scheduler_busy(daemon->scheduler) || store_busy(daemon->store);
}

void daemon_close(struct daemon *daemon) {
    if (!daemon)
        return;
    scheduler_close(daemon->scheduler);
    pool_close(daemon->readers);
    pool_close(daemon->planners);
    for (size_t i = 0; i < READER_THREADS; i++)
        database_close(daemon->databases[i]);
    store_close(daemon->store);
    deaths_unwatch();
    disk_close(daemon->disk);
    roots_free(daemon->roots);
    state_dir_close(daemon->state);
    free(daemon);
}

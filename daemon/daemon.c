/* Opening and closing the daemon's parts in order. Main thread, which is the loop's. */
#include "daemon/daemon.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/team.h"
#include "daemon/host/log.h"
#include "daemon/notify/notifier.h"

static const struct {
    const char *name;
    size_t threads, capacity;
} pool_kinds[POOL_COUNT] = {
    [POOL_PLANS] = {"traind-plan", PLANNER_THREADS, 256},
    [POOL_LONG_PLANS] = {"traind-long", 2, 256},
    [POOL_READS] = {"traind-read", READER_THREADS, 1024},
    [POOL_FILES] = {"traind-file", 2, 1024},
    [POOL_PREDICTIONS] = {"traind-predict", 2, 128},
    [POOL_EXPORTS] = {"traind-export", 1, 16},
    [POOL_REPORTS] = {"traind-report", 2, 32},
};

static bool open_store(struct daemon *daemon, const struct config *config, struct error *error) {
    struct path path = database_path(daemon->state->path);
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

static bool open_notifier(struct daemon *daemon, const struct config *config, struct error *error) {
    if (!config->notify_secret_file)
        log_warning("notifications are not signed, since there is no --notify-secret-file");
    return roots_check_secret(daemon->roots, config->notify_secret_file, error) &&
           (daemon->notifier =
                notifier_open(daemon->loop, config, daemon->state->path, daemon->store,
                              scheduler_states(daemon->scheduler), error));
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
    folder_sweep(roots_upload(daemon->roots, "").text);
    for (size_t i = 0; i < POOL_COUNT; i++) {
        daemon->pools[i] = pool_open(loop, pool_kinds[i].name, pool_kinds[i].threads,
                                     pool_kinds[i].capacity, error);
        if (!daemon->pools[i])
            return false;
    }
    daemon->registry = registry_open(daemon->state->path, daemon->disk);
    daemon->serving = serving_open(loop, daemon->memory_bytes);
    daemon->plan_memory = plan_memory_new(daemon->serving);
    daemon->planner = planner_open(loop, &daemon->control.stop);
    const struct scheduler_setup setup = {
        .loop = loop,
        .daemon = daemon,
        .store = daemon->store,
        .roots = daemon->roots,
        .disk = daemon->disk,
        .cluster = daemon->cluster,
        .serving = daemon->serving,
        .registry = daemon->registry,
        .notifies = config->notify_url != NULL,
        .plan_memory = daemon->plan_memory,
        .budget = daemon_budget(daemon),
        .max_threads = daemon->max_threads,
        .min_run_seconds = (double)config->min_run_seconds,
        .last_exit = crash_marker_watch(daemon->state->path),
    };
    daemon->scheduler = scheduler_open(&setup, daemon->databases[0], error);
    return daemon->scheduler && (!config->notify_url || open_notifier(daemon, config, error));
}

struct daemon *daemon_open(uv_loop_t *loop, const struct config *config, struct error *error) {
    struct daemon *daemon = memory_new(1, sizeof *daemon);
    daemon->loop = loop;
    daemon->threads = config->threads;
    daemon->memory_bytes = config->memory_bytes;
    daemon->max_threads = size_min(config->threads, TEAM_MAX);
    daemon->queue_limit = config->queue_limit;
    daemon->cluster = &config->cluster;
    daemon->upload_limit_bytes = config->upload_limit_bytes;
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

void daemon_stop(struct daemon *daemon) {
    daemon->control.stop = true;
    notifier_stop(daemon->notifier);
    scheduler_stop(daemon->scheduler);
}

bool daemon_busy(const struct daemon *daemon) {
    return scheduler_busy(daemon->scheduler) || notifier_busy(daemon->notifier) ||
           store_busy(daemon->store);
}

void daemon_close(struct daemon *daemon) {
    if (!daemon)
        return;
    notifier_close(daemon->notifier);
    scheduler_close(daemon->scheduler);
    for (size_t i = 0; i < POOL_COUNT; i++)
        pool_close(daemon->pools[i]);
    planner_close(daemon->planner);
    plan_memory_free(daemon->plan_memory);
    serving_close(daemon->serving);
    registry_close(daemon->registry);
    for (size_t i = 0; i < READER_THREADS; i++)
        database_close(daemon->databases[i]);
    store_close(daemon->store);
    crash_marker_unwatch();
    disk_close(daemon->disk);
    roots_free(daemon->roots);
    state_dir_close(daemon->state);
    free(daemon);
}

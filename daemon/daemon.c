/* Opening and closing the daemon's parts in order. Main thread, which is the loop's. */
#include "daemon/daemon.h"

#include <stdlib.h>

#include "base/memory.h"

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
    if (!daemon->roots || !open_store(daemon, config, error))
        return false;
    daemon->planners = pool_open(loop, "traind-plan", PLANNER_THREADS, PLANS_MAX, error);
    if (!daemon->planners)
        return false;
    daemon->readers = pool_open(loop, "traind-read", READER_THREADS, READS_MAX, error);
    if (!daemon->readers)
        return false;
    daemon->scheduler = scheduler_open(loop, daemon->store, daemon->databases[0], daemon->roots,
                                       daemon->threads, error);
    return daemon->scheduler != NULL;
}

struct daemon *daemon_open(uv_loop_t *loop, const struct config *config, struct error *error) {
    struct daemon *daemon = memory_new(1, sizeof *daemon);
    daemon->loop = loop;
    daemon->threads = config->threads;
    if (open_parts(daemon, config, error))
        return daemon;
    daemon_close(daemon);
    return NULL;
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
    roots_free(daemon->roots);
    state_dir_close(daemon->state);
    free(daemon);
}

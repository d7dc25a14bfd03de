/* The daemon without its HTTP server: the store, the scheduler, the pools and the other parts that
 * the API works on. Of the members here, only the budget changes while it is open. */
#pragma once

#include <stdatomic.h>
#include <uv.h>

#include "daemon/config.h"
#include "daemon/files/roots.h"
#include "daemon/files/state_dir.h"
#include "daemon/jobs/scheduler.h"
#include "daemon/planning/planner.h"
#include "daemon/pool.h"
#include "daemon/serving.h"
#include "train/control.h"

enum {
    READER_THREADS = 3
};

/* One for each kind of work, so that none can starve another. */
enum pool_kind {
    POOL_PLANS,      /* reading specs and data, which can be slow */
    POOL_LONG_PLANS, /* plans that took too long there; see planning/planner.h */
    POOL_READS,      /* queries */
    POOL_FILES,      /* storing uploads and versions of models, and deleting */
    POOL_PREDICTIONS,
    POOL_EXPORTS,
    POOL_REPORTS,
    POOL_COUNT,
};

struct daemon {
    uv_loop_t *loop;
    atomic_size_t threads, memory_bytes; /* the budget */
    size_t max_threads; /* for one job, whose team and memory are planned for so many */
    size_t queue_limit; /* unfinished jobs */
    size_t upload_limit_bytes;
    const struct cluster *cluster; /* borrowed from the configuration */
    struct state_dir *state;
    struct roots *roots;
    struct disk *disk;
    struct store *store;
    struct scheduler *scheduler;
    struct serving *serving;
    struct registry *registry;
    struct notifier *notifier; /* NULL without a URL to notify */
    struct plan_memory *plan_memory;
    struct planner *planner;
    struct run_control control; /* of the work on the pools: `stop` is set at shutdown */
    struct pool *pools[POOL_COUNT];
    struct database *databases[READER_THREADS]; /* one for each thread of POOL_READS */
};

/* Takes the state folder and recovers what is in it. Blocks. Jobs wait for scheduler_start. */
struct daemon *daemon_open(uv_loop_t *loop, const struct config *config, struct error *error);

/* Any thread. */
struct budget daemon_budget(const struct daemon *daemon);
/* Takes up the budget in `config`. Loop thread. */
void daemon_set_budget(struct daemon *daemon, const struct config *config);

/* Asks the jobs and the work on the pools to end soon. Loop thread. */
void daemon_stop(struct daemon *daemon);

/* Whether a job or a write is still under way. After daemon_stop, that soon ends. */
bool daemon_busy(const struct daemon *daemon);

/* Only when it is not busy. The loop must run once more to free the parts. */
void daemon_close(struct daemon *daemon);

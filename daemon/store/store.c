/* The store's queue and thread.
 *
 * A write goes from `waiting` to the store's thread, from there to `finished`, and from there to
 * the loop. It counts against the bound for the whole way, so neither a slow disk nor a busy loop
 * lets writes pile up: either holds up the jobs that send them. */
#include "daemon/store/store.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "base/memory.h"
#include "daemon/host/log.h"
#include "daemon/pool.h"
#include "daemon/store/files.h"
#include "daemon/store/upkeep.h"

enum {
    QUEUE_MAX = 2048,
    /* How long events wait for more to share their commit, since a commit costs an fsync whatever
     * its size. */
    LINGER_NS = 20 * 1000 * 1000,
    SECOND_NS = 1000 * 1000 * 1000,
};

/* Writes that share a transaction, and so are all stored or all lost. */
struct write_batch {
    struct write_list writes;
    bool ok;
    struct error error;
    bool lasts; /* the store's files are in place; if not, `loss` is why new jobs are refused */
    struct error loss;
    STAILQ_ENTRY(write_batch) link;
};

struct store {
    struct database *database; /* the store thread's */
    struct store_files files;
    uv_thread_t thread;
    uv_async_t finished_some;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t has_work, has_room;
    struct disk *disk; /* or NULL */
    struct write_list waiting;
    STAILQ_HEAD(, write_batch) finished;
    size_t under_way;
    bool urgent; /* `waiting` should be committed now */
    bool closing;
};

/* With the lock held, and some write waiting. */
static struct write_batch *gather_batch(struct store *store) {
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += (deadline.tv_nsec + LINGER_NS) / SECOND_NS;
    deadline.tv_nsec = (deadline.tv_nsec + LINGER_NS) % SECOND_NS;
    while (!store->urgent && pthread_cond_timedwait(&store->has_work, &store->lock, &deadline) == 0)
        continue;

    struct write_batch *batch = memory_new(1, sizeof *batch);
    STAILQ_INIT(&batch->writes);
    STAILQ_CONCAT(&batch->writes, &store->waiting);
    store->urgent = false;
    return batch;
}

static bool is_refused(const struct write_batch *batch, const struct write *write) {
    return !batch->lasts && write->type == WRITE_NEW_JOB;
}

static void commit(struct database *database, struct write_batch *batch) {
    database_run(database, "BEGIN IMMEDIATE", NULL);
    for (struct write *write = STAILQ_FIRST(&batch->writes); write;
         write = STAILQ_NEXT(write, link))
        if (!is_refused(batch, write))
            write_apply(write, database);
    database_run(database, "COMMIT", NULL);
    batch->ok = database_finish(database, &batch->error);
}

static void store_batch(struct store *store, struct write_batch *batch, struct disk *disk) {
    batch->lasts = store_files_before_writing(&store->files, store->database, &batch->loss);
    do
        commit(store->database, batch);
    while (!batch->ok && batch->error.code == ERROR_DISK_FULL && disk && disk_draw_reserve(disk));
    store_files_after_writing(&store->files);
}

/* Returns whether to go on. After a failure, the next try follows the next write. */
static bool run_upkeep(struct store *store) {
    struct database *database = store->database;
    bool due = upkeep_is_due(database);
    struct error error;
    bool ok = database_finish(database, &error);
    if (due) {
        database_run(database, "BEGIN IMMEDIATE", NULL);
        upkeep_remove_deleted(database);
        database_run(database, "COMMIT", NULL);
        ok = database_finish(database, &error);
        store_files_after_writing(&store->files);
    }
    if (!ok)
        log_error("cannot clear away a deleted job: %s", error.message);
    return due && ok;
}

/* With the lock held. A second without a write is the sign that a spell of work is over, and the
 * moment to hand the memory that it used, on any thread, back to the system. */
static void await_write(struct store *store) {
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec++;
    if (pthread_cond_timedwait(&store->has_work, &store->lock, &deadline) == 0)
        return;
    pthread_mutex_unlock(&store->lock);
    database_rest(store->database);
    memory_trim();
    pthread_mutex_lock(&store->lock);
    while (STAILQ_EMPTY(&store->waiting) && !store->closing)
        pthread_cond_wait(&store->has_work, &store->lock);
}

/* Batches of writes and rounds of upkeep take turns. */
static void work(void *context) {
    struct store *store = context;
    pthread_mutex_lock(&store->lock);
    for (bool upkeep_due = true; !store->closing;) {
        if (upkeep_due) {
            pthread_mutex_unlock(&store->lock);
            upkeep_due = run_upkeep(store);
            pthread_mutex_lock(&store->lock);
        } else if (STAILQ_EMPTY(&store->waiting)) {
            await_write(store);
        }
        if (STAILQ_EMPTY(&store->waiting))
            continue;
        struct write_batch *batch = gather_batch(store);
        struct disk *disk = store->disk;
        pthread_mutex_unlock(&store->lock);
        store_batch(store, batch, disk);
        pthread_mutex_lock(&store->lock);
        STAILQ_INSERT_TAIL(&store->finished, batch, link);
        uv_async_send(&store->finished_some);
        upkeep_due = true;
    }
    pthread_mutex_unlock(&store->lock);
}

/* Frees the batch, and returns how many writes it had. */
static size_t report(struct write_batch *batch) {
    if (!batch->ok)
        log_error("cannot store: %s", batch->error.message);
    size_t count = 0;
    for (struct write *write = STAILQ_FIRST(&batch->writes), *next; write; write = next, count++) {
        next = STAILQ_NEXT(write, link);
        const struct error *error = batch->ok ? NULL : &batch->error;
        write->on_done(write, is_refused(batch, write) ? &batch->loss : error);
        write_free(write);
    }
    free(batch);
    return count;
}

static void on_finished_some(uv_async_t *handle) {
    struct store *store = handle->data;
    pthread_mutex_lock(&store->lock);
    struct write_batch *batch = STAILQ_FIRST(&store->finished);
    STAILQ_INIT(&store->finished);
    pthread_mutex_unlock(&store->lock);

    size_t count = 0;
    for (struct write_batch *next; batch; batch = next) {
        next = STAILQ_NEXT(batch, link);
        count += report(batch);
    }

    pthread_mutex_lock(&store->lock);
    store->under_way -= count;
    pthread_cond_broadcast(&store->has_room);
    pthread_mutex_unlock(&store->lock);
}

/* With the lock held. The thread is woken only when it has something new to decide. */
static void enqueue(struct store *store, struct write *write) {
    bool urgent = write_is_urgent(write) || store->under_way >= QUEUE_MAX / 2;
    if (STAILQ_EMPTY(&store->waiting) || (urgent && !store->urgent))
        pthread_cond_signal(&store->has_work);
    store->urgent |= urgent;
    store->under_way++;
    STAILQ_INSERT_TAIL(&store->waiting, write, link);
}

void store_post(struct store *store, struct write *write) {
    pthread_mutex_lock(&store->lock);
    enqueue(store, write);
    pthread_mutex_unlock(&store->lock);
}

void store_send(struct store *store, struct write_list *writes) {
    pthread_mutex_lock(&store->lock);
    while (store->under_way >= QUEUE_MAX)
        pthread_cond_wait(&store->has_room, &store->lock);
    for (struct write *write; (write = STAILQ_FIRST(writes));) {
        STAILQ_REMOVE_HEAD(writes, link);
        enqueue(store, write);
    }
    pthread_mutex_unlock(&store->lock);
}

void store_use_reserve(struct store *store, struct disk *disk) {
    pthread_mutex_lock(&store->lock);
    store->disk = disk;
    pthread_mutex_unlock(&store->lock);
}

bool store_check(struct store *store, struct error *error) {
    return store_files_check(&store->files, error);
}

bool store_busy(struct store *store) {
    pthread_mutex_lock(&store->lock);
    bool busy = store->under_way > 0;
    pthread_mutex_unlock(&store->lock);
    return busy;
}

static void on_closed(uv_handle_t *handle) {
    free(handle->data);
}

static void release(struct store *store) {
    database_close(store->database);
    store_files_done(&store->files);
    pthread_cond_destroy(&store->has_work);
    pthread_cond_destroy(&store->has_room);
    pthread_mutex_destroy(&store->lock);
    uv_close((uv_handle_t *)&store->finished_some, on_closed);
}

struct store *store_open(uv_loop_t *loop, const char *path, struct retention retention,
                         struct error *error) {
    struct store *store = memory_new(1, sizeof *store);
    STAILQ_INIT(&store->waiting);
    STAILQ_INIT(&store->finished);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&store->has_work, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_cond_init(&store->has_room, NULL);
    pthread_mutex_init(&store->lock, NULL);
    uv_async_init(loop, &store->finished_some, on_finished_some);
    store->finished_some.data = store;

    store->database = database_open_writer(path, retention, error);
    if (store->database && store_files_init(&store->files, path, error) &&
        thread_start(&store->thread, "traind-store", work, store, error))
        return store;
    release(store);
    return NULL;
}

void store_close(struct store *store) {
    if (!store)
        return;
    assert(!store_busy(store));
    pthread_mutex_lock(&store->lock);
    store->closing = true;
    pthread_cond_signal(&store->has_work);
    pthread_mutex_unlock(&store->lock);
    uv_thread_join(&store->thread);
    release(store);
}

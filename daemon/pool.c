/* Thread pools. The functions are the loop's to call. */
#include "daemon/pool.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/memory.h"

STAILQ_HEAD(task_list, pool_task);

struct pool_thread {
    struct pool *pool;
    uv_thread_t handle;
};

struct pool {
    /* The loop's. */
    uv_async_t finished_some;
    size_t capacity, under_way;
    size_t thread_count;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    struct task_list waiting, finished;
    bool closing;

    struct pool_thread threads[];
};

bool thread_start(uv_thread_t *thread, const char *name, uv_thread_cb run, void *context,
                  struct error *error) {
    int status = uv_thread_create(thread, run, context);
    if (status != 0)
        return fail_errno(error, -status, "cannot start a thread");
    if (name)
        (void)pthread_setname_np(*thread, name);
    return true;
}

static void work(void *context) {
    struct pool_thread *thread = context;
    struct pool *pool = thread->pool;
    pthread_mutex_lock(&pool->lock);
    while (!pool->closing) {
        struct pool_task *task = STAILQ_FIRST(&pool->waiting);
        if (!task) {
            pthread_cond_wait(&pool->changed, &pool->lock);
            continue;
        }
        STAILQ_REMOVE_HEAD(&pool->waiting, link);
        pthread_mutex_unlock(&pool->lock);
        task->run(task->context, (size_t)(thread - pool->threads));
        pthread_mutex_lock(&pool->lock);
        STAILQ_INSERT_TAIL(&pool->finished, task, link);
        uv_async_send(&pool->finished_some);
    }
    pthread_mutex_unlock(&pool->lock);
}

static void on_finished_some(uv_async_t *handle) {
    struct pool *pool = handle->data;
    pthread_mutex_lock(&pool->lock);
    struct pool_task *task = STAILQ_FIRST(&pool->finished);
    STAILQ_INIT(&pool->finished);
    pthread_mutex_unlock(&pool->lock);

    while (task) {
        /* `on_done` may free it or submit it again. */
        struct pool_task *next = STAILQ_NEXT(task, link);
        pool->under_way--;
        task->on_done(task->context);
        task = next;
    }
}

bool pool_submit(struct pool *pool, struct pool_task *task) {
    if (pool->under_way == pool->capacity)
        return false;
    pool->under_way++;
    pthread_mutex_lock(&pool->lock);
    STAILQ_INSERT_TAIL(&pool->waiting, task, link);
    pthread_cond_signal(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
    return true;
}

struct pool *pool_open(uv_loop_t *loop, const char *name, size_t count, size_t capacity,
                       struct error *error) {
    struct pool *pool = memory_new(1, sizeof *pool + count * sizeof *pool->threads);
    pool->capacity = capacity;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->changed, NULL);
    STAILQ_INIT(&pool->waiting);
    STAILQ_INIT(&pool->finished);
    uv_async_init(loop, &pool->finished_some, on_finished_some);
    pool->finished_some.data = pool;

    for (; pool->thread_count < count; pool->thread_count++) {
        struct pool_thread *thread = &pool->threads[pool->thread_count];
        thread->pool = pool;
        if (!thread_start(&thread->handle, name, work, thread, error)) {
            pool_close(pool);
            return NULL;
        }
    }
    return pool;
}

static void on_closed(uv_handle_t *handle) {
    free(handle->data);
}

void pool_close(struct pool *pool) {
    if (!pool)
        return;
    assert(pool->under_way == 0);
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
    for (size_t i = 0; i < pool->thread_count; i++)
        uv_thread_join(&pool->threads[i].handle);
    pthread_cond_destroy(&pool->changed);
    pthread_mutex_destroy(&pool->lock);
    uv_close((uv_handle_t *)&pool->finished_some, on_closed);
}

/* A few threads that do blocking work for the loop. libuv has one pool for the whole process; with
 * a pool for each kind of work, a slow kind cannot starve a quick one. */
#pragma once

#include <sys/queue.h>
#include <uv.h>

#include "base/error.h"

/* The caller's memory, which must last until `on_done`. */
struct pool_task {
    void (*run)(void *context, size_t thread); /* on the pool's thread number `thread` */
    void (*on_done)(void *context);            /* then on the loop */
    void *context;
    STAILQ_ENTRY(pool_task) link;
};

struct pool;

/* Starts `count` threads called `name`. `capacity` bounds the tasks that wait or run. */
struct pool *pool_open(uv_loop_t *loop, const char *name, size_t count, size_t capacity,
                       struct error *error);
/* Only with no task under way. The loop must run once more to free it. */
void pool_close(struct pool *pool);

/* Returns false, and does nothing, if the pool is full. */
bool pool_submit(struct pool *pool, struct pool_task *task);

/* Starts a thread that shows as `name` in top and in a debugger; with NULL it names itself. */
bool thread_start(uv_thread_t *thread, const char *name, uv_thread_cb run, void *context,
                  struct error *error);

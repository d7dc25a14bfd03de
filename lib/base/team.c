/* The thread team.
 *
 * Each thread is given a contiguous share of the tiles, so that it meets the same rows and weights
 * in every phase, and steals from the far end of the others' shares when it runs out. A run ends
 * when its tiles are done, not when every thread has taken part, so a thread that the kernel has
 * descheduled delays no other. The threads besides the owner are its helpers. Idle ones spin
 * briefly, then sleep. */
#include "base/team.h"

#include <assert.h>
#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/abandon.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/processor.h"

static const double spin_seconds = 200e-6;

/* A share is one word, so that a helper that is late from an earlier run cannot claim a tile
 * without seeing whether it may. From the top: whether tiles are taken in runs, how many threads
 * take part, the first unclaimed tile, and the end. */
enum {
    TILE_BITS = 27,
    TILE_MASK = (1 << TILE_BITS) - 1,
    IN_RUNS = 2 * TEAM_MAX, /* among the bits of the threads */
};
static_assert(2 * IN_RUNS <= 1 << (64 - 2 * TILE_BITS), "a share fits its word");

struct team_thread {
    alignas(CACHE_LINE) _Atomic uint64_t share;
    struct team *team;
    size_t index;
    pthread_t id;
};

/* One of the two functions is NULL. */
struct team_task {
    tile_function *each_tile;
    run_function *each_run;
    void *context;
};

struct team {
    /* Written by the owner before it hands out the shares; read only after a tile is claimed. */
    struct team_task task;
    struct abandon_scope *scope;

    size_t capacity;
    atomic_size_t size;     /* helpers from this index on must leave */
    _Atomic uint64_t round; /* rises when there are new tiles or a new size */
    atomic_size_t sleepers;
    pthread_mutex_t lock; /* only for `wake` */
    pthread_cond_t wake;

    alignas(CACHE_LINE) atomic_size_t unfinished;
    struct team_thread threads[]; /* [0] is the owner */
};

static uint64_t share_of(uint64_t threads, uint64_t first, uint64_t end) {
    return (threads << TILE_BITS | first) << TILE_BITS | end;
}

/* A run is half of what is left, so the last ones are short and the threads end together. */
static bool claim(struct team_thread *from, size_t self, bool own, size_t *tile, size_t *count) {
    uint64_t share = atomic_load_explicit(&from->share, memory_order_relaxed);
    for (;;) {
        uint64_t threads = share >> 2 * TILE_BITS;
        uint64_t first = share >> TILE_BITS & TILE_MASK, end = share & TILE_MASK;
        if (first == end || self >= threads % IN_RUNS)
            return false;
        *count = threads & IN_RUNS ? size_div_up(end - first, 2) : 1;
        *tile = own ? first : end - *count;
        uint64_t rest =
            own ? share_of(threads, first + *count, end) : share_of(threads, first, *tile);
        if (atomic_compare_exchange_weak(&from->share, &share, rest))
            return true;
    }
}

static void perform(const struct team_task *task, size_t first, size_t count, size_t thread) {
    if (task->each_run && count > 0)
        task->each_run(task->context, first, count, thread);
    for (size_t i = 0; task->each_tile && i < count; i++)
        task->each_tile(task->context, first + i, thread);
}

static void work(struct team *team, size_t self) {
    size_t size = atomic_load(&team->size), finished = 0;
    for (size_t i = 0; i < size && self < size; i++) {
        struct team_thread *from = &team->threads[(self + i) % size];
        for (size_t tile, count; claim(from, self, i == 0, &tile, &count); finished += count) {
            abandon_current = team->scope;
            perform(&team->task, tile, count, self);
        }
    }
    if (finished)
        atomic_fetch_sub(&team->unfinished, finished);
}

/* One turn of a spin that began with `*deadline` 0. Returns false once it has lasted too long. */
static bool spin(double *deadline) {
    processor_relax();
    double now = clock_monotonic();
    if (*deadline == 0)
        *deadline = now + spin_seconds;
    return now < *deadline;
}

static void await_round(struct team *team, uint64_t seen) {
    for (double deadline = 0; spin(&deadline);)
        if (atomic_load(&team->round) != seen)
            return;
    pthread_mutex_lock(&team->lock);
    atomic_fetch_add(&team->sleepers, 1);
    while (atomic_load(&team->round) == seen)
        pthread_cond_wait(&team->wake, &team->lock);
    atomic_fetch_sub(&team->sleepers, 1);
    pthread_mutex_unlock(&team->lock);
}

static void begin_round(struct team *team) {
    atomic_fetch_add(&team->round, 1);
    if (atomic_load(&team->sleepers) == 0)
        return;
    pthread_mutex_lock(&team->lock);
    pthread_cond_broadcast(&team->wake);
    pthread_mutex_unlock(&team->lock);
}

static void *helper_main(void *argument) {
    struct team_thread *self = argument;
    struct team *team = self->team;
    (void)processor_flush_denormals();
    for (;;) {
        uint64_t seen = atomic_load(&team->round);
        if (self->index >= atomic_load(&team->size))
            return NULL;
        work(team, self->index);
        await_round(team, seen);
    }
}

struct team *team_new(size_t capacity) {
    assert(capacity >= 1 && capacity <= TEAM_MAX);
    size_t bytes = sizeof(struct team) + capacity * sizeof(struct team_thread);
    struct team *team = aligned_alloc(CACHE_LINE, bytes);
    if (!team)
        abort();
    memset(team, 0, bytes);
    team->capacity = capacity;
    team->size = 1;
    pthread_mutex_init(&team->lock, NULL);
    pthread_cond_init(&team->wake, NULL);
    for (size_t i = 0; i < capacity; i++) {
        team->threads[i].team = team;
        team->threads[i].index = i;
    }
    return team;
}

void team_free(struct team *team) {
    if (!team)
        return;
    team_resize(team, 1);
    pthread_cond_destroy(&team->wake);
    pthread_mutex_destroy(&team->lock);
    free(team);
}

void team_resize(struct team *team, size_t size) {
    size = size_min(size_max(size, 1), team->capacity);
    size_t before = atomic_load(&team->size);
    if (size == before)
        return;
    atomic_store(&team->size, size);
    begin_round(team);
    for (size_t i = size; i < before; i++)
        pthread_join(team->threads[i].id, NULL);
    for (size_t i = before; i < size; i++) {
        if (pthread_create(&team->threads[i].id, NULL, helper_main, &team->threads[i]) != 0) {
            atomic_store(&team->size, i);
            return;
        }
    }
}

size_t team_size(const struct team *team) {
    return atomic_load(&team->size);
}

static void share_out(struct team *team, size_t size, size_t count) {
    assert(count <= TILE_MASK);
    atomic_store(&team->unfinished, count);
    const uint64_t threads = size | (team->task.each_run ? IN_RUNS : 0);
    for (size_t i = 0; i < size; i++)
        atomic_store_explicit(&team->threads[i].share,
                              share_of(threads, count * i / size, count * (i + 1) / size),
                              memory_order_release);
    begin_round(team);
    work(team, 0);
    for (double deadline = 0; atomic_load(&team->unfinished) != 0;)
        if (!spin(&deadline))
            sched_yield();
}

static void run_task(struct team *team, size_t threads, size_t count,
                     const struct team_task *task) {
    if (count == 0)
        return;
    uint64_t mode = processor_flush_denormals();
    size_t size = size_min(atomic_load(&team->size), threads);
    if (size <= 1 || count <= 1) {
        perform(task, 0, count, 0);
    } else {
        team->task = *task;
        team->scope = abandon_current;
        share_out(team, size, count);
    }
    processor_set_float_mode(mode);
}

void team_run_on(struct team *team, size_t threads, size_t count, tile_function *function,
                 void *context) {
    run_task(team, threads, count, &(struct team_task){.each_tile = function, .context = context});
}

void team_run_in_runs(struct team *team, size_t threads, size_t count, run_function *function,
                      void *context) {
    run_task(team, threads, count, &(struct team_task){.each_run = function, .context = context});
}

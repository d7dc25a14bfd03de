/* A model is known by its file's checksum, so a `best` that was replaced is simply another model.
 * Models are loaded and freed outside the lock. */
#include "daemon/serving.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"

enum {
    MODELS_MAX = 16,
    IDLE_SECONDS = 60,
    IDLE_CHECK_MS = 5000,
};

struct entry {
    char *checksum;
    struct predictor *predictor;
    size_t memory_bytes;
    bool taken;
    double used_at;
    TAILQ_ENTRY(entry) link;
};

TAILQ_HEAD(entry_list, entry);

struct serving {
    uv_async_t put_back;
    uv_timer_t idle_check;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t returned;
    struct entry_list entries; /* the least recently used first */
    size_t count, taken;
    size_t budget_bytes, jobs_bytes;
    size_t busy_bytes, idle_bytes; /* the first is what is borrowed or taken */
};

static void entry_free(struct entry *entry) {
    predictor_close(entry->predictor);
    free(entry->checksum);
    free(entry);
}

static size_t room_bytes(const struct serving *serving) {
    return serving->budget_bytes - size_min(serving->budget_bytes, serving->jobs_bytes);
}

/* Ends every hold of the lock, and drops the idle models that should no longer stay. */
static void unlock(struct serving *serving) {
    struct entry_list dropped = TAILQ_HEAD_INITIALIZER(dropped);
    double now = clock_monotonic();
    for (struct entry *entry = TAILQ_FIRST(&serving->entries), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, link);
        bool crowded = serving->count > MODELS_MAX ||
                       serving->busy_bytes + serving->idle_bytes > room_bytes(serving);
        if (entry->taken || (!crowded && now - entry->used_at < IDLE_SECONDS))
            continue;
        serving->count--;
        serving->idle_bytes -= entry->memory_bytes;
        TAILQ_REMOVE(&serving->entries, entry, link);
        TAILQ_INSERT_TAIL(&dropped, entry, link);
    }
    pthread_mutex_unlock(&serving->lock);
    for (struct entry *entry = TAILQ_FIRST(&dropped), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, link);
        entry_free(entry);
    }
}

static bool fits(const struct serving *serving, size_t bytes) {
    return size_add(serving->busy_bytes, bytes) <= room_bytes(serving);
}

/* Waits for a model to be put back, if that could make room for `bytes`. */
static bool await_room(struct serving *serving, size_t bytes) {
    bool waits = !fits(serving, bytes) && serving->taken && bytes <= room_bytes(serving);
    if (waits)
        pthread_cond_wait(&serving->returned, &serving->lock);
    return waits;
}

static bool reserve(struct serving *serving, size_t bytes, const char *what, struct error *error) {
    if (fits(serving, bytes)) {
        serving->busy_bytes += bytes;
        return true;
    }
    error_set(error, bytes > serving->budget_bytes ? ERROR_NO_MEMORY : ERROR_STOPPED,
              "%s needs %.1f MiB of memory; of the budget of %.1f MiB, jobs hold %.1f MiB and "
              "requests %.1f MiB",
              what, (double)bytes / 0x1p20, (double)serving->budget_bytes / 0x1p20,
              (double)serving->jobs_bytes / 0x1p20, (double)serving->busy_bytes / 0x1p20);
    return fail_hint(error, "%sraise traind's --memory",
                     error->code == ERROR_STOPPED ? "try again later, pause a job, or " : "");
}

bool serving_borrow(struct serving *serving, size_t bytes, const char *what, struct error *error) {
    pthread_mutex_lock(&serving->lock);
    while (await_room(serving, bytes))
        continue;
    bool ok = reserve(serving, bytes, what, error);
    unlock(serving);
    return ok;
}

void serving_repay(struct serving *serving, size_t bytes) {
    pthread_mutex_lock(&serving->lock);
    serving->busy_bytes -= bytes;
    unlock(serving);
}

/* Models */

static struct predictor *take_idle(struct serving *serving, const char *checksum) {
    struct entry *entry;
    TAILQ_FOREACH(entry, &serving->entries, link) {
        if (entry->taken || strcmp(entry->checksum, checksum) != 0)
            continue;
        entry->taken = true;
        serving->taken++;
        serving->idle_bytes -= entry->memory_bytes;
        serving->busy_bytes += entry->memory_bytes;
        return entry->predictor;
    }
    return NULL;
}

/* Returns `planned`, which it then owns, or a copy that was put back meanwhile, or NULL. */
static struct predictor *admit(struct serving *serving, const char *checksum,
                               struct predictor *planned, struct error *error) {
    size_t bytes = predictor_memory_bytes(planned);
    struct predictor *taken;
    pthread_mutex_lock(&serving->lock);
    while (!(taken = take_idle(serving, checksum)) && await_room(serving, bytes))
        continue;
    if (!taken && reserve(serving, bytes, "the model", error)) {
        struct entry *entry = memory_new(1, sizeof *entry);
        *entry = (struct entry){text_new("%s", checksum), planned, bytes, .taken = true};
        TAILQ_INSERT_TAIL(&serving->entries, entry, link);
        serving->count++;
        serving->taken++;
        taken = planned;
    }
    unlock(serving);
    return taken;
}

static void end_use(struct serving *serving, const struct predictor *predictor, bool keeps) {
    pthread_mutex_lock(&serving->lock);
    struct entry *entry = TAILQ_FIRST(&serving->entries);
    while (entry->predictor != predictor)
        entry = TAILQ_NEXT(entry, link);
    entry->taken = false;
    entry->used_at = keeps ? clock_monotonic() : -IDLE_SECONDS;
    serving->taken--;
    serving->busy_bytes -= entry->memory_bytes;
    serving->idle_bytes += entry->memory_bytes;
    TAILQ_REMOVE(&serving->entries, entry, link);
    TAILQ_INSERT_TAIL(&serving->entries, entry, link);
    pthread_cond_broadcast(&serving->returned);
    unlock(serving);
    uv_async_send(&serving->put_back);
}

struct predictor *serving_take(struct serving *serving, const struct checkpoint *checkpoint,
                               struct error *error) {
    const char *checksum = safetensors_metadata(checkpoint->file, "checksum");
    pthread_mutex_lock(&serving->lock);
    struct predictor *taken = take_idle(serving, checksum);
    unlock(serving);
    if (taken)
        return taken;

    struct predictor *planned = predictor_new(checkpoint, NULL, 1, error);
    taken = planned ? admit(serving, checksum, planned, error) : NULL;
    if (taken != planned) {
        predictor_close(planned);
    } else if (taken && !predictor_load(taken, checkpoint, error)) {
        end_use(serving, taken, false);
        return NULL;
    }
    return taken;
}

void serving_put_back(struct serving *serving, const struct predictor *predictor) {
    end_use(serving, predictor, true);
}

/* On the loop */

bool serving_yield(struct serving *serving, size_t budget_bytes, size_t jobs_bytes) {
    pthread_mutex_lock(&serving->lock);
    serving->budget_bytes = budget_bytes;
    serving->jobs_bytes = jobs_bytes;
    bool yielded = fits(serving, 0);
    unlock(serving);
    return yielded;
}

size_t serving_memory_bytes(struct serving *serving) {
    pthread_mutex_lock(&serving->lock);
    size_t bytes = serving->busy_bytes + serving->idle_bytes;
    unlock(serving);
    return bytes;
}

static void on_idle_check(uv_timer_t *timer) {
    if (serving_memory_bytes(timer->data) == 0) /* which drops those that are due */
        uv_timer_stop(timer);
}

static void on_put_back(uv_async_t *handle) {
    struct serving *serving = handle->data;
    uv_timer_start(&serving->idle_check, on_idle_check, IDLE_CHECK_MS, IDLE_CHECK_MS);
}

struct serving *serving_open(uv_loop_t *loop, size_t budget_bytes) {
    struct serving *serving = memory_new(1, sizeof *serving);
    serving->budget_bytes = budget_bytes;
    TAILQ_INIT(&serving->entries);
    pthread_mutex_init(&serving->lock, NULL);
    pthread_cond_init(&serving->returned, NULL);
    uv_async_init(loop, &serving->put_back, on_put_back);
    uv_timer_init(loop, &serving->idle_check);
    serving->put_back.data = serving->idle_check.data = serving;
    return serving;
}

static void on_closed(uv_handle_t *handle) {
    free(handle->data);
}

static void on_async_closed(uv_handle_t *handle) {
    struct serving *serving = handle->data;
    uv_close((uv_handle_t *)&serving->idle_check, on_closed);
}

void serving_close(struct serving *serving) {
    if (!serving)
        return;
    (void)serving_yield(serving, 0, 0);
    assert(serving->count == 0 && serving->busy_bytes == 0);
    pthread_cond_destroy(&serving->returned);
    pthread_mutex_destroy(&serving->lock);
    uv_timer_stop(&serving->idle_check);
    uv_close((uv_handle_t *)&serving->put_back, on_async_closed);
}

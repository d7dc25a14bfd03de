/* A model is known by its file's checksum, so a `best` that was replaced is simply another model.
 * Models are loaded and freed outside the lock, and never on the loop: whichever thread needs their
 * room frees them, and libuv's pool does so for the loop. */
#include "daemon/serving.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"

enum {
    MODELS_MAX = 16,
    IDLE_SECONDS = 60,
    IDLE_CHECK_MS = 5000,
    /* Of a model's spec and graph. A meter's allowance would be too much for so many models. */
    MODEL_ALLOWANCE_BYTES = 256 << 10,
};

struct loaded_model {
    char *checksum;
    struct predictor *predictor;
    size_t memory_bytes;
    bool taken;
    pthread_t taker;
    double used_at;
    TAILQ_ENTRY(loaded_model) link;
};

TAILQ_HEAD(model_list, loaded_model);

struct serving {
    /* The loop's. */
    uv_async_t *review;
    uv_async_t put_back;
    uv_timer_t idle_check;
    uv_work_t dropping_work;
    bool dropping, closing;

    /* Held while a model is planned, since two that borrow as they go could each leave too little
     * for the other. It is taken before `lock`. */
    pthread_mutex_t opening;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t returned;
    struct model_list models; /* the least recently used first */
    size_t count, taken;
    size_t stalled; /* taken models whose threads are waiting for memory */
    size_t budget_bytes, jobs_bytes;
    size_t busy_bytes; /* borrowed or taken */
    size_t idle_bytes, dropping_bytes;
};

static size_t room_bytes(const struct serving *serving) {
    return serving->budget_bytes - size_min(serving->budget_bytes, serving->jobs_bytes);
}

/* Idle models do not count, since they can be dropped. */
static bool fits(const struct serving *serving, size_t bytes) {
    return size_add(serving->busy_bytes, bytes) <= room_bytes(serving);
}

static size_t held_bytes(const struct serving *serving) {
    return serving->busy_bytes + serving->idle_bytes + serving->dropping_bytes;
}

/* Dropping models */

static struct loaded_model *next_to_drop(const struct serving *serving) {
    bool crowded = serving->count > MODELS_MAX ||
                   serving->busy_bytes + serving->idle_bytes > room_bytes(serving);
    struct loaded_model *model;
    TAILQ_FOREACH(model, &serving->models, link) {
        if (!model->taken && (crowded || clock_monotonic() - model->used_at >= IDLE_SECONDS))
            return model;
    }
    return NULL;
}

static void model_free(struct loaded_model *model) {
    predictor_close(model->predictor);
    memory_trim();
    free(model->checksum);
    free(model);
}

/* Frees the idle models that should no longer stay, and unlocks. Not on the loop. */
static void drop_and_unlock(struct serving *serving) {
    for (struct loaded_model *model; (model = next_to_drop(serving));) {
        size_t bytes = model->memory_bytes;
        TAILQ_REMOVE(&serving->models, model, link);
        serving->count--;
        serving->idle_bytes -= bytes;
        serving->dropping_bytes += bytes;
        pthread_mutex_unlock(&serving->lock);
        model_free(model);
        pthread_mutex_lock(&serving->lock);
        serving->dropping_bytes -= bytes;
    }
    pthread_mutex_unlock(&serving->lock);
}

/* Borrowing. `held` is what the borrower has already. */

static const struct loaded_model *own_model(const struct serving *serving) {
    const struct loaded_model *model;
    TAILQ_FOREACH(model, &serving->models, link) {
        if (model->taken && pthread_equal(model->taker, pthread_self()))
            break;
    }
    return model;
}

/* Waits for a model to be put back, if that could make room for `bytes`. A thread that has one
 * waits only for threads that are not waiting too. */
static bool await_room(struct serving *serving, size_t held, size_t bytes) {
    size_t own = own_model(serving) != NULL;
    if (fits(serving, bytes) || size_add(held, bytes) > room_bytes(serving) ||
        serving->taken == (own ? serving->stalled + 1 : 0))
        return false;
    serving->stalled += own;
    pthread_cond_wait(&serving->returned, &serving->lock);
    serving->stalled -= own;
    return true;
}

static bool reserve(struct serving *serving, size_t held, size_t bytes, const char *what,
                    struct error *error) {
    if (fits(serving, bytes)) {
        serving->busy_bytes += bytes;
        return true;
    }
    size_t total = size_add(held, bytes);
    error_set(error, total > serving->budget_bytes ? ERROR_NO_MEMORY : ERROR_STOPPED,
              "%s needs %s%.1f MiB of memory; of the budget of %.1f MiB, jobs hold %.1f MiB and "
              "requests %.1f MiB",
              what, held ? "at least " : "", (double)total / 0x1p20,
              (double)serving->budget_bytes / 0x1p20, (double)serving->jobs_bytes / 0x1p20,
              (double)(serving->busy_bytes - held) / 0x1p20);
    return fail_hint(error, "%sraise traind's --memory",
                     error->code == ERROR_STOPPED ? "try again later, pause a job, or " : "");
}

static bool borrow_more(struct serving *serving, size_t held, size_t bytes, const char *what,
                        struct error *error) {
    pthread_mutex_lock(&serving->lock);
    const struct loaded_model *model = own_model(serving);
    held += model ? model->memory_bytes : 0;
    while (await_room(serving, held, bytes))
        continue;
    bool ok = reserve(serving, held, bytes, what, error);
    drop_and_unlock(serving);
    return ok;
}

bool serving_borrow(struct serving *serving, size_t bytes, const char *what, struct error *error) {
    return borrow_more(serving, 0, bytes, what, error);
}

bool serving_try_borrow(struct serving *serving, size_t bytes, size_t spared_bytes) {
    pthread_mutex_lock(&serving->lock);
    bool ok = fits(serving, size_add(bytes, spared_bytes));
    serving->busy_bytes += ok ? bytes : 0;
    drop_and_unlock(serving);
    return ok;
}

void serving_repay(struct serving *serving, size_t bytes) {
    pthread_mutex_lock(&serving->lock);
    serving->busy_bytes -= bytes;
    pthread_mutex_unlock(&serving->lock);
}

static bool raise_loan(void *context, size_t bytes, struct error *error) {
    struct loan *loan = context;
    if (bytes > loan->bytes &&
        !borrow_more(loan->serving, loan->bytes, bytes - loan->bytes, loan->what, error))
        return false;
    loan->bytes = size_max(loan->bytes, bytes);
    return true;
}

void serving_start_loan(struct loan *loan) {
    loan->meter = (struct meter){raise_loan, loan};
    meter_start(&loan->meter);
}

bool serving_end_loan(struct loan *loan, struct error *error) {
    bool ok = meter_stop(&loan->meter, error);
    serving_repay(loan->serving, loan->bytes);
    return ok;
}

/* Models */

static struct predictor *take_idle(struct serving *serving, const char *checksum) {
    struct loaded_model *model;
    TAILQ_FOREACH(model, &serving->models, link) {
        if (model->taken || strcmp(model->checksum, checksum) != 0)
            continue;
        model->taken = true;
        model->taker = pthread_self();
        serving->taken++;
        serving->idle_bytes -= model->memory_bytes;
        serving->busy_bytes += model->memory_bytes;
        return model->predictor;
    }
    return NULL;
}

/* A model that is not loaded yet, and what it will take once it is. */
struct planned_model {
    struct predictor *predictor;
    size_t memory_bytes;
    struct loan loan; /* for its planning, and not yet repaid */
};

static bool plan_model(struct planned_model *planned, const struct checkpoint *checkpoint,
                       struct error *error) {
    struct meter *meter = &planned->loan.meter;
    serving_start_loan(&planned->loan);
    planned->predictor = predictor_new(checkpoint, NULL, 1, error);
    if (!meter_stop(meter, error) || !planned->predictor)
        return false;
    ptrdiff_t kept = meter->used_bytes - MODEL_ALLOWANCE_BYTES;
    planned->memory_bytes =
        size_add(predictor_memory_bytes(planned->predictor), kept > 0 ? (size_t)kept : 0);
    return true;
}

/* Returns the planned model, which `serving` then owns, or a copy that was put back meanwhile, or
 * NULL. */
static struct predictor *admit(struct serving *serving, const char *checksum,
                               struct planned_model *planned, struct error *error) {
    size_t bytes = planned->memory_bytes, held = size_min(planned->loan.bytes, bytes);
    struct predictor *taken;
    pthread_mutex_lock(&serving->lock);
    serving->busy_bytes -= planned->loan.bytes - held;
    planned->loan.bytes = held;
    while (!(taken = take_idle(serving, checksum)) && await_room(serving, held, bytes - held))
        continue;
    if (!taken && reserve(serving, held, bytes - held, "the model", error)) {
        taken = planned->predictor;
        planned->loan.bytes = 0;
        struct loaded_model *model = memory_new(1, sizeof *model);
        *model = (struct loaded_model){text_new("%s", checksum), taken, bytes, .taken = true,
                                       .taker = pthread_self()};
        TAILQ_INSERT_TAIL(&serving->models, model, link);
        serving->count++;
        serving->taken++;
    }
    drop_and_unlock(serving);
    return taken;
}

static void end_use(struct serving *serving, const struct predictor *predictor, bool keeps) {
    pthread_mutex_lock(&serving->lock);
    struct loaded_model *model = TAILQ_FIRST(&serving->models);
    while (model->predictor != predictor)
        model = TAILQ_NEXT(model, link);
    model->taken = false;
    model->used_at = keeps ? clock_monotonic() : -IDLE_SECONDS;
    serving->taken--;
    serving->busy_bytes -= model->memory_bytes;
    serving->idle_bytes += model->memory_bytes;
    TAILQ_REMOVE(&serving->models, model, link);
    TAILQ_INSERT_TAIL(&serving->models, model, link);
    pthread_cond_broadcast(&serving->returned);
    drop_and_unlock(serving);
    uv_async_send(&serving->put_back);
}

/* Where a second copy would not fit, it waits for one that is in use. */
static struct predictor *take_loaded(struct serving *serving, const char *checksum) {
    struct predictor *taken;
    pthread_mutex_lock(&serving->lock);
    while (!(taken = take_idle(serving, checksum))) {
        const struct loaded_model *copy = TAILQ_FIRST(&serving->models);
        while (copy && strcmp(copy->checksum, checksum) != 0)
            copy = TAILQ_NEXT(copy, link);
        if (!copy || !await_room(serving, 0, copy->memory_bytes))
            break;
    }
    pthread_mutex_unlock(&serving->lock);
    return taken;
}

struct predictor *serving_take(struct serving *serving, const struct checkpoint *checkpoint,
                               struct error *error) {
    const char *checksum = safetensors_metadata(checkpoint->file, "checksum");
    struct predictor *taken = take_loaded(serving, checksum);
    if (taken)
        return taken;

    struct planned_model planned = {.loan = {serving, "the model"}};
    pthread_mutex_lock(&serving->opening);
    taken = take_loaded(serving, checksum);
    if (!taken && plan_model(&planned, checkpoint, error))
        taken = admit(serving, checksum, &planned, error);
    bool is_new = taken && taken == planned.predictor;
    if (!is_new) {
        predictor_close(planned.predictor);
        if (planned.loan.bytes)
            memory_trim();
        serving_repay(serving, planned.loan.bytes);
    }
    pthread_mutex_unlock(&serving->opening);

    if (!is_new || predictor_load(taken, checkpoint, error))
        return taken;
    end_use(serving, taken, false);
    return NULL;
}

void serving_put_back(struct serving *serving, const struct predictor *predictor) {
    end_use(serving, predictor, true);
}

/* On the loop */

static void finish_closing(struct serving *serving);

static void run_dropping(uv_work_t *work) {
    struct serving *serving = work->data;
    pthread_mutex_lock(&serving->lock);
    drop_and_unlock(serving);
}

static void on_dropped(uv_work_t *work, int status) {
    (void)status;
    struct serving *serving = work->data;
    serving->dropping = false;
    if (serving->closing)
        finish_closing(serving);
    else if (serving->review)
        uv_async_send(serving->review);
}

/* Has libuv's pool drop the models that are due, and unlocks. */
static void start_dropping_and_unlock(struct serving *serving) {
    bool due = !serving->dropping && next_to_drop(serving);
    pthread_mutex_unlock(&serving->lock);
    if (!due)
        return;
    serving->dropping = true;
    uv_queue_work(serving->put_back.loop, &serving->dropping_work, run_dropping, on_dropped);
}

void serving_set_review(struct serving *serving, uv_async_t *review) {
    serving->review = review;
}

bool serving_yield(struct serving *serving, size_t budget_bytes, size_t jobs_bytes) {
    pthread_mutex_lock(&serving->lock);
    serving->budget_bytes = budget_bytes;
    serving->jobs_bytes = jobs_bytes;
    bool yielded = held_bytes(serving) <= room_bytes(serving);
    start_dropping_and_unlock(serving);
    return yielded;
}

void serving_pass_to_jobs(struct serving *serving, size_t bytes) {
    pthread_mutex_lock(&serving->lock);
    serving->busy_bytes -= bytes;
    serving->jobs_bytes += bytes;
    pthread_mutex_unlock(&serving->lock);
}

size_t serving_memory_bytes(struct serving *serving) {
    pthread_mutex_lock(&serving->lock);
    size_t bytes = held_bytes(serving);
    pthread_mutex_unlock(&serving->lock);
    return bytes;
}

static void on_idle_check(uv_timer_t *timer) {
    struct serving *serving = timer->data;
    pthread_mutex_lock(&serving->lock);
    if (serving->count == 0)
        uv_timer_stop(timer);
    start_dropping_and_unlock(serving);
}

static void on_put_back(uv_async_t *handle) {
    struct serving *serving = handle->data;
    if (!uv_is_active((uv_handle_t *)&serving->idle_check))
        uv_timer_start(&serving->idle_check, on_idle_check, IDLE_CHECK_MS, IDLE_CHECK_MS);
}

struct serving *serving_open(uv_loop_t *loop, size_t budget_bytes) {
    struct serving *serving = memory_new(1, sizeof *serving);
    serving->budget_bytes = budget_bytes;
    TAILQ_INIT(&serving->models);
    pthread_mutex_init(&serving->opening, NULL);
    pthread_mutex_init(&serving->lock, NULL);
    pthread_cond_init(&serving->returned, NULL);
    uv_async_init(loop, &serving->put_back, on_put_back);
    uv_timer_init(loop, &serving->idle_check);
    serving->put_back.data = serving->idle_check.data = serving->dropping_work.data = serving;
    return serving;
}

static void on_closed(uv_handle_t *handle) {
    struct serving *serving = handle->data;
    assert(serving->count == 0 && serving->busy_bytes == 0);
    pthread_cond_destroy(&serving->returned);
    pthread_mutex_destroy(&serving->lock);
    pthread_mutex_destroy(&serving->opening);
    free(serving);
}

static void on_async_closed(uv_handle_t *handle) {
    struct serving *serving = handle->data;
    uv_close((uv_handle_t *)&serving->idle_check, on_closed);
}

static void finish_closing(struct serving *serving) {
    (void)serving_yield(serving, 0, 0);
    if (!serving->dropping)
        uv_close((uv_handle_t *)&serving->put_back, on_async_closed);
}

void serving_close(struct serving *serving) {
    if (!serving)
        return;
    serving->closing = true;
    finish_closing(serving);
}

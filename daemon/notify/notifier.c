/* A round finds the notification that is due first, and posts it if its time has come. The outcome
 * is stored before the next round begins. The pause after a failure doubles from a second to an
 * hour, and after a start of the daemon all are due at once. */
#include "daemon/notify/notifier.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "daemon/host/log.h"
#include "daemon/notify/webhook.h"
#include "daemon/pool.h"

enum {
    PAUSE_MAX_SECONDS = 3600,
    TRIES_MAX = 84,           /* about three days */
    STORE_PAUSE_SECONDS = 10, /* after the store has failed */
};

struct notifier {
    struct store *store;
    struct waitlist *states;
    struct webhook *webhook;
    struct database *database;
    struct pool *pool;
    double started_at;
    atomic_bool stop;

    /* The loop's. */
    uv_timer_t timer;
    struct waiter waiter;
    bool is_busy, has_news;

    /* The result of a round, which belongs to the pool's thread until that ends. */
    struct pool_task task;
    struct delivery delivery; /* with a `seq` of 0 if nothing was posted */
    double pause_seconds;     /* then: until the next is due, or infinity */
};

/* On the pool */

static void post(struct notifier *notifier, const char *job_id, const char *body, int64_t tries) {
    struct error error;
    struct delivery *delivery = &notifier->delivery;
    if (webhook_post(notifier->webhook, body, &notifier->stop, &error)) {
        delivery->is_over = true;
    } else if (error.code == ERROR_STOPPED) {
        delivery->seq = 0;
    } else if (tries + 1 < TRIES_MAX) {
        log_warning("job %s: its notification will be sent again: %s", job_id, error.message);
    } else {
        log_error("job %s: its notification is given up after %d tries: %s", job_id, TRIES_MAX,
                  error.message);
        delivery->is_over = true;
    }
    delivery->tried_at = clock_unix();
}

/* A try that lies in the future was made before the clock was set back. The read ends before the
 * post begins, since it would hold up SQLite's log. */
static void run_round(void *context, size_t thread) {
    (void)thread;
    struct notifier *notifier = context;
    struct database *database = notifier->database;
    const double now = clock_unix();
    sqlite3_stmt *rows = database_query(
        database,
        "SELECT seq, job_id, body, tries, CASE WHEN tried_at BETWEEN ? AND ?"
        " THEN tried_at + min(1 << min(tries - 1, 30), ?) ELSE 0 END AS due_at"
        " FROM notifications ORDER BY due_at, seq LIMIT 1",
        SQL_VALUES(sql_real(notifier->started_at), sql_real(now), sql_int(PAUSE_MAX_SECONDS)));
    notifier->pause_seconds =
        database_next(database, rows) ? database_real(rows, 4) - now : INFINITY;
    const bool is_due = notifier->pause_seconds <= 0;
    notifier->delivery = (struct delivery){is_due ? sqlite3_column_int64(rows, 0) : 0};
    char *job_id = is_due ? text_new("%s", database_text(rows, 1)) : NULL;
    char *body = is_due ? text_new("%s", database_text(rows, 2)) : NULL;
    const int64_t tries = is_due ? sqlite3_column_int64(rows, 3) : 0;
    struct error error;
    if (!database_finish(database, &error)) {
        log_error("cannot read the notifications: %s", error.message);
        notifier->pause_seconds = STORE_PAUSE_SECONDS;
    }
    if (is_due)
        post(notifier, job_id, body, tries);
    free(job_id);
    free(body);
}

/* On the loop */

static void on_round_ended(void *context);

static void start_round(uv_timer_t *timer) {
    struct notifier *notifier = timer->data;
    notifier->has_news = false;
    notifier->task = (struct pool_task){run_round, on_round_ended, notifier};
    notifier->is_busy = pool_submit(notifier->pool, &notifier->task);
}

static void schedule(struct notifier *notifier, double seconds) {
    notifier->is_busy = false;
    if (!notifier->stop && isfinite(seconds))
        uv_timer_start(&notifier->timer, start_round, (uint64_t)ceil(fmax(seconds, 0) * 1000), 0);
}

static void on_stored(const struct write *write, const struct error *error) {
    schedule(write->context, error ? STORE_PAUSE_SECONDS : 0);
}

static void on_round_ended(void *context) {
    struct notifier *notifier = context;
    if (notifier->delivery.seq)
        store_post(notifier->store, write_new((struct write){.type = WRITE_DELIVERY,
                                                             .delivery = notifier->delivery,
                                                             .on_done = on_stored,
                                                             .context = notifier}));
    else
        schedule(notifier, notifier->has_news ? 0 : notifier->pause_seconds);
}

static void on_state_stored(void *context) {
    struct notifier *notifier = context;
    waitlist_add(notifier->states, &notifier->waiter);
    notifier->has_news = true;
    if (!notifier->is_busy)
        schedule(notifier, 0);
}

struct notifier *notifier_open(uv_loop_t *loop, const struct config *config, const char *state_dir,
                               struct store *store, struct waitlist *states, struct error *error) {
    struct notifier *notifier = memory_new(1, sizeof *notifier);
    notifier->store = store;
    notifier->states = states;
    notifier->started_at = clock_unix();
    notifier->waiter = (struct waiter){on_state_stored, notifier};
    uv_timer_init(loop, &notifier->timer);
    notifier->timer.data = notifier;
    on_state_stored(notifier);
    if ((notifier->webhook = webhook_open(config->notify_url, config->notify_secret_file, error)) &&
        (notifier->database = database_open_reader(database_path(state_dir).text, error)) &&
        (notifier->pool = pool_open(loop, "traind-notify", 1, 1, error)))
        return notifier;
    notifier_close(notifier);
    return NULL;
}

void notifier_stop(struct notifier *notifier) {
    if (!notifier)
        return;
    notifier->stop = true;
    uv_timer_stop(&notifier->timer);
}

bool notifier_busy(const struct notifier *notifier) {
    return notifier && notifier->is_busy;
}

static void on_closed(uv_handle_t *handle) {
    free(handle->data);
}

void notifier_close(struct notifier *notifier) {
    if (!notifier)
        return;
    waiter_remove(&notifier->waiter);
    pool_close(notifier->pool);
    database_close(notifier->database);
    webhook_close(notifier->webhook);
    uv_close((uv_handle_t *)&notifier->timer, on_closed);
}

/* Following mpirun from a job's thread, which stands in for the run.
 *
 * MPI has no time-outs, so a hang is seen from here: no worker gets past a batch without the
 * others, and the leader's pulse stops. */
#include "daemon/workers/launcher.h"

#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "checkpoint/model_dir.h"
#include "daemon/host/log.h"
#include "daemon/workers/mpirun.h"
#include "daemon/workers/wire.h"

enum {
    POLL_MS = 20,
    LOGGED_LINES_MAX = 100,
};

/* How long silence may last in a hurry, and after the last word. */
static const double hurried_seconds = 60, leaving_seconds = 5;
/* How long a stop waits before the signal is sent, and for workers that are still starting. */
static const double signal_seconds = 0.1, starting_seconds = 1;
static const double first_delay_seconds = 0.25, longest_delay_seconds = 60;

struct attempt {
    struct launch *launch;
    const struct run_setup *setup;
    struct mpirun mpirun;
    struct line_reader output, noise;
    char *outbox; /* what mpirun has yet to take */
    json_t *wishes;
    double heard_at, stop_seen_at; /* the latter is 0 until then */
    bool started;                  /* the leader has spoken */
    bool hurried, signalled;

    json_t *last_word; /* the message with the result or the error */
    size_t logged_lines;
    char complaint[400]; /* the start of what else mpirun has said */
};

static void post(struct attempt *attempt, const char *kind, json_t *body) {
    char *line = wire_line(kind, body), *before = attempt->outbox;
    attempt->outbox = text_new("%s%s", before ? before : "", line);
    free(before);
    free(line);
}

static void send_outbox(const struct attempt *attempt) {
    size_t length = strlen(attempt->outbox);
    ssize_t sent = length ? send(attempt->mpirun.input, attempt->outbox, length, MSG_NOSIGNAL) : 0;
    if (sent > 0)
        memmove(attempt->outbox, attempt->outbox + sent, length - (size_t)sent + 1);
}

/* Those on other hosts get as many as those here, whom they would only wait for. */
static size_t per_worker(const struct launch *launch, size_t threads) {
    return size_max(threads / cluster_local_workers(launch->cluster, launch->workers), 1);
}

static void post_wishes(struct attempt *attempt) {
    const struct run_control *control = attempt->setup->control;
    json_t *wishes = wire_wishes(control, per_worker(attempt->launch, control->threads));
    if (!json_equal(wishes, attempt->wishes))
        post(attempt, "wishes", json_incref(wishes));
    json_decref(attempt->wishes);
    attempt->wishes = wishes;
}

/* Open MPI 4 calls itself mpirun, and 5 prterun. */
static bool mpirun_says(const char *line, const char *words) {
    const char *rest = text_after(line, "mpirun");
    rest = rest ? rest : text_after(line, "prterun");
    return rest && text_after(rest, words);
}

static void on_noise(void *context, const char *line) {
    struct attempt *attempt = context;
    if (!line[strspn(line, "- \t\r")] || strstr(line, ": Forwarding signal") ||
        attempt->logged_lines++ >= LOGGED_LINES_MAX)
        return;
    log_warning("job %s: mpirun: %s", attempt->setup->owner, line);
    if (mpirun_says(line, " noticed") || mpirun_says(line, " detected"))
        *attempt->complaint = '\0'; /* what came before is the same for every failure */
    text_append(attempt->complaint, sizeof attempt->complaint, " %s", line);
}

static void commit(struct attempt *attempt) {
    const struct run_listener *listener = &attempt->setup->listener;
    struct error error;
    bool ok = listener->commit(listener->context, &error);
    post_wishes(attempt); /* the pruning that follows needs to know what to spare */
    post(attempt, "committed", ok ? json_null() : wire_error(&error));
}

static void on_output(void *context, const char *line) {
    struct attempt *attempt = context;
    const struct run_setup *setup = attempt->setup;
    json_t *message = wire_parse(line), *body;
    struct event event;
    if (!message) {
        on_noise(attempt, line);
        return;
    }
    if ((body = json_object_get(message, "status")))
        wire_read_status(body, setup->control);
    else if ((body = json_object_get(message, "event")) && wire_read_event(body, &event))
        setup->listener.on_event(setup->listener.context, &event);
    else if (json_object_get(message, "commit"))
        commit(attempt);
    else if (!attempt->last_word)
        attempt->last_word = json_incref(message);
    json_decref(message);
    attempt->started = true;
    attempt->heard_at = clock_monotonic();
}

static double patience(const struct attempt *attempt) {
    double timeout = (double)attempt->launch->cluster->timeout_seconds;
    if (attempt->last_word)
        return leaving_seconds;
    return attempt->hurried ? fmin(timeout, hurried_seconds) : timeout;
}

static bool listen_once(struct attempt *attempt) {
    bool heard = line_reader_pump(&attempt->output, on_output, attempt);
    return line_reader_pump(&attempt->noise, on_noise, attempt) || heard;
}

/* The leader tells the others of a stop between steps. To abandon a long step each must hear of it
 * by itself, through the signal. Returns false if they have yet to start, and so nothing to save.
 */
static bool pass_on_stop(struct attempt *attempt) {
    if (!attempt->setup->control->stop || attempt->signalled || attempt->last_word)
        return true;
    if (attempt->stop_seen_at == 0)
        attempt->stop_seen_at = clock_monotonic();
    double waited = clock_monotonic() - attempt->stop_seen_at;
    if (attempt->started && waited > signal_seconds) {
        kill(attempt->mpirun.pid, WORKER_STOP_SIGNAL);
        attempt->signalled = true;
    }
    return attempt->started || waited < starting_seconds;
}

/* Returns false if mpirun falls silent, or is given up on, before it ends. */
static bool follow(struct attempt *attempt) {
    attempt->heard_at = clock_monotonic();
    while (!mpirun_has_ended(&attempt->mpirun)) {
        post_wishes(attempt);
        send_outbox(attempt);
        struct pollfd streams[] = {{attempt->output.fd, POLLIN}, {attempt->noise.fd, POLLIN}};
        (void)poll(streams, COUNT_OF(streams), POLL_MS);
        listen_once(attempt);
        if (attempt->launch->hurried && !attempt->hurried) {
            attempt->hurried = true;
            attempt->heard_at = clock_monotonic();
        }
        if (!pass_on_stop(attempt) || clock_monotonic() - attempt->heard_at > patience(attempt))
            return false;
    }
    return true;
}

static bool fail_lost(const struct attempt *attempt, bool ended, struct error *error) {
    int status = attempt->mpirun.status;
    if (!ended) {
        error_set(error, ERROR_WORKER_LOST, "the workers made no progress for %.0f seconds",
                  patience(attempt));
        return fail_hint(
            error, "if loading the data or one step takes that long, raise traind's --mpi-timeout");
    }
    error_set(error, ERROR_WORKER_LOST, "mpirun ended with %s %d%s%s",
              WIFSIGNALED(status) ? "signal" : "status",
              WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status),
              *attempt->complaint ? ":" : "", attempt->complaint);
    return fail_hint(error, "the daemon's log has all that mpirun said");
}

static bool conclude(const struct attempt *attempt, bool ended, struct run_result *result,
                     struct error *error) {
    const json_t *success = json_object_get(attempt->last_word, "result");
    if (!attempt->last_word && !attempt->signalled && !ended && attempt->stop_seen_at > 0)
        return fail(error, ERROR_STOPPED, "stopped");
    if (!attempt->last_word)
        return fail_lost(attempt, ended, error);
    if (!success) {
        wire_read_error(json_object_get(attempt->last_word, "error"), error);
        return false;
    }
    const char *reason = json_string_value(json_object_get(success, "reason"));
    char *kept = attempt->launch->reason;
    text_format(kept, sizeof attempt->launch->reason, "%s", reason ? reason : "");
    *result = (struct run_result){reason ? kept : NULL,
                                  json_deep_copy(json_object_get(success, "post_eval"))};
    return true;
}

/* A leader that has been killed, with its job or its daemon, takes a moment to let go. */
static void await_lock(const char *model_dir) {
    double deadline = clock_monotonic() + leaving_seconds;
    while (model_dir_is_locked(model_dir) && clock_monotonic() < deadline)
        clock_sleep(POLL_MS / 1e3);
}

/* Each loss is followed by a longer wait, so that a host has time to come back. */
static bool hold_back(size_t losses, const struct run_control *control, struct error *error) {
    double delay = losses ? first_delay_seconds * pow(4, (double)losses - 1) : 0;
    double deadline = clock_monotonic() + fmin(delay, longest_delay_seconds);
    while (!control->stop && clock_monotonic() < deadline)
        clock_sleep(POLL_MS / 1e3);
    return !control->stop || fail(error, ERROR_STOPPED, "stopped");
}

bool launcher_run(struct launch *launch, const struct run_setup *setup, struct run_result *result,
                  struct error *error) {
    struct attempt attempt = {.launch = launch, .setup = setup};
    await_lock(setup->model_dir);
    if (!hold_back(launch->losses, setup->control, error) ||
        !mpirun_check(launch->cluster, launch->workers, SIZE_MAX, error) ||
        !folder_make(setup->model_dir, error) ||
        !mpirun_start(&attempt.mpirun, launch->cluster, launch->workers, error))
        return false;
    attempt.output.fd = attempt.mpirun.output;
    attempt.noise.fd = attempt.mpirun.noise;
    post(&attempt, "orders",
         wire_orders(setup, launch->roots, per_worker(launch, setup->max_threads)));

    bool ended = follow(&attempt);
    mpirun_stop(&attempt.mpirun);
    while (listen_once(&attempt))
        continue;
    close(attempt.mpirun.input);
    await_lock(setup->model_dir);

    bool ok = conclude(&attempt, ended, result, error);
    line_reader_done(&attempt.output);
    line_reader_done(&attempt.noise);
    json_decref(attempt.last_word);
    json_decref(attempt.wishes);
    free(attempt.outbox);
    return ok;
}

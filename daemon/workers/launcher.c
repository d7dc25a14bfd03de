/* The job's thread starts mpirun and follows it, passing events and commits to the run's listener
 * as if the run were in this process.
 *
 * MPI has no time-outs, so a hang is detected here: no worker gets past a batch without the others,
 * so the leader's count of batches stops rising and it falls silent. */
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
#include "base/stop.h"
#include "base/text.h"
#include "checkpoint/model_dir.h"
#include "daemon/host/log.h"
#include "daemon/workers/mpirun.h"
#include "daemon/workers/wire.h"

enum {
    POLL_MS = 20,
    LOGGED_LINES_MAX = 100,
};

/* How long the workers may be silent once a stop is urgent, and once they have sent the result. */
static const double hurried_seconds = 60, exit_seconds = 5;
/* How long a stop waits before the signal is sent, and for workers that are still starting. */
static const double signal_seconds = 0.1, starting_seconds = 1;
static const double first_delay_seconds = 0.25, longest_delay_seconds = 60;

struct mpirun_session {
    struct launch *launch;
    const struct run_setup *setup;
    struct mpirun mpirun;
    struct line_reader output, diagnostics;
    char *outbox; /* the text that mpirun has yet to read */
    json_t *control_message;
    double heard_at, stop_seen_at; /* the latter is 0 until then */
    bool started;                  /* the leader has sent a message */
    bool hurried, signalled;

    json_t *result; /* the message with the result or the error */
    size_t logged_lines;
    char excerpt[400]; /* the start of mpirun's other output, for an error message */
};

static const char *program_of(const struct mpirun_session *session) {
    return session->launch->workers > 1 ? "mpirun" : "traind-worker";
}

static void post(struct mpirun_session *session, const char *kind, json_t *body) {
    char *line = wire_line(kind, body), *before = session->outbox;
    session->outbox = text_new("%s%s", before ? before : "", line);
    free(before);
    free(line);
}

static void send_outbox(const struct mpirun_session *session) {
    size_t length = strlen(session->outbox);
    ssize_t sent = length ? send(session->mpirun.input, session->outbox, length, MSG_NOSIGNAL) : 0;
    if (sent > 0)
        memmove(session->outbox, session->outbox + sent, length - (size_t)sent + 1);
}

/* Workers on other hosts get as many threads as those here. With more they would only wait. */
static size_t per_worker(const struct launch *launch, size_t threads) {
    return size_max(threads / cluster_local_workers(launch->cluster, launch->workers), 1);
}

static void post_control_message(struct mpirun_session *session) {
    const struct run_control *control = session->setup->control;
    json_t *control_message =
        wire_control_message(control, per_worker(session->launch, control->threads));
    if (!json_equal(control_message, session->control_message))
        post(session, "wishes", json_incref(control_message));
    json_decref(session->control_message);
    session->control_message = control_message;
}

/* Open MPI 4 calls itself mpirun, and 5 prterun. */
static bool mpirun_says(const char *line, const char *words) {
    const char *rest = text_after(line, "mpirun");
    rest = rest ? rest : text_after(line, "prterun");
    return rest && text_after(rest, words);
}

static void on_diagnostic(void *context, const char *line) {
    struct mpirun_session *session = context;
    if (!line[strspn(line, "- \t\r")] || strstr(line, ": Forwarding signal") ||
        session->logged_lines++ >= LOGGED_LINES_MAX)
        return;
    log_warning("job %s: %s: %s", session->setup->owner, program_of(session), line);
    if (mpirun_says(line, " noticed") || mpirun_says(line, " detected"))
        *session->excerpt = '\0'; /* what came before is the same for every failure */
    text_append(session->excerpt, sizeof session->excerpt, " %s", line);
}

static void commit(struct mpirun_session *session) {
    const struct run_listener *listener = &session->setup->listener;
    struct error error;
    bool ok = listener->commit(listener->context, &error);
    post_control_message(session); /* the pruning that follows needs to know what to spare */
    post(session, "committed", ok ? json_null() : wire_error(&error));
}

static void on_output(void *context, const char *line) {
    struct mpirun_session *session = context;
    const struct run_setup *setup = session->setup;
    json_t *message = wire_parse(line), *body;
    struct event event;
    if (!message) {
        on_diagnostic(session, line);
        return;
    }
    if ((body = json_object_get(message, "status")))
        wire_read_status(body, setup->control);
    else if ((body = json_object_get(message, "event")) && wire_read_event(body, &event))
        setup->listener.on_event(setup->listener.context, &event);
    else if (json_object_get(message, "commit"))
        commit(session);
    else if (!session->result)
        session->result = json_incref(message);
    json_decref(message);
    session->started = true;
    session->heard_at = clock_monotonic();
}

static double silence_limit_seconds(const struct mpirun_session *session) {
    double timeout = (double)session->launch->cluster->timeout_seconds;
    if (session->result)
        return exit_seconds;
    return session->hurried ? fmin(timeout, hurried_seconds) : timeout;
}

static bool listen_once(struct mpirun_session *session) {
    bool heard = line_reader_pump(&session->output, on_output, session);
    return line_reader_pump(&session->diagnostics, on_diagnostic, session) || heard;
}

/* The leader tells the others of a stop between steps. To abandon a long step each must hear of it
 * by itself, through the signal. Returns false to give up on workers that have not started in time,
 * since they have nothing to save. */
static bool pass_on_stop(struct mpirun_session *session) {
    if (!session->setup->control->stop || session->signalled || session->result)
        return true;
    if (session->stop_seen_at == 0)
        session->stop_seen_at = clock_monotonic();
    double waited = clock_monotonic() - session->stop_seen_at;
    if (session->started && waited > signal_seconds) {
        kill(session->mpirun.pid, WORKER_STOP_SIGNAL);
        session->signalled = true;
    }
    return session->started || waited < starting_seconds;
}

/* Returns false if mpirun falls silent, or is given up on, before it ends. */
static bool follow(struct mpirun_session *session) {
    session->heard_at = clock_monotonic();
    while (!mpirun_has_ended(&session->mpirun)) {
        post_control_message(session);
        send_outbox(session);
        struct pollfd streams[] = {{session->output.fd, POLLIN}, {session->diagnostics.fd, POLLIN}};
        (void)poll(streams, COUNT_OF(streams), POLL_MS);
        listen_once(session);
        if (session->launch->hurried && !session->hurried) {
            session->hurried = true;
            session->heard_at = clock_monotonic();
        }
        if (!pass_on_stop(session) ||
            clock_monotonic() - session->heard_at > silence_limit_seconds(session))
            return false;
    }
    return true;
}

static bool fail_lost(const struct mpirun_session *session, bool ended, struct error *error) {
    int status = session->mpirun.status;
    if (!ended) {
        error_set(error, ERROR_WORKER_LOST, "the workers made no progress for %.0f seconds",
                  silence_limit_seconds(session));
        return fail_hint(
            error, "if loading the data or one step takes that long, raise traind's --mpi-timeout");
    }
    error_set(error, ERROR_WORKER_LOST, "%s ended with %s %d%s%s", program_of(session),
              WIFSIGNALED(status) ? "signal" : "status",
              WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status),
              *session->excerpt ? ":" : "", session->excerpt);
    return fail_hint(error, "the daemon's log has all that %s said", program_of(session));
}

static bool conclude(const struct mpirun_session *session, bool ended, struct run_result *result,
                     struct error *error) {
    const json_t *success = json_object_get(session->result, "result");
    if (!session->result && !session->signalled && !ended && session->stop_seen_at > 0)
        return fail_stopped(error);
    if (!session->result)
        return fail_lost(session, ended, error);
    if (!success) {
        wire_read_error(json_object_get(session->result, "error"), error);
        return false;
    }
    const char *reason = json_string_value(json_object_get(success, "reason"));
    char *kept = session->launch->reason;
    text_format(kept, sizeof session->launch->reason, "%s", reason ? reason : "");
    *result = (struct run_result){reason ? kept : NULL,
                                  json_deep_copy(json_object_get(success, "post_eval"))};
    return true;
}

/* A leader that has been killed, with its job or its daemon, takes a moment to release its lock. */
static void await_lock(const char *model_dir) {
    double deadline = clock_monotonic() + exit_seconds;
    while (model_dir_is_locked(model_dir) && clock_monotonic() < deadline)
        clock_sleep(POLL_MS / 1e3);
}

/* Each loss is followed by a longer wait, so that a host has time to come back. */
static bool back_off(size_t losses, const struct run_control *control, struct error *error) {
    double delay = losses ? first_delay_seconds * pow(4, (double)losses - 1) : 0;
    double deadline = clock_monotonic() + fmin(delay, longest_delay_seconds);
    while (!control->stop && clock_monotonic() < deadline)
        clock_sleep(POLL_MS / 1e3);
    return check_stop(&control->stop, error);
}

bool launcher_run(struct launch *launch, const struct run_setup *setup, struct run_result *result,
                  struct error *error) {
    struct mpirun_session session = {.launch = launch, .setup = setup};
    await_lock(setup->model_dir);
    if (!back_off(launch->losses, setup->control, error) ||
        !mpirun_check(launch->cluster, launch->workers, SIZE_MAX, error) ||
        !folder_make(setup->model_dir, error) ||
        !mpirun_start(&session.mpirun, launch->cluster, launch->workers, launch->devices, error))
        return false;
    session.output.fd = session.mpirun.output;
    session.diagnostics.fd = session.mpirun.diagnostics;
    post(&session, "orders",
         wire_start_message(setup, launch->roots, launch->parent,
                            per_worker(launch, setup->max_threads)));

    bool ended = follow(&session);
    mpirun_stop(&session.mpirun);
    while (listen_once(&session))
        continue;
    close(session.mpirun.input);
    await_lock(setup->model_dir);

    bool ok = conclude(&session, ended, result, error);
    line_reader_done(&session.output);
    line_reader_done(&session.diagnostics);
    json_decref(session.result);
    json_decref(session.control_message);
    free(session.outbox);
    return ok;
}

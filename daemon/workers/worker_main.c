/* The leader has the daemon on its standard input and output; see wire.h. The run sends messages
 * from its own threads, and one more thread reads the daemon's messages and sends the status. That
 * thread ends the process if the daemon goes away, and mpirun then ends the other workers. */
#include "daemon/workers/worker_main.h"

#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "daemon/files/pin.h"
#include "daemon/workers/mpi_world.h"
#include "daemon/workers/mpirun.h"
#include "daemon/workers/wire.h"
#include "run/run.h"

enum {
    STATUS_MS = 100
};

struct daemon_link {
    struct run_control control;
    atomic_bool closing;
    pthread_t listener;
    struct line_reader input; /* the listener's */

    sem_t answered;
    json_t *_Atomic answer; /* the start message, or the answer to a commit */

    pthread_mutex_t lock; /* for standard output and `status` */
    json_t *status;       /* the last that was sent */
};

/* It is global because a signal handler has no context. */
static struct run_control *signalled;

static void on_stop_signal(int number) {
    (void)number;
    signalled->stop = true;
}

static void write_message(const char *kind, json_t *body) {
    char *line = wire_line(kind, body);
    struct error error;
    if (!file_write_all(STDOUT_FILENO, "the daemon", line, strlen(line), &error))
        _exit(EXIT_FAILURE);
    free(line);
}

/* Takes `body`. The status goes first, if it has changed, and without a `kind` it goes alone. */
static void send_message(struct daemon_link *link, const char *kind, json_t *body) {
    pthread_mutex_lock(&link->lock);
    json_t *status = wire_status(&link->control);
    if (link->status && !json_equal(status, link->status)) {
        json_object_update(link->status, status);
        write_message("status", json_incref(status));
    }
    json_decref(status);
    if (kind)
        write_message(kind, body);
    pthread_mutex_unlock(&link->lock);
}

static void on_line(void *context, const char *line) {
    struct daemon_link *link = context;
    json_t *message = wire_parse(line), *control_message = json_object_get(message, "wishes");
    if (control_message) {
        wire_read_control_message(control_message, &link->control);
        json_decref(message);
    } else if (message) {
        link->answer = message;
        sem_post(&link->answered);
    }
}

static void *listen_to_daemon(void *context) {
    struct daemon_link *link = context;
    while (!link->closing) {
        if (poll(&(struct pollfd){link->input.fd, POLLIN}, 1, STATUS_MS) > 0)
            line_reader_pump(&link->input, on_line, link);
        if (link->input.fd < 0)
            _exit(EXIT_FAILURE);
        send_message(link, NULL, NULL);
    }
    return NULL;
}

/* Returns the body of the next answer, as a new reference. */
static json_t *await_answer(struct daemon_link *link, const char *kind) {
    while (sem_wait(&link->answered) != 0)
        continue;
    json_t *answer = link->answer, *body = json_incref(json_object_get(answer, kind));
    json_decref(answer);
    return body;
}

static void on_event(void *link, const struct event *event) {
    send_message(link, "event", wire_event(event));
}

static bool commit(void *link, struct error *error) {
    send_message(link, "commit", json_null());
    json_t *failure = await_answer(link, "committed");
    bool ok = json_is_null(failure);
    if (!ok)
        wire_read_error(failure, error);
    json_decref(failure);
    return ok;
}

/* The daemon has made the folder, so a leader that does not see it would save where nobody
 * looks. */
static bool check_leader(const struct run_setup *setup, struct error *error) {
    if (!collective_leads(setup->collective) || file_exists(setup->model_dir))
        return true;
    error_set(error, ERROR_NOT_FOUND, "worker 0 runs on a host that does not have %s",
              setup->model_dir);
    return fail_hint(error, "put the daemon's own host first in --mpi-hosts");
}

/* Paths are confined as in the daemon, which has pinned all that there is to pin. */
static bool run(struct run_setup *setup, const struct roots *roots, const char *parent,
                struct run_result *result, struct error *error) {
    struct job_record record = {.model_dir =
                                    text_new("%s", setup->model_dir + strlen(roots->runs) + 1)};
    text_format(record.id, sizeof record.id, "%s", setup->owner);
    text_format(record.parent, sizeof record.parent, "%s", parent);
    struct pin pin;
    pin_init(&pin, roots, &record, setup->spec, PIN_DRY_RUN);
    setup->opener = &pin.opener;
    bool ok = collective_agree(setup->collective, check_leader(setup, error), error) &&
              run_execute(setup, result, error);
    setup->opener = NULL;
    pin_done(&pin);
    free(record.model_dir);
    return ok;
}

static json_t *receive_start_message(struct daemon_link *link, struct collective *collective) {
    json_t *received = collective_leads(collective) ? await_answer(link, "orders") : NULL;
    char *own = json_dumps(received, JSON_COMPACT);
    char *text = collective_broadcast_text(collective, own ? own : "");
    json_t *start_message = json_loads(text, 0, NULL);
    free(text);
    free(own);
    json_decref(received);
    return start_message;
}

static void run_and_report(struct daemon_link *link, struct collective *collective) {
    json_t *start_message = receive_start_message(link, collective);
    struct run_setup setup = {
        .control = &link->control, .listener = {on_event, commit, link}, .collective = collective};
    struct roots *roots;
    const char *parent;
    if (!wire_read_start_message(start_message, &setup, &roots, &parent))
        _exit(EXIT_FAILURE);

    pthread_mutex_lock(&link->lock);
    link->status = json_object(); /* so that the first is sent */
    pthread_mutex_unlock(&link->lock);

    struct run_result result = {0};
    struct error error;
    bool ok = run(&setup, roots, parent, &result, &error);
    if (collective_leads(collective))
        send_message(
            link, ok ? "result" : "error",
            ok ? json_pack("{s:s?, s:O}", "reason", result.reason, "post_eval", result.post_eval)
               : wire_error(&error));
    json_decref(result.post_eval);
    roots_free(roots);
    json_decref(start_message);
}

int worker_main(void) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    static struct daemon_link link = {.input = {.fd = STDIN_FILENO},
                                      .lock = PTHREAD_MUTEX_INITIALIZER};
    signalled = &link.control;
    sigaction(WORKER_STOP_SIGNAL,
              &(struct sigaction){.sa_handler = on_stop_signal, .sa_flags = SA_RESTART}, NULL);
    struct mpi_world world;
    struct error error;
    if (!mpi_world_join(&world, &error)) {
        fprintf(stderr, "traind-worker: %s\n", error.message);
        return EXIT_FAILURE;
    }
    sem_init(&link.answered, 0, 0);
    bool leads = collective_leads(world.collective);
    if (leads && pthread_create(&link.listener, NULL, listen_to_daemon, &link) != 0)
        return EXIT_FAILURE;
    run_and_report(&link, world.collective);
    link.closing = true;
    mpi_world_leave(&world);
    if (leads)
        pthread_join(link.listener, NULL);
    line_reader_done(&link.input);
    json_decref(link.status);
    return EXIT_SUCCESS;
}

int worker_exec(char *const *command) {
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    execvp(*command, command);
    perror(*command);
    return EXIT_FAILURE;
}

/* traind: serves the API and runs jobs until it is told to stop. */
#include <assert.h>
#include <jansson.h>
#include <signal.h>
#include <stdlib.h>

#include "api/server.h"
#include "base/memory.h"
#include "daemon/daemon.h"
#include "daemon/log.h"

enum {
    EXIT_USAGE = 2,
    DRAIN_CHECK_MS = 5,
};

static const int stop_signals[] = {SIGTERM, SIGINT};

struct program {
    uv_loop_t loop;
    struct daemon *daemon;
    struct server *server;
    uv_signal_t signals[COUNT_OF(stop_signals)];
    uv_timer_t drain;
};

static void on_drain_check(uv_timer_t *timer) {
    struct program *program = timer->data;
    if (!daemon_busy(program->daemon) && !server_busy(program->server))
        uv_stop(&program->loop);
}

static void on_stop_signal(uv_signal_t *handle, int number) {
    (void)number;
    struct program *program = handle->data;
    if (uv_is_active((uv_handle_t *)&program->drain))
        return;
    log_line("stopping");
    server_stop(program->server);
    scheduler_stop(program->daemon->scheduler);
    uv_timer_start(&program->drain, on_drain_check, DRAIN_CHECK_MS, DRAIN_CHECK_MS);
}

static bool serve(struct program *program, struct error *error) {
    uv_timer_init(&program->loop, &program->drain);
    program->drain.data = program;
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        uv_signal_init(&program->loop, &program->signals[i]);
        program->signals[i].data = program;
        uv_signal_start(&program->signals[i], on_stop_signal, stop_signals[i]);
    }

    const char *url = server_url(program->server);
    bool ok = state_dir_announce(program->daemon->state, url, error);
    if (ok) {
        log_line("listening on %s, with %zu threads for jobs", url, program->daemon->threads);
        scheduler_start(program->daemon->scheduler);
        uv_run(&program->loop, UV_RUN_DEFAULT);
    }

    uv_close((uv_handle_t *)&program->drain, NULL);
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++)
        uv_close((uv_handle_t *)&program->signals[i], NULL);
    return ok;
}

static bool run(const struct config *config, struct error *error) {
    struct program program = {0};
    int status = uv_loop_init(&program.loop);
    if (status != 0)
        return fail_errno(error, -status, "cannot make an event loop");

    program.daemon = daemon_open(&program.loop, config, error);
    if (program.daemon)
        program.server = server_open(program.daemon, config, error);
    bool ok = program.server && serve(&program, error);

    server_close(program.server);
    daemon_close(program.daemon);
    uv_run(&program.loop, UV_RUN_DEFAULT);
    status = uv_loop_close(&program.loop);
    assert(status == 0);
    return ok;
}

int main(int argc, char **argv) {
    struct config config;
    struct error error;
    if (!config_read(&config, argc, argv, &error)) {
        log_line("%s (see traind --help)", error.message);
        return EXIT_USAGE;
    }
    if (config.help) {
        config_print_help(stdout);
        return EXIT_SUCCESS;
    }
    if (config.version) {
        puts("traind " TRAIND_VERSION);
        return EXIT_SUCCESS;
    }

    /* A client that hangs up, or a file that outgrows its limit, is an error and not the end. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    json_object_seed(0);
    if (run(&config, &error))
        return EXIT_SUCCESS;
    log_line("%s%s%s", error.message, *error.hint ? "; " : "", error.hint);
    return EXIT_FAILURE;
}

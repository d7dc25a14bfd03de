/* traind: serves the API and runs jobs until it is told to stop. */
#include <assert.h>
#include <jansson.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "api/server.h"
#include "base/memory.h"
#include "daemon/cmd/heap.h"
#include "daemon/daemon.h"
#include "daemon/host/log.h"
#include "daemon/host/systemd.h"
#include "kernels/kernels.h"

enum {
    EXIT_USAGE = 2,
    DRAIN_CHECK_MS = 5,
    /* While jobs save, systemd is asked for this much more time, again and again up to the most. */
    EXTENSION_SECONDS = 30,
    EXTENSIONS_MAX = 60,
    EXTEND_EVERY_MS = 10000,
    /* The hard limit can be a billion, and some programs that mpirun starts close each in turn. */
    DESCRIPTORS_WANTED = 1 << 20,
};

static const int handled_signals[] = {SIGTERM, SIGINT, SIGHUP};

/* Files are read on a pool's thread. Only if all are good does the loop apply them. */
struct reload {
    struct pool_task task;
    bool under_way, again;
    bool ok;
    struct error error;
    struct config config;
    struct tokens tokens;
    struct certificate *certificate;
};

struct program {
    int argc;
    char **argv;
    struct config config; /* as at the start */
    uv_loop_t loop;
    struct daemon *daemon;
    struct server *server;
    uv_signal_t signals[COUNT_OF(handled_signals)];
    uv_timer_t watchdog, drain, extend;
    unsigned extensions;
    bool stopping;
    struct reload reload;
};

/* Reloading */

static void read_settings(void *context, size_t worker) {
    (void)worker;
    struct program *program = context;
    struct reload *reload = &program->reload;
    const struct config *config = &reload->config;
    reload->ok = config_read(&reload->config, program->argc, program->argv, &reload->error) &&
                 roots_check_secret(program->daemon->roots, config->tls_key, &reload->error);
    if (reload->ok && config->tls_cert && program->config.tls_cert) {
        reload->certificate = certificate_open(config->tls_cert, config->tls_key, &reload->error);
        reload->ok = reload->certificate != NULL;
    }
    /* Last, because it may write a new token, which must then take effect. */
    reload->ok = reload->ok &&
                 state_dir_read_tokens(program->daemon->state, &reload->tokens, &reload->error);
}

static void start_reload(struct program *program);

static void apply_settings(void *context) {
    struct program *program = context;
    struct reload *reload = &program->reload;
    if (reload->ok) {
        program->daemon->state->tokens = reload->tokens;
        if (reload->certificate)
            server_set_certificate(program->server, reload->certificate);
        daemon_set_budget(program->daemon, &reload->config);
        config_warn_of_restart(&program->config, &reload->config);
        log_line("reloaded");
    } else {
        certificate_close(reload->certificate);
        log_error("cannot reload, so nothing changes: %s", reload->error.message);
    }
    if (!program->stopping)
        systemd_ready(server_url(program->server), reload->ok ? NULL : reload->error.message);
    config_done(&reload->config);
    reload->under_way = false;
    if (reload->again && !program->stopping)
        start_reload(program);
}

static void start_reload(struct program *program) {
    struct reload *reload = &program->reload;
    if (reload->under_way) {
        reload->again = true; /* the files may have changed since they were read */
        return;
    }
    *reload = (struct reload){
        .task = {.run = read_settings, .on_done = apply_settings, .context = program}};
    reload->under_way = pool_submit(program->daemon->pools[POOL_READS], &reload->task);
    if (reload->under_way)
        systemd_reloading();
    else
        log_error("cannot reload now: too many requests are under way");
}

/* Stopping */

static void on_drain_check(uv_timer_t *timer) {
    struct program *program = timer->data;
    if (!daemon_busy(program->daemon) && !server_busy(program->server) &&
        !program->reload.under_way)
        uv_stop(&program->loop);
}

static void on_extend(uv_timer_t *timer) {
    struct program *program = timer->data;
    systemd_extend_timeout(EXTENSION_SECONDS);
    if (++program->extensions == EXTENSIONS_MAX)
        uv_timer_stop(timer);
}

static void start_stopping(struct program *program) {
    program->stopping = true;
    log_line("stopping");
    systemd_stopping();
    server_stop(program->server);
    daemon_stop(program->daemon);
    uv_timer_start(&program->extend, on_extend, 0, EXTEND_EVERY_MS);
    uv_timer_start(&program->drain, on_drain_check, DRAIN_CHECK_MS, DRAIN_CHECK_MS);
}

/* Running */

static void on_signal(uv_signal_t *handle, int number) {
    struct program *program = handle->data;
    if (!program->stopping)
        (number == SIGHUP ? start_reload : start_stopping)(program);
}

static void warn_of_old_blas(void) {
    const struct kernels *kernels = kernels_best();
    const char *wanted = kernels_blas_wanted_core(kernels);
    if (wanted)
        log_warning(
            "OpenBLAS takes this processor for one without %s (%s), so traind's own kernels "
            "do all matrix products; OPENBLAS_CORETYPE=%s in the environment, or a newer "
            "OpenBLAS, brings it back for the few at which it is faster",
            kernels->name, kernels_blas_name(), wanted);
}

static bool serve(struct program *program, struct error *error) {
    uv_timer_t *const timers[] = {&program->watchdog, &program->drain, &program->extend};
    for (size_t i = 0; i < COUNT_OF(timers); i++) {
        uv_timer_init(&program->loop, timers[i]);
        timers[i]->data = program;
    }
    for (size_t i = 0; i < COUNT_OF(handled_signals); i++) {
        uv_signal_init(&program->loop, &program->signals[i]);
        program->signals[i].data = program;
        uv_signal_start(&program->signals[i], on_signal, handled_signals[i]);
    }

    const char *url = server_url(program->server);
    bool ok = state_dir_announce(program->daemon->state, url, error);
    if (ok) {
        warn_of_old_blas();
        log_line("listening on %s, with %zu threads for jobs", url, program->config.threads);
        systemd_ready(url, NULL);
        systemd_watch(&program->watchdog);
        scheduler_start(program->daemon->scheduler);
        uv_run(&program->loop, UV_RUN_DEFAULT);
    }

    for (size_t i = 0; i < COUNT_OF(timers); i++)
        uv_close((uv_handle_t *)timers[i], NULL);
    for (size_t i = 0; i < COUNT_OF(handled_signals); i++)
        uv_close((uv_handle_t *)&program->signals[i], NULL);
    return ok;
}

/* The usual soft limit of 1,024 is for the sake of select, which nothing here calls. */
static void raise_descriptor_limit(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= DESCRIPTORS_WANTED)
        return;
    limit.rlim_cur = size_min(limit.rlim_max, DESCRIPTORS_WANTED);
    (void)setrlimit(RLIMIT_NOFILE, &limit);
}

static bool run(struct program *program, struct error *error) {
    /* A client that hangs up, or a file that outgrows its limit, is an error and not the end. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGHUP, SIG_IGN); /* until there is something to reload */
    raise_descriptor_limit();
    json_object_seed(0);
    int status = uv_loop_init(&program->loop);
    if (status != 0)
        return fail_errno(error, -status, "cannot make an event loop");

    program->daemon = daemon_open(&program->loop, &program->config, error);
    if (program->daemon)
        program->server = server_open(program->daemon, &program->config, error);
    bool ok = program->server && serve(program, error);

    server_close(program->server);
    daemon_close(program->daemon);
    uv_run(&program->loop, UV_RUN_DEFAULT);
    server_free(program->server);
    status = uv_loop_close(&program->loop);
    assert(status == 0);
    return ok;
}

int main(int argc, char **argv) {
    heap_init();
    struct program program = {.argc = argc, .argv = argv};
    struct error error;
    int status = EXIT_SUCCESS;
    log_init();
    if (!config_read(&program.config, argc, argv, &error)) {
        log_error("%s (see traind --help)", error.message);
        status = EXIT_USAGE;
    } else if (program.config.help) {
        config_print_help(stdout);
    } else if (program.config.version) {
        puts("traind " TRAIND_VERSION);
    } else if (!run(&program, &error)) {
        log_error("%s%s%s", error.message, *error.hint ? "; " : "", error.hint);
        status = EXIT_FAILURE;
    }
    config_done(&program.config);
    return status;
}

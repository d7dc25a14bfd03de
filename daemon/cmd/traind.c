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
    struct access_tokens tokens;
    struct certificate *certificate;
};

struct traind_process {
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

static void read_settings(void *context, size_t thread) {
    (void)thread;
    struct traind_process *process = context;
    struct reload *reload = &process->reload;
    const struct config *config = &reload->config;
    reload->ok = config_read(&reload->config, process->argc, process->argv, &reload->error) &&
                 roots_check_secret(process->daemon->roots, config->tls_key, &reload->error);
    if (reload->ok && config->tls_cert && process->config.tls_cert) {
        reload->certificate = certificate_open(config->tls_cert, config->tls_key, &reload->error);
        reload->ok = reload->certificate != NULL;
    }
    /* Last, because it may write a new token, which must then take effect. */
    reload->ok = reload->ok &&
                 state_dir_read_tokens(process->daemon->state, &reload->tokens, &reload->error);
}

static void start_reload(struct traind_process *process);

static void apply_settings(void *context) {
    struct traind_process *process = context;
    struct reload *reload = &process->reload;
    if (reload->ok) {
        process->daemon->state->tokens = reload->tokens;
        if (reload->certificate)
            server_set_certificate(process->server, reload->certificate);
        daemon_set_budget(process->daemon, &reload->config);
        config_warn_of_restart(&process->config, &reload->config);
        log_line("reloaded");
    } else {
        certificate_close(reload->certificate);
        log_error("cannot reload, so nothing changes: %s", reload->error.message);
    }
    if (!process->stopping)
        systemd_ready(server_url(process->server), reload->ok ? NULL : reload->error.message);
    config_done(&reload->config);
    reload->under_way = false;
    if (reload->again && !process->stopping)
        start_reload(process);
}

static void start_reload(struct traind_process *process) {
    struct reload *reload = &process->reload;
    if (reload->under_way) {
        reload->again = true; /* the files may have changed since they were read */
        return;
    }
    *reload = (struct reload){
        .task = {.run = read_settings, .on_done = apply_settings, .context = process}};
    reload->under_way = pool_submit(process->daemon->pools[POOL_READS], &reload->task);
    if (reload->under_way)
        systemd_reloading();
    else
        log_error("cannot reload now: too many requests are under way");
}

/* Stopping */

static void on_drain_check(uv_timer_t *timer) {
    struct traind_process *process = timer->data;
    if (!daemon_busy(process->daemon) && !server_busy(process->server) &&
        !process->reload.under_way)
        uv_stop(&process->loop);
}

static void on_extend(uv_timer_t *timer) {
    struct traind_process *process = timer->data;
    systemd_extend_timeout(EXTENSION_SECONDS);
    if (++process->extensions == EXTENSIONS_MAX)
        uv_timer_stop(timer);
}

static void start_stopping(struct traind_process *process) {
    process->stopping = true;
    log_line("stopping");
    systemd_stopping();
    server_stop(process->server);
    daemon_stop(process->daemon);
    uv_timer_start(&process->extend, on_extend, 0, EXTEND_EVERY_MS);
    uv_timer_start(&process->drain, on_drain_check, DRAIN_CHECK_MS, DRAIN_CHECK_MS);
}

/* Running */

static void on_signal(uv_signal_t *handle, int number) {
    struct traind_process *process = handle->data;
    if (!process->stopping)
        (number == SIGHUP ? start_reload : start_stopping)(process);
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

static bool serve(struct traind_process *process, struct error *error) {
    uv_timer_t *const timers[] = {&process->watchdog, &process->drain, &process->extend};
    for (size_t i = 0; i < COUNT_OF(timers); i++) {
        uv_timer_init(&process->loop, timers[i]);
        timers[i]->data = process;
    }
    for (size_t i = 0; i < COUNT_OF(handled_signals); i++) {
        uv_signal_init(&process->loop, &process->signals[i]);
        process->signals[i].data = process;
        uv_signal_start(&process->signals[i], on_signal, handled_signals[i]);
    }

    const char *url = server_url(process->server);
    bool ok = state_dir_announce(process->daemon->state, url, error);
    if (ok) {
        warn_of_old_blas();
        log_line("listening on %s, with %zu threads for jobs", url, process->config.threads);
        systemd_ready(url, NULL);
        systemd_watch(&process->watchdog);
        scheduler_start(process->daemon->scheduler);
        uv_run(&process->loop, UV_RUN_DEFAULT);
    }

    for (size_t i = 0; i < COUNT_OF(timers); i++)
        uv_close((uv_handle_t *)timers[i], NULL);
    for (size_t i = 0; i < COUNT_OF(handled_signals); i++)
        uv_close((uv_handle_t *)&process->signals[i], NULL);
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

static bool run(struct traind_process *process, struct error *error) {
    /* A client that hangs up, or a file that outgrows its limit, is an error and not the end. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGHUP, SIG_IGN); /* until there is something to reload */
    raise_descriptor_limit();
    json_object_seed(0);
    int status = uv_loop_init(&process->loop);
    if (status != 0)
        return fail_errno(error, -status, "cannot make an event loop");

    process->daemon = daemon_open(&process->loop, &process->config, error);
    if (process->daemon)
        process->server = server_open(process->daemon, &process->config, error);
    bool ok = process->server && serve(process, error);

    server_close(process->server);
    daemon_close(process->daemon);
    uv_run(&process->loop, UV_RUN_DEFAULT);
    server_free(process->server);
    status = uv_loop_close(&process->loop);
    assert(status == 0);
    return ok;
}

int main(int argc, char **argv) {
    heap_init();
    struct traind_process process = {.argc = argc, .argv = argv};
    struct error error;
    int status = EXIT_SUCCESS;
    log_init();
    if (!config_read(&process.config, argc, argv, &error)) {
        log_error("%s (see traind --help)", error.message);
        status = EXIT_USAGE;
    } else if (process.config.help) {
        config_print_help(stdout);
    } else if (process.config.version) {
        puts("traind " TRAIND_VERSION);
    } else if (!run(&process, &error)) {
        log_error("%s%s%s", error.message, *error.hint ? "; " : "", error.hint);
        status = EXIT_FAILURE;
    }
    config_done(&process.config);
    return status;
}

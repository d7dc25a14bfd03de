/* The daemon's settings, from its command line and its configuration file. */
#pragma once

#include <stddef.h>
#include <stdio.h>

#include "base/error.h"

enum {
    DATA_ROOTS_MAX = 32,
    OPTIONS_MAX = 32,
};

/* Where and how the workers of a job are started. */
struct cluster {
    const char *hosts;       /* as mpirun's --host takes them; NULL to run them here */
    size_t slots, own_slots; /* on all of those, and on the first, which is this machine */
    const char *options;     /* more words for mpirun, or NULL */
    size_t timeout_seconds, restarts;
};

/* How many of a job's workers count against this machine's budget. */
static inline size_t cluster_local_workers(const struct cluster *cluster, size_t workers) {
    return cluster->hosts && cluster->own_slots < workers ? cluster->own_slots : workers;
}

/* Text is borrowed from the arguments or from `file_text`. Paths are NULL unless given. */
struct config {
    const char *file;
    const char *state_dir;
    const char *data_roots[DATA_ROOTS_MAX];
    size_t data_root_count;
    const char *runs_root;
    char host[256];
    char port[sizeof "65535"];
    const char *socket;
    const char *tls_cert, *tls_key;
    const char *notify_url, *notify_secret_file;
    bool no_auth;
    size_t client_timeout_seconds;
    size_t threads;
    size_t keep_metric_rows, keep_events;
    size_t memory_bytes;
    size_t upload_limit_bytes, cache_limit_bytes;
    size_t min_run_seconds, queue_limit;
    struct cluster cluster;
    bool help, version;

    char *file_text;
    char *given[OPTIONS_MAX]; /* each option's values as they were spelled, or NULL */
};

/* Reads the arguments, and then the file that they name. Blocks. Whatever the result, the caller
 * ends `config` with config_done. */
bool config_read(struct config *config, int argc, char *const *argv, struct error *error);
void config_done(struct config *config);

/* Takes in, once, the contents of the file `name`. Options that are given already stay. */
bool config_parse(struct config *config, const char *name, const char *text, size_t size,
                  struct error *error);

/* Logs each option that differs in `next` and cannot change while the daemon runs. */
void config_warn_of_restart(const struct config *config, const struct config *next);

void config_print_help(FILE *out);

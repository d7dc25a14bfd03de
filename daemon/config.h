/* The daemon's settings, from its command line. */
#pragma once

#include <stddef.h>
#include <stdio.h>

#include "base/error.h"

enum {
    DATA_ROOTS_MAX = 32
};

/* Text is borrowed from the arguments. */
struct config {
    const char *state_dir;
    const char *data_roots[DATA_ROOTS_MAX];
    size_t data_root_count;
    const char *runs_root; /* or NULL for the default */
    char host[256];
    char port[sizeof "65535"];
    size_t threads;
    size_t memory_bytes; /* or 0 for the default */
    bool help, version;
};

bool config_read(struct config *config, int argc, char *const *argv, struct error *error);
void config_print_help(FILE *out);

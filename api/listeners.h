/* The listening sockets: those that systemd passed on, and those that the settings ask for. */
#pragma once

#include "daemon/config.h"

enum {
    LISTENERS_MAX = 16
};

struct listeners {
    struct listener {
        int fd;     /* does not block */
        bool local; /* a Unix socket */
    } items[LISTENERS_MAX];
    size_t count;
    char url[128];           /* of the first one on TCP */
    const char *socket_file; /* to remove at the end, or NULL */
};

/* A TCP socket from systemd replaces --listen, and a Unix one replaces --socket. Blocks, and
 * borrows from `config`. The caller calls listeners_close whatever the result. */
bool listeners_open(struct listeners *listeners, const struct config *config, struct error *error);
void listeners_close(struct listeners *listeners);

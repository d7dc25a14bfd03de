/* The HTTP server, which runs on the daemon's loop. traind's main function opens and closes it. */
#pragma once

#include "api/certificate.h"
#include "daemon/daemon.h"

struct server;

/* Listens at once. Borrows `daemon` and `config`. Blocks. */
struct server *server_open(struct daemon *daemon, const struct config *config, struct error *error);

/* Such as "http://127.0.0.1:8470". */
const char *server_url(const struct server *server);

/* Takes `certificate`, and uses it for new connections. Only for a server that was opened with
 * TLS. */
void server_set_certificate(struct server *server, struct certificate *certificate);

/* Refuses new requests from now on, and lets none wait for a job any longer. */
void server_stop(struct server *server);
/* Whether a request has yet to be answered. */
bool server_busy(const struct server *server);
/* Close it only when it is not busy. The loop must then run to its end before server_free. */
void server_close(struct server *server);
void server_free(struct server *server);

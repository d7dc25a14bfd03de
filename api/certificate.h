/* A TLS certificate with its key. Each connection keeps a reference to the one that it began with,
 * so a reload disturbs no connection. One thread at a time. */
#pragma once

#include <gnutls/gnutls.h>

#include "base/error.h"

struct certificate;

/* Reads two PEM files and checks that they match. Blocks. */
struct certificate *certificate_open(const char *chain_path, const char *key_path,
                                     struct error *error);

/* Makes `session` present the certificate. Returns another reference, which must last as long as
 * the session. */
struct certificate *certificate_present(struct certificate *certificate, gnutls_session_t session);

/* Gives up one reference. */
void certificate_close(struct certificate *certificate);

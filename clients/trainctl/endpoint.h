/* Finding the daemon: by flags, then the environment, then ./state, then the packaged service. */
#pragma once

#include "base/file.h"

/* Where the user says that the daemon is, by flags or by the environment. Any may be NULL. */
struct endpoint_options {
    const char *url, *token, *socket, *state_dir;
};

struct endpoint {
    char url[1024];        /* without a slash at its end */
    char token[1024];      /* or empty */
    const char *socket;    /* or NULL */
    const char *state_dir; /* where `url` is from, or NULL */
    bool token_given;      /* by the user, and not by the state folder */
};

/* Fails with ERROR_NOT_FOUND if there is no daemon, and with another code for bad usage. */
bool endpoint_find(struct endpoint *endpoint, const struct endpoint_options *flags,
                   struct error *error);

/* Reads the state folder again, if there is one, since a daemon that restarts may change its
 * port. */
bool endpoint_refresh(struct endpoint *endpoint, struct error *error);

/* Whether the daemon is on this machine, and so is reached without a proxy. */
bool endpoint_is_local(const struct endpoint *endpoint);

/* Who may do what. Loop thread. */
#pragma once

#include "api/request.h"

/* Whether the request has the `needed` access. If not, it has its reply. */
bool auth_check(struct request *request, enum access needed);

/* Whether a name or a numeric address means this machine, whatever DNS says. */
bool host_is_loopback(const char *host);

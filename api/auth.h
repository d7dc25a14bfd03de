/* Authentication: whether a request may use its route. Loop thread. */
#pragma once

#include "api/request.h"

/* Whether the request has the `needed` access. If not, its reply is set to a refusal. */
bool auth_check(struct request *request, enum access needed);

/* Whether a name or a numeric address means this machine, whatever DNS says. */
bool host_is_loopback(const char *host);

/* What the API keeps count of for /metrics. Loop thread. */
#pragma once

#include "api/request.h"

/* Counts a response under the request's method and route. */
void prometheus_count(const struct request *request, unsigned status);

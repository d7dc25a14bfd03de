/* What the API keeps count of for /metrics. Loop thread. */
#pragma once

#include "api/request.h"

/* Counts an answer under the request's route. */
void prometheus_count(const struct request *request, unsigned status);

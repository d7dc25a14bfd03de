/* The kind of job that has `sweep` in its spec. */
#pragma once

#include "daemon/jobs/kind.h"

extern const struct job_kind sweep_kind;

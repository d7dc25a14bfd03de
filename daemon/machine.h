/* What this process may use of the machine. */
#pragma once

#include <stddef.h>

/* The processors in the affinity mask, or fewer if a cgroup's quota says so. At least 1. Blocks. */
size_t machine_threads(void);

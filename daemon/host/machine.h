/* What this process may use of the machine. */
#pragma once

#include <stddef.h>

/* The processors in the affinity mask, or fewer if a cgroup's quota says so. At least 1. Blocks. */
size_t machine_threads(void);

/* What jobs may plan on: most of the machine's memory, or of a cgroup's limit if that is less. The
 * rest is for the daemon, the page cache and what plans leave out. Blocks. */
size_t machine_memory_bytes(void);

/* A bounded folder of files that are worked out from users' data and can always be made again. */
#pragma once

#include <stdint.h>

#define CACHE_DEFAULT_BYTES ((uint64_t)10 << 30)

/* The folder is made when it is first needed. */
struct cache {
    const char *folder;
    uint64_t max_bytes; /* the least recently used entries go first; with 0 none is kept */
};

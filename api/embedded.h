/* Files that cmake/Embed.cmake builds into the program. */
#pragma once

#include <stddef.h>

/* An array of them ends with one that has no name. */
struct embedded_file {
    const char *name;
    const char *bytes; /* with a zero after them */
    size_t size_bytes;
};

extern const struct embedded_file dashboard_files[], openapi_files[];

/* The files and folders that programs leave among a user's own. */
#pragma once

#include <stdbool.h>

/* Whether it starts with a dot, or is an archiver's, a file server's or a file manager's. */
bool name_is_litter(const char *name);

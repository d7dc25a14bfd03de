/* The store's tables, as the list of migrations that builds them. */
#pragma once

#include <stddef.h>

/* The version that this release writes. An empty file has version 0. */
size_t schema_version(void);

/* The statements that take a store from version `from` to the next. */
const char *schema_migration(size_t from);

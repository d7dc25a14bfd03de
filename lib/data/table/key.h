/* The key of a table in the cache: a hash of the bytes of its files and of the settings that decide
 * their cells. Hashing is many times faster than converting, and unlike a file's size and time it
 * cannot miss a change. Both functions read every file to its end. Any thread. */
#pragma once

#include "data/cache.h"
#include "data/table/reader.h"

bool table_key_make(const struct table_input *input, struct cache_key *key, struct error *error);

/* Fails if the files have changed since `key` was made. Without this check after a conversion, the
 * rows of new contents could be kept under the key of the old. */
bool table_key_confirm(const struct table_input *input, struct cache_key key, struct error *error);

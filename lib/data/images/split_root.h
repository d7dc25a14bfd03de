/* Detects a path that names a data set's top folder, whose `train` and `val` would be taken for
 * classes. */
#pragma once

#include "data/images/listing.h"

/* Returns advice on what to give in place of the listed `path`, or NULL if its classes are not
 * named like splits. The caller frees it. */
char *split_root_advice(const struct listing *listing, const char *path);

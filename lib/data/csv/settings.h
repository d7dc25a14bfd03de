/* The keys of a `csv` source. */
#pragma once

#include "base/keys.h"

/* Zeroed, it leaves everything to be found out from the files. Pointers borrow from the spec. */
struct csv_settings {
    json_t *path; /* a string, or a list of them */
};

extern const struct key csv_keys[];

/* The Range header of RFC 9110, for a single range of bytes. */
#pragma once

#include <stdint.h>

struct range {
    uint64_t start, length;
};

enum range_kind {
    RANGE_WHOLE, /* no header, or one that is ignored: malformed, several ranges, or other units */
    RANGE_PART,
    RANGE_UNSATISFIABLE,
};

/* What `header`, which may be NULL, asks for of `size` bytes. Sets `*part` only for RANGE_PART. */
enum range_kind range_parse(const char *header, uint64_t size, struct range *part);

/* Reads the orientation, which is the only EXIF tag that changes what an image shows. Any
 * thread. */
#include <stdint.h>
#include <string.h>

#include "data/images/codec.h"

enum {
    HEADER_BYTES = 8,
    ENTRY_BYTES = 12, /* a tag, a type, a count and the value */
    TAG_ORIENTATION = 0x112,
    TYPE_SHORT = 3,
    TYPE_LONG = 4,
};

static uint32_t read_number(const unsigned char *at, size_t bytes, bool big_endian) {
    uint32_t number = 0;
    for (size_t i = 0; i < bytes; i++)
        number = number << 8 | at[big_endian ? i : bytes - 1 - i];
    return number;
}

unsigned exif_orientation(const unsigned char *tiff, size_t size) {
    if (size < HEADER_BYTES || (memcmp(tiff, "MM\0*", 4) != 0 && memcmp(tiff, "II*\0", 4) != 0))
        return 1;
    const bool big = *tiff == 'M';
    size_t at = read_number(tiff + 4, 4, big);
    if (at > size - 2)
        return 1;
    size_t entries = read_number(tiff + at, 2, big);
    for (at += 2; entries > 0 && size - at >= ENTRY_BYTES; entries--, at += ENTRY_BYTES) {
        uint32_t type = read_number(tiff + at + 2, 2, big);
        if (read_number(tiff + at, 2, big) != TAG_ORIENTATION ||
            (type != TYPE_SHORT && type != TYPE_LONG))
            continue;
        uint32_t value = read_number(tiff + at + 8, type == TYPE_SHORT ? 2 : 4, big);
        return value >= 1 && value <= 8 ? value : 1;
    }
    return 1;
}

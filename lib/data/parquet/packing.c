/* Runs are the format's "RLE/bit-packing hybrid". The host is little-endian. */
#include "data/parquet/packing.h"

#include "base/memory.h"

enum {
    BLOCK_VALUES_MAX = 1 << 24
};

/* Some writers leave out the padding of the last packed run. */
void runs_advance(struct run_decoder *runs) {
    const uint64_t header = bytes_take_varint(&runs->bytes), length = (header & UINT32_MAX) >> 1;
    runs->index = 0;
    runs->is_packed = header & 1;
    if (runs->is_packed) {
        const size_t size = size_min(length * runs->width, bytes_left(&runs->bytes));
        runs->packed = bytes_split(&runs->bytes, size);
        runs->count = runs->width ? size * 8 / runs->width : length * 8;
    } else {
        runs->repeated = bytes_take_number(&runs->bytes, (runs->width + 7) / 8);
        runs->count = length;
    }
    if (runs->count == 0 || runs->bytes.failed) {
        bytes_fail(&runs->bytes);
        *runs = (struct run_decoder){runs->bytes, runs->width, .count = 1};
    }
}

static void start_miniblock(struct delta_decoder *deltas) {
    if (bytes_left(&deltas->widths) == 0) {
        deltas->least_delta = (uint64_t)bytes_take_zigzag(&deltas->bytes);
        deltas->widths = bytes_split(&deltas->bytes, deltas->miniblocks);
    }
    deltas->width = (unsigned)bytes_take_number(&deltas->widths, 1);
    const size_t needed = size_min(deltas->left, deltas->miniblock_values) * deltas->width;
    if (deltas->width > 64 || size_div_up(needed, 8) > bytes_left(&deltas->bytes)) {
        bytes_fail(&deltas->bytes);
        deltas->width = 0;
    }
    const size_t size = deltas->miniblock_values * deltas->width / 8;
    deltas->packed = bytes_split(&deltas->bytes, size_min(size, bytes_left(&deltas->bytes)));
    deltas->index = 0;
}

struct delta_decoder deltas_split(struct byte_cursor *bytes) {
    const uint64_t block_values = bytes_take_varint(bytes), miniblocks = bytes_take_varint(bytes);
    const uint64_t count = bytes_take_varint(bytes), first = (uint64_t)bytes_take_zigzag(bytes);
    const uint64_t each = miniblocks ? block_values / miniblocks : 0;
    if (each == 0 || each % 8 || block_values > BLOCK_VALUES_MAX)
        bytes_fail(bytes);
    const struct delta_decoder deltas = {.bytes = *bytes,
                                         .miniblocks = miniblocks,
                                         .miniblock_values = each,
                                         .left = count,
                                         .last = first,
                                         .widths = bytes_over(bytes->at, 0),
                                         .index = each};
    struct delta_decoder ahead = deltas;
    for (ahead.left -= count > 0; ahead.left && !ahead.bytes.failed;) {
        start_miniblock(&ahead);
        ahead.left -= size_min(ahead.left, each);
    }
    *bytes = ahead.bytes;
    return deltas;
}

uint64_t deltas_next(struct delta_decoder *deltas) {
    if (deltas->left == 0 || deltas->bytes.failed) {
        bytes_fail(&deltas->bytes);
        return 0;
    }
    if (deltas->has_begun) {
        if (deltas->index == deltas->miniblock_values)
            start_miniblock(deltas);
        deltas->last +=
            deltas->least_delta + bits_at(deltas->packed, deltas->index++, deltas->width);
    }
    deltas->has_begun = true;
    deltas->left--;
    return deltas->last;
}

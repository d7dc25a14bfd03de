/* Decodes BMP files: 1 to 8 bits a pixel with a palette, plain or run-length encoded, and 16, 24 or
 * 32 bits. The format has no library of its own. Rows are usually stored bottom-up, so the reader
 * seeks to each in turn. Only a run-length encoded image is held whole, as palette indices. */
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "data/images/palette.h"

/* Sizes and offsets in the file's two headers. */
enum {
    FILE_HEADER_BYTES = 14,
    CORE_HEADER_BYTES = 12, /* OS/2's, with sides of 16 bits and colours of 3 bytes */
    INFO_HEADER_BYTES = 40,
    ALPHA_HEADER_BYTES = 56, /* the first with a mask for alpha */
    HEADER_MAX_BYTES = 124,
    AT_PIXELS_OFFSET = 10,
    AT_COMPRESSION = 16,
    AT_COLOUR_COUNT = 32,
    AT_MASKS = 40,
};

enum bmp_compression {
    UNCOMPRESSED,
    RUNS_OF_8_BITS,
    RUNS_OF_4_BITS,
    BIT_FIELDS,
};

/* What follows a count of 0 in an image of runs. Any other byte counts the indices that follow. */
enum run_escape {
    END_OF_ROW,
    END_OF_IMAGE,
    JUMP,
};

struct bmp_reader {
    struct decoding *decoding;
    unsigned char header[HEADER_MAX_BYTES]; /* zero past its end */
    size_t header_bytes, pixels_offset, bits;
    uint32_t compression;
    bool from_top;
    uint32_t masks[4]; /* of red, green, blue and alpha */
    struct palette palette;
    struct arena runs; /* unpacked, in the file's order of rows */
};

static bool has_palette(const struct bmp_reader *reader) {
    return reader->bits <= 8;
}

static bool has_runs(const struct bmp_reader *reader) {
    return reader->compression == RUNS_OF_8_BITS || reader->compression == RUNS_OF_4_BITS;
}

static bool is_supported(const struct bmp_reader *reader) {
    const size_t bits = reader->bits;
    switch (reader->compression) {
    case UNCOMPRESSED:
        return bits == 1 || bits == 2 || bits == 4 || (bits > 0 && bits <= 32 && bits % 8 == 0);
    case RUNS_OF_8_BITS:
        return bits == 8;
    case RUNS_OF_4_BITS:
        return bits == 4;
    case BIT_FIELDS:
        return bits == 16 || bits == 24 || bits == 32;
    default:
        return false;
    }
}

static bool read_headers(struct bmp_reader *reader) {
    unsigned char start[FILE_HEADER_BYTES + 4];
    if (!decoding_read(reader->decoding, start, sizeof start))
        return false;
    reader->pixels_offset = little_endian(start + AT_PIXELS_OFFSET, 4);
    reader->header_bytes = little_endian(start + FILE_HEADER_BYTES, 4);
    if (reader->header_bytes != CORE_HEADER_BYTES &&
        (reader->header_bytes < INFO_HEADER_BYTES || reader->header_bytes > HEADER_MAX_BYTES))
        return decoding_blame(reader->decoding, "its header is of an unknown kind");
    return decoding_read(reader->decoding, reader->header + 4, reader->header_bytes - 4);
}

static bool read_layout(struct bmp_reader *reader) {
    const unsigned char *header = reader->header;
    const size_t side_bytes = reader->header_bytes == CORE_HEADER_BYTES ? 2 : 4;
    const int64_t width = (int32_t)little_endian(header + 4, side_bytes),
                  height = (int32_t)little_endian(header + 4 + side_bytes, side_bytes);
    reader->bits = little_endian(header + 6 + 2 * side_bytes, 2);
    reader->compression = little_endian(header + AT_COMPRESSION, 4);
    reader->from_top = height < 0;
    if (width <= 0 || height == 0)
        return decoding_blame(reader->decoding, "it has no pixels");
    reader->decoding->picture =
        (struct picture){.height = (size_t)llabs(height), .width = (size_t)width, .orientation = 1};
    return is_supported(reader) ||
           decoding_blame(reader->decoding, "its depth or compression is not supported");
}

static bool read_palette(struct bmp_reader *reader) {
    const size_t entry_bytes = reader->header_bytes == CORE_HEADER_BYTES ? 3 : 4;
    const size_t most = (size_t)1 << reader->bits,
                 stated = little_endian(reader->header + AT_COLOUR_COUNT, 4),
                 count = stated ? size_min(stated, most) : most;
    for (size_t i = 0; i < count; i++) {
        unsigned char entry[4];
        if (!decoding_read(reader->decoding, entry, entry_bytes))
            return false;
        for (size_t c = 0; c < 3; c++)
            reader->palette.colours[i][c] = entry[2 - c];
    }
    /* Some writers forget the palette in the pixels' offset. */
    if (reader->pixels_offset == FILE_HEADER_BYTES + reader->header_bytes)
        reader->pixels_offset += count * entry_bytes;
    reader->decoding->picture.samples = palette_samples(&reader->palette);
    return true;
}

/* The shortest header is followed by the masks that the longer ones hold. */
static bool read_masks(struct bmp_reader *reader) {
    static const uint32_t of_16_bits[] = {0x7c00, 0x3e0, 0x1f},
                          of_more[] = {0xff0000, 0xff00, 0xff};
    const bool stated = reader->compression == BIT_FIELDS;
    unsigned char *masks = reader->header + AT_MASKS;
    if (stated && reader->header_bytes == INFO_HEADER_BYTES &&
        !decoding_read(reader->decoding, masks, sizeof of_more))
        return false;
    for (size_t c = 0; stated && c < (reader->header_bytes >= ALPHA_HEADER_BYTES ? 4 : 3); c++)
        reader->masks[c] = little_endian(masks + 4 * c, 4);
    if (!(reader->masks[0] | reader->masks[1] | reader->masks[2]))
        memcpy(reader->masks, reader->bits == 16 ? of_16_bits : of_more, sizeof of_more);
    reader->decoding->picture.samples = reader->masks[3] ? SAMPLES_RGB_ALPHA : SAMPLES_RGB;
    return true;
}

static bool read_header(struct bmp_reader *reader) {
    if (!read_headers(reader) || !read_layout(reader) ||
        !(has_palette(reader) ? read_palette(reader) : read_masks(reader)))
        return false;
    struct picture *picture = &reader->decoding->picture;
    picture->decoder_bytes = picture->width * (4 + (has_runs(reader) ? picture->height : 0));
    return decoding_describe(reader->decoding);
}

static bool seek(const struct bmp_reader *reader, size_t offset) {
    return fseeko(reader->decoding->file->stream, (off_t)(reader->pixels_offset + offset),
                  SEEK_SET) == 0 ||
           decoding_blame(reader->decoding, CUT_SHORT);
}

static unsigned char index_at(const unsigned char *packed, size_t at, size_t bits) {
    return (unsigned char)(packed[at * bits / 8] >> (8 - bits - at * bits % 8) & ((1 << bits) - 1));
}

/* Runs */

struct run_cursor {
    size_t x, y;
};

/* What reaches past the end of the row is dropped. */
static void put_indices(struct bmp_reader *reader, struct run_cursor *cursor,
                        const unsigned char *packed, size_t count) {
    const size_t width = reader->decoding->picture.width;
    for (size_t i = 0; i < count && cursor->x < width; i++)
        reader->runs.base[cursor->y * width + cursor->x++] = index_at(packed, i, reader->bits);
}

static bool read_run(struct bmp_reader *reader, struct run_cursor *cursor) {
    unsigned char pair[2], bytes[UINT8_MAX + 1];
    if (!decoding_read(reader->decoding, pair, sizeof pair))
        return false;
    if (pair[0] > 0) {
        memset(bytes, pair[1], pair[0]);
        put_indices(reader, cursor, bytes, pair[0]);
    } else if (pair[1] == END_OF_ROW) {
        *cursor = (struct run_cursor){0, cursor->y + 1};
    } else if (pair[1] == END_OF_IMAGE) {
        cursor->y = reader->decoding->picture.height;
    } else if (pair[1] == JUMP) {
        if (!decoding_read(reader->decoding, bytes, 2))
            return false;
        *cursor = (struct run_cursor){cursor->x + bytes[0], cursor->y + bytes[1]};
    } else {
        if (!decoding_read(reader->decoding, bytes, 2 * size_div_up(pair[1] * reader->bits, 16)))
            return false;
        put_indices(reader, cursor, bytes, pair[1]);
    }
    return true;
}

static bool unpack_runs(struct bmp_reader *reader) {
    struct decoding *decoding = reader->decoding;
    const size_t width = decoding->picture.width, pixels = decoding->picture.height * width;
    bool ok =
        arena_init(&reader->runs, pixels, decoding->file->name, decoding->error) && seek(reader, 0);
    for (struct run_cursor cursor = {0}; ok && cursor.y * width + cursor.x < pixels;)
        ok = read_run(reader, &cursor);
    return ok;
}

/* Rows */

/* Works from the last pixel backwards, so that no index is overwritten before it is read. */
static void spread_indices(unsigned char *stored, size_t pixels, size_t bits) {
    for (size_t x = pixels; x-- > 0;)
        stored[x] = index_at(stored, x, bits);
}

static void split_fields(unsigned char *row, const unsigned char *stored,
                         const struct bmp_reader *reader) {
    const size_t width = reader->decoding->picture.width, bytes = reader->bits / 8,
                 channels = reader->masks[3] ? 4 : 3;
    for (size_t x = 0; x < width; x++) {
        const uint32_t pixel = little_endian(stored + x * bytes, bytes);
        for (size_t c = 0; c < channels; c++) {
            const uint64_t mask = reader->masks[c];
            *row++ = mask ? (unsigned char)((pixel & mask) * 255 / mask) : 0;
        }
    }
}

/* `y` counts in the file's order, and `stored` has room for 4 bytes a pixel. */
static bool read_row(unsigned char *row, unsigned char *stored, const struct bmp_reader *reader,
                     size_t y) {
    const struct picture *picture = &reader->decoding->picture;
    const size_t bytes = size_div_up(picture->width * reader->bits, 8);
    if (has_runs(reader)) {
        palette_look_up(row, reader->runs.base + y * picture->width, picture->width,
                        &reader->palette, picture->samples);
        return decoding_check_stop(reader->decoding);
    }
    if (!seek(reader, y * size_round_up(bytes, 4)) ||
        !decoding_read(reader->decoding, stored, bytes))
        return false;
    if (has_palette(reader)) {
        spread_indices(stored, picture->width, reader->bits);
        palette_look_up(row, stored, picture->width, &reader->palette, picture->samples);
    } else {
        split_fields(row, stored, reader);
    }
    return true;
}

static bool read_rows(struct bmp_reader *reader) {
    struct decoding *decoding = reader->decoding;
    const size_t height = decoding->picture.height;
    unsigned char *row = decoding_begin(decoding, 1),
                  *stored = memory_new(decoding->picture.width, 4);
    bool ok = row && (!has_runs(reader) || unpack_runs(reader));
    for (size_t y = 0; ok && y < height; y++) {
        ok = read_row(row, stored, reader, reader->from_top ? y : height - 1 - y);
        if (ok)
            decoding_take(decoding, row);
    }
    free(stored);
    return ok;
}

bool codec_read_bmp(struct decoding *decoding) {
    struct bmp_reader reader = {decoding};
    bool ok = read_header(&reader) && (decoding->only_header || read_rows(&reader));
    arena_done(&reader.runs);
    return ok;
}

/* Each codec is one call to its library, into a buffer that bounds what a page can unpack to. Sizes
 * fit an int, since pages are limited. */
#include "data/parquet/codecs.h"

#include <brotli/decode.h>
#include <lz4.h>
#include <snappy-c.h>
#include <string.h>
#include <zlib.h>
#include <zstd.h>

#include "base/memory.h"

static bool unpack_plain(char *out, size_t size, struct byte_cursor in) {
    memcpy(out, in.at, size_min(size, bytes_left(&in)));
    return size == bytes_left(&in);
}

static bool unpack_snappy(char *out, size_t size, struct byte_cursor in) {
    size_t written = size;
    return snappy_uncompress((const char *)in.at, bytes_left(&in), out, &written) == SNAPPY_OK &&
           written == size;
}

/* A page may have several gzip members. */
static bool unpack_gzip(char *out, size_t size, struct byte_cursor in) {
    z_stream stream = {.next_in = (Bytef *)in.at, .avail_in = (uInt)bytes_left(&in)};
    stream.next_out = (Bytef *)out;
    stream.avail_out = (uInt)size;
    if (inflateInit2(&stream, 32 + MAX_WBITS) != Z_OK)
        return false;
    int status;
    while ((status = inflate(&stream, Z_FINISH)) == Z_STREAM_END && stream.avail_in)
        (void)inflateReset(&stream);
    inflateEnd(&stream);
    return status == Z_STREAM_END && stream.avail_out == 0;
}

static bool unpack_brotli(char *out, size_t size, struct byte_cursor in) {
    size_t written = size;
    return BrotliDecoderDecompress(bytes_left(&in), in.at, &written, (uint8_t *)out) ==
               BROTLI_DECODER_RESULT_SUCCESS &&
           written == size;
}

static bool unpack_zstd(char *out, size_t size, struct byte_cursor in) {
    return ZSTD_decompress(out, size, in.at, bytes_left(&in)) == size;
}

static bool unpack_lz4_block(char *out, size_t size, struct byte_cursor in) {
    return LZ4_decompress_safe((const char *)in.at, out, (int)bytes_left(&in), (int)size) ==
           (int)size;
}

/* Each block follows its two sizes, big-endian. */
static bool unpack_hadoop_lz4(char *out, size_t size, struct byte_cursor in) {
    while (bytes_left(&in)) {
        const size_t unpacked = __builtin_bswap32((uint32_t)bytes_take_number(&in, 4));
        const size_t packed = __builtin_bswap32((uint32_t)bytes_take_number(&in, 4));
        const struct byte_cursor block = bytes_split(&in, packed);
        if (in.failed || unpacked > size || !unpack_lz4_block(out, unpacked, block))
            return false;
        out += unpacked;
        size -= unpacked;
    }
    return size == 0;
}

/* The format never said which of the two its first LZ4 codec is, and writers have used both. */
static bool unpack_old_lz4(char *out, size_t size, struct byte_cursor in) {
    return unpack_hadoop_lz4(out, size, in) || unpack_lz4_block(out, size, in);
}

static const struct parquet_codec codecs[] = {
    {"none", unpack_plain},    {"Snappy", unpack_snappy},
    {"gzip", unpack_gzip},     {"LZO"},
    {"Brotli", unpack_brotli}, {"LZ4", unpack_old_lz4},
    {"zstd", unpack_zstd},     {"LZ4", unpack_lz4_block},
};

const struct parquet_codec *parquet_codec_of(uint64_t number) {
    return number < COUNT_OF(codecs) ? &codecs[number] : NULL;
}

/* Encodings. A byte order mark or a pattern of zeros shows UTF-16. Otherwise the first character
 * beyond ASCII decides between UTF-8 and Windows-1252, however late it comes. iconv is not used, as
 * it needs modules that small containers leave out. */
#include "data/csv/decoder.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/memory.h"
#include "data/stream.h"

enum {
    RAW_BYTES = DECODER_READ_MAX_BYTES / 3, /* no byte becomes more than three */
    CHARACTER_MAX_BYTES = 4,
    SNIFF_BYTES = 1024,
};

struct decoder {
    struct stream *stream;
    XXH3_state_t *fingerprint;
    enum csv_encoding encoding;
    bool ended, stuck;
    size_t at, size;
    unsigned char raw[RAW_BYTES];
};

/* Windows-1252 from 0x80 to 0x9f; elsewhere it is Latin-1. */
static const uint16_t windows_1252[32] = {
    0x20ac, 0x0081, 0x201a, 0x0192, 0x201e, 0x2026, 0x2020, 0x2021, 0x02c6, 0x2030, 0x0160,
    0x2039, 0x0152, 0x008d, 0x017d, 0x008f, 0x0090, 0x2018, 0x2019, 0x201c, 0x201d, 0x2022,
    0x2013, 0x2014, 0x02dc, 0x2122, 0x0161, 0x203a, 0x0153, 0x009d, 0x017e, 0x0178};

static const struct {
    const char *magic, *what;
} other_formats[] = {
    {"PK\3\4", "an xlsx workbook or a zip archive"},
    {"\xd0\xcf\x11\xe0", "an xls workbook"},
    {"PAR1\x15", "a Parquet file"},
    {"\x93NUMPY", "an npy file"},
    {"\x28\xb5\x2f\xfd", "compressed with zstd"},
    {"\xfd\x37zXZ", "compressed with xz"},
    {"BZh91AY", "compressed with bzip2"},
    {"\x1f\x8b", "compressed twice"},
    {"%PDF-", "a PDF file"},
    {"SQLite format 3", "an SQLite database"},
};

static bool refill(struct decoder *decoder, struct error *error) {
    size_t kept = decoder->size - decoder->at, count;
    memmove(decoder->raw, decoder->raw + decoder->at, kept);
    if (!stream_read_some(decoder->stream, decoder->raw + kept, RAW_BYTES - kept, &count, error))
        return false;
    XXH3_64bits_update(decoder->fingerprint, decoder->raw + kept, count);
    decoder->at = 0;
    decoder->size = kept + count;
    decoder->ended = decoder->size < RAW_BYTES;
    return true;
}

static bool starts_with(const struct decoder *decoder, const char *bytes) {
    return decoder->size >= strlen(bytes) && memcmp(decoder->raw, bytes, strlen(bytes)) == 0;
}

static void sniff_encoding(struct decoder *decoder) {
    static const char *const marks[] = {
        [CSV_UTF8] = "\xef\xbb\xbf", [CSV_UTF16_LITTLE] = "\xff\xfe", [CSV_UTF16_BIG] = "\xfe\xff"};
    for (enum csv_encoding encoding = CSV_UTF8; encoding < COUNT_OF(marks); encoding++)
        if (starts_with(decoder, marks[encoding])) {
            decoder->at = strlen(marks[encoding]);
            decoder->encoding = decoder->encoding ? decoder->encoding : encoding;
        }
    if (decoder->encoding)
        return;
    /* In any script, the separators, digits and line ends have a zero as their high byte. */
    size_t size = size_min(decoder->size, SNIFF_BYTES), zeros[2] = {0};
    for (size_t i = 0; i < size; i++)
        zeros[i % 2] += decoder->raw[i] == 0;
    if (zeros[0] + zeros[1] < 2 || (zeros[0] + zeros[1]) * 16 < size)
        return;
    if (zeros[1] > 8 * zeros[0])
        decoder->encoding = CSV_UTF16_LITTLE;
    else if (zeros[0] > 8 * zeros[1])
        decoder->encoding = CSV_UTF16_BIG;
}

static bool is_utf16(const struct decoder *decoder) {
    return decoder->encoding == CSV_UTF16_LITTLE || decoder->encoding == CSV_UTF16_BIG;
}

static uint32_t unit_at(const struct decoder *decoder, size_t at) {
    bool big = decoder->encoding == CSV_UTF16_BIG;
    return (uint32_t)decoder->raw[at + !big] << 8 | decoder->raw[at + big];
}

static bool check_is_text(const struct decoder *decoder, const char *name, struct error *error) {
    const char *what = NULL;
    for (size_t i = 0; i < COUNT_OF(other_formats); i++)
        if (starts_with(decoder, other_formats[i].magic))
            what = other_formats[i].what;
    size_t size = size_min(decoder->size, SNIFF_BYTES), step = is_utf16(decoder) ? 2 : 1;
    size_t controls = 0, zeros = 0;
    for (size_t i = decoder->at; i + step <= size; i += step) {
        uint32_t c = step == 2 ? unit_at(decoder, i) : decoder->raw[i];
        zeros += c == 0;
        controls += (c > 1 && c < '\t') || (c > '\r' && c < 0x1a); /* 1 may separate cells */
    }
    if (!what && (controls * step * 50 > size || zeros * step * 2 > size))
        what = "a binary file";
    if (!what)
        return true;
    error_set(error, ERROR_BAD_DATA, "%s is %s, not a CSV file", name, what);
    return fail_hint(error, "save the table as CSV or TSV, plain or gzip");
}

struct decoder *decoder_open(const struct opener *opener, const char *name,
                             enum csv_encoding encoding, struct error *error) {
    struct decoder *decoder = memory_new(1, sizeof *decoder);
    decoder->encoding = encoding;
    decoder->fingerprint = XXH3_createState();
    if (!decoder->fingerprint)
        abort();
    XXH3_64bits_reset(decoder->fingerprint);
    decoder->stream = stream_open(opener, name, error);
    if (decoder->stream && refill(decoder, error)) {
        sniff_encoding(decoder);
        if (check_is_text(decoder, name, error))
            return decoder;
    }
    decoder_close(decoder);
    return NULL;
}

void decoder_close(struct decoder *decoder) {
    if (!decoder)
        return;
    stream_close(decoder->stream);
    XXH3_freeState(decoder->fingerprint);
    free(decoder);
}

/* Each of these takes a character and returns its length in bytes, or 0 if it is not valid. */
static size_t take_utf8(const struct decoder *decoder, uint32_t *out) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *raw = decoder->raw + decoder->at;
    size_t length = *raw >= 0xf0 ? 4 : *raw >= 0xe0 ? 3 : 2;
    if (*raw < 0xc0 || *raw > 0xf4 || length > decoder->size - decoder->at)
        return 0;
    uint32_t c = *raw & (0x7f >> length);
    for (size_t i = 1; i < length; i++) {
        if ((raw[i] & 0xc0) != 0x80)
            return 0;
        c = c << 6 | (raw[i] & 0x3f);
    }
    *out = c;
    return c < least[length] || c > 0x10ffff || (c & ~0x7ffU) == 0xd800 ? 0 : length;
}

static size_t take_utf16(const struct decoder *decoder, uint32_t *out) {
    size_t left = decoder->size - decoder->at;
    if (left < 2)
        return 0;
    uint32_t high = *out = unit_at(decoder, decoder->at);
    if ((high & 0xf800) != 0xd800)
        return 2;
    uint32_t low = left < 4 ? 0 : unit_at(decoder, decoder->at + 2);
    *out = 0x10000 + ((high & 0x3ff) << 10 | (low & 0x3ff));
    return high < 0xdc00 && (low & 0xfc00) == 0xdc00 ? 4 : 0;
}

static size_t take(struct decoder *decoder, uint32_t *out) {
    if (is_utf16(decoder))
        return take_utf16(decoder, out);
    unsigned char byte = decoder->raw[decoder->at];
    if (byte >= 0x80 && !decoder->encoding)
        decoder->encoding = take_utf8(decoder, out) ? CSV_UTF8 : CSV_WINDOWS_1252;
    if (byte >= 0x80 && decoder->encoding == CSV_UTF8)
        return take_utf8(decoder, out);
    *out = byte >= 0x80 && byte < 0xa0 ? windows_1252[byte - 0x80] : byte;
    return 1;
}

/* A zero is padding, and so is the end-of-file mark of DOS. */
static char *put_utf8(char *out, uint32_t c) {
    if (c < 0x80) {
        *out = (char)(c == 0 || c == 0x1a ? ' ' : c);
        return out + 1;
    }
    size_t length = c < 0x800 ? 2 : c < 0x10000 ? 3 : 4;
    for (size_t i = length - 1; i > 0; i--, c >>= 6)
        out[i] = (char)(0x80 | (c & 0x3f));
    *out = (char)(0xf00 >> length | c);
    return out + length;
}

/* Copies eight bytes at a time while they need no change. */
static size_t copy_ascii(char *out, const unsigned char *raw, size_t size) {
    const uint64_t ones = 0x0101010101010101;
    size_t done = 0;
    for (uint64_t bytes; done + sizeof bytes <= size; done += sizeof bytes) {
        memcpy(&bytes, raw + done, sizeof bytes);
        if ((bytes | (bytes - ones) | ((bytes ^ 0x1a * ones) - ones)) & 0x80 * ones)
            break;
        memcpy(out + done, &bytes, sizeof bytes);
    }
    return done;
}

bool decoder_read(struct decoder *decoder, char *out, size_t *count, struct error *error) {
    if (!decoder->ended && !refill(decoder, error))
        return false;
    char *next = out;
    size_t end = decoder->ended ? decoder->size : decoder->size - CHARACTER_MAX_BYTES;
    while (decoder->at < end && !decoder->stuck) {
        size_t length = 0;
        if (!is_utf16(decoder))
            length = copy_ascii(next, decoder->raw + decoder->at, end - decoder->at);
        next += length;
        uint32_t c;
        if (!length && (length = take(decoder, &c)))
            next = put_utf8(next, c);
        decoder->at += length;
        decoder->stuck = length == 0;
    }
    *count = (size_t)(next - out);
    return true;
}

bool decoder_is_stuck(const struct decoder *decoder) {
    return decoder->stuck;
}

enum csv_encoding decoder_encoding(const struct decoder *decoder) {
    return decoder->encoding;
}

uint64_t decoder_fingerprint(const struct decoder *decoder) {
    return XXH3_64bits_digest(decoder->fingerprint);
}

/* iconv converts. Where no encoding is given, a byte order mark or a pattern of zeros shows UTF-16,
 * and otherwise the first character beyond ASCII decides between UTF-8 and Windows-1252. */
#include "data/csv/decoder.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <xxhash.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "data/stream.h"

#define UTF_8 "UTF-8"
#define WINDOWS_1252 "Windows-1252"
#define UTF_8_MARK "\xef\xbb\xbf"

enum {
    RAW_BYTES = DECODER_READ_MAX_BYTES / 3,
    SNIFF_BYTES = 1024,
};

struct text_decoder {
    const char *name;
    struct stream *stream;
    XXH3_state_t *fingerprint;
    const char *encoding;
    iconv_t converter;
    bool is_undecided; /* no encoding was given, and all has been ASCII */
    bool guessed, started, ended, stuck;
    size_t at, size;
    char raw[RAW_BYTES];
};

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

static iconv_t converter_open(const char *encoding) {
    iconv_t converter = iconv_open(UTF_8, encoding);
    return (intptr_t)converter == -1 ? NULL : converter;
}

/* A slash would start an option, such as one to drop what is not valid. */
bool decoder_knows(const char *encoding) {
    iconv_t converter = strchr(encoding, '/') ? NULL : converter_open(encoding);
    if (converter)
        iconv_close(converter);
    return converter != NULL;
}

static bool set_encoding(struct text_decoder *decoder, const char *encoding, struct error *error) {
    if (decoder->converter)
        iconv_close(decoder->converter);
    decoder->encoding = encoding;
    decoder->converter = converter_open(encoding);
    return decoder->converter ||
           fail_errno(error, errno, "cannot read %s as %s", decoder->name, encoding);
}

static bool is_in(const struct text_decoder *decoder, const char *encoding) {
    return strcasecmp(decoder->encoding, encoding) == 0;
}

static bool refill(struct text_decoder *decoder, struct error *error) {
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

static bool starts_with(const struct text_decoder *decoder, const char *bytes) {
    return decoder->size >= strlen(bytes) && memcmp(decoder->raw, bytes, strlen(bytes)) == 0;
}

/* In any script, the separators, digits and line ends have a zero as their high byte. */
static const char *sniff_utf16(const struct text_decoder *decoder) {
    size_t size = size_min(decoder->size, SNIFF_BYTES), zeros[2] = {0};
    for (size_t i = 0; i < size; i++)
        zeros[i % 2] += decoder->raw[i] == 0;
    if (zeros[0] + zeros[1] < 2 || (zeros[0] + zeros[1]) * 16 < size)
        return NULL;
    return zeros[1] > 8 * zeros[0] ? "UTF-16LE" : zeros[0] > 8 * zeros[1] ? "UTF-16BE" : NULL;
}

/* NULL if the start of the file does not show it. */
static const char *sniff_encoding(const struct text_decoder *decoder) {
    if (starts_with(decoder, UTF_8_MARK))
        return UTF_8;
    if (starts_with(decoder, "\xff\xfe"))
        return "UTF-16LE";
    return starts_with(decoder, "\xfe\xff") ? "UTF-16BE" : sniff_utf16(decoder);
}

static bool fail_not_text(const struct text_decoder *decoder, const char *what,
                          struct error *error) {
    error_set(error, ERROR_BAD_DATA, "%s is %s, not a CSV file", decoder->name, what);
    return fail_hint(error,
                     "a table is CSV or JSON lines, plain or gzip, or Parquet or xlsx. If its "
                     "name does not end in .parquet or .xlsx, give the source's \"format\"");
}

static bool check_format(const struct text_decoder *decoder, struct error *error) {
    for (size_t i = 0; i < COUNT_OF(other_formats); i++)
        if (starts_with(decoder, other_formats[i].magic))
            return fail_not_text(decoder, other_formats[i].what, error);
    return true;
}

static bool check_is_text(const struct text_decoder *decoder, const char *text, size_t size,
                          struct error *error) {
    size_t count = size_min(size, SNIFF_BYTES), controls = 0, zeros = 0;
    for (const char *c = text; c < text + count; c++) {
        zeros += *c == 0;
        controls += (*c > 1 && *c < '\t') || (*c > '\r' && *c < 0x1a); /* 1 may separate cells */
    }
    return (controls * 50 <= count && zeros * 2 <= count) ||
           fail_not_text(decoder, "a binary file", error);
}

struct text_decoder *decoder_open(const struct opener *opener, const char *name,
                                  const char *encoding, struct error *error) {
    struct text_decoder *decoder = memory_new(1, sizeof *decoder);
    decoder->name = name;
    decoder->fingerprint = XXH3_createState();
    if (!decoder->fingerprint)
        abort();
    XXH3_64bits_reset(decoder->fingerprint);
    decoder->stream = stream_open(opener, name, error);
    if (decoder->stream && refill(decoder, error) && check_format(decoder, error)) {
        encoding = encoding ? encoding : sniff_encoding(decoder);
        decoder->is_undecided = !encoding;
        decoder->at = starts_with(decoder, UTF_8_MARK) ? strlen(UTF_8_MARK) : 0;
        if (set_encoding(decoder, encoding ? encoding : UTF_8, error))
            return decoder;
    }
    decoder_close(decoder);
    return NULL;
}

void decoder_close(struct text_decoder *decoder) {
    if (!decoder)
        return;
    if (decoder->converter)
        iconv_close(decoder->converter);
    stream_close(decoder->stream);
    XXH3_freeState(decoder->fingerprint);
    free(decoder);
}

/* The number of bytes at the start that are ASCII. */
static size_t count_ascii(const char *text, size_t size) {
    size_t count = 0;
    for (uint64_t bytes; count + sizeof bytes <= size; count += sizeof bytes) {
        memcpy(&bytes, text + count, sizeof bytes);
        if (bytes & 0x8080808080808080)
            break;
    }
    while (count < size && !(text[count] & 0x80))
        count++;
    return count;
}

/* glibc lets characters beyond U+10FFFF through, and jansson refuses them. */
static size_t count_unicode(const char *text, size_t size) {
    const unsigned char *bytes = (const unsigned char *)text;
    for (size_t i = 0; (i += count_ascii(text + i, size - i)) < size; i++)
        if (bytes[i] > 0xf4 || (bytes[i] == 0xf4 && bytes[i + 1] >= 0x90))
            return i;
    return size;
}

/* The number of bytes at the start that are known to be UTF-8, and so need no converting. Most text
 * is ASCII, so only the runs between that are checked, which is faster than iconv. */
static size_t count_utf8(const char *text, size_t size) {
    size_t count = count_ascii(text, size);
    while (count < size) {
        size_t end = count;
        while (end < size && text[end] & 0x80)
            end++;
        if (!text_is_utf8(text + count, end - count))
            break;
        count = end + count_ascii(text + end, size - end);
    }
    return count;
}

/* Converts as many of the raw bytes as it can, and returns the size of their text. */
static size_t convert(struct text_decoder *decoder, char *text) {
    char *in = decoder->raw + decoder->at;
    size_t in_left = decoder->size - decoder->at;
    size_t copied = is_in(decoder, UTF_8) ? count_utf8(in, in_left) : 0;
    char *out = mempcpy(text, in, copied);
    size_t out_left = DECODER_READ_MAX_BYTES - copied;
    in += copied;
    in_left -= copied;
    while (iconv(decoder->converter, &in, &in_left, &out, &out_left) == SIZE_MAX) {
        if (errno != EILSEQ || !is_in(decoder, WINDOWS_1252)) {
            decoder->stuck = errno == EILSEQ || (errno == EINVAL && decoder->ended);
            break;
        }
        /* Windows reads the five bytes that this encoding leaves out as Latin-1 does. */
        out = mempcpy(out, (char[]){'\xc2', *in++}, 2);
        out_left -= 2;
        in_left--;
    }
    if (decoder->ended && !in_left) /* some encodings hold a letter back for an accent */
        (void)iconv(decoder->converter, NULL, NULL, &out, &out_left);
    decoder->at = decoder->size - in_left;
    size_t size = copied + count_unicode(text + copied, (size_t)(out - text) - copied);
    decoder->stuck |= text + size < out;
    return size;
}

static void replace_with_spaces(char *text, size_t size, char unwanted) {
    for (char *at = text; (at = memchr(at, unwanted, size - (size_t)(at - text)));)
        *at = ' ';
}

static bool read_block(struct text_decoder *decoder, char *out, size_t *count,
                       struct error *error) {
    if (decoder->started && !decoder->ended && !refill(decoder, error))
        return false;
    const size_t start = decoder->at;
    *count = convert(decoder, out);
    decoder->is_undecided = decoder->is_undecided && count_ascii(out, *count) == *count;
    if (decoder->is_undecided && decoder->stuck) {
        if (!set_encoding(decoder, WINDOWS_1252, error))
            return false;
        decoder->guessed = true;
        decoder->is_undecided = decoder->stuck = false;
        decoder->at = start;
        *count = convert(decoder, out);
    }
    if (decoder->started)
        return true;
    decoder->started = true;
    /* iconv leaves a byte order mark in the text if the encoding's name gives the order. */
    const size_t mark = start ? 0 : json_mark_bytes(out, *count);
    memmove(out, out + mark, *count -= mark);
    return check_is_text(decoder, out, *count, error);
}

bool decoder_read(struct text_decoder *decoder, char *out, size_t *count, struct error *error) {
    *count = 0;
    while (*count == 0 && !decoder->stuck && !(decoder->ended && decoder->at == decoder->size))
        if (!read_block(decoder, out, count, error))
            return false;
    /* A zero is padding, and so is the end-of-file mark of DOS. */
    replace_with_spaces(out, *count, '\0');
    replace_with_spaces(out, *count, '\x1a');
    return true;
}

bool decoder_is_stuck(const struct text_decoder *decoder) {
    return decoder->stuck;
}

const char *decoder_encoding(const struct text_decoder *decoder) {
    return decoder->encoding;
}

bool decoder_has_guessed(const struct text_decoder *decoder) {
    return decoder->guessed;
}

uint64_t decoder_fingerprint(const struct text_decoder *decoder) {
    return XXH3_64bits_digest(decoder->fingerprint);
}

bool decoder_is_utf8_file(const struct opener *opener, const char *name, const atomic_bool *stop) {
    struct error ignored;
    struct text_decoder *decoder = decoder_open(opener, name, NULL, &ignored);
    char *text = memory_new(DECODER_READ_MAX_BYTES, 1);
    bool is_utf8 = decoder != NULL;
    for (size_t count = 1; is_utf8 && count && !(stop && atomic_load(stop));)
        is_utf8 = decoder_read(decoder, text, &count, &ignored) && is_in(decoder, UTF_8);
    is_utf8 = is_utf8 && !decoder->stuck && !decoder->is_undecided;
    free(text);
    decoder_close(decoder);
    return is_utf8;
}

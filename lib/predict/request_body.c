/* Unpacking a request's body, and estimating what it takes to read. Any thread. */
#include "predict/request_body.h"

#include <limits.h>
#include <string.h>
#include <strings.h>
#include <zlib.h>

#include "base/json.h"
#include "base/memory.h"

enum {
    GZIP_WINDOW_BITS = 16 + MAX_WBITS,
    UNPACK_BYTES = 16384, /* at a time */
};

bool request_body_is_gzip(const struct request_body *body) {
    return body->size >= 2 && memcmp(body->bytes, "\x1f\x8b", 2) == 0;
}

/* Tapes, block devices and some archivers pad a file with zeros. */
static bool is_padding(const Bytef *bytes, size_t size) {
    return size == 0 || (*bytes == 0 && memcmp(bytes, bytes + 1, size - 1) == 0);
}

bool request_body_unpack(const struct request_body *body, char *out, size_t limit, size_t *size,
                         struct error *error) {
    z_stream stream = {.next_in = (Bytef *)body->bytes, .avail_in = (uInt)body->size};
    if (inflateInit2(&stream, GZIP_WINDOW_BITS) != Z_OK)
        return fail(error, ERROR_NO_MEMORY, "no memory to unpack the body");
    int status = Z_OK;
    for (*size = 0; status == Z_OK && *size <= limit;) {
        Bytef block[UNPACK_BYTES];
        stream.next_out = block;
        stream.avail_out = sizeof block;
        status = inflate(&stream, Z_NO_FLUSH);
        size_t count = sizeof block - stream.avail_out;
        if (out && count <= limit - *size)
            memcpy(out + *size, block, count);
        *size += count;
        if (status == Z_STREAM_END && !is_padding(stream.next_in, stream.avail_in))
            status = inflateReset(&stream); /* another member follows */
    }
    inflateEnd(&stream);
    return status == Z_STREAM_END || *size > limit ||
           fail(error, ERROR_BAD_DATA, "the body is gzip, but damaged or cut short");
}

static const struct {
    const char *name;
    bool json;
} media_types[] = {
    {"application/json", true},
    {"text/csv", false},
    {"text/tab-separated-values", false},
};

bool request_body_is_json(const struct request_body *body) {
    size_t start = json_mark_bytes(body->bytes, body->size);
    while (start < body->size && strchr(" \t\r\n", body->bytes[start]))
        start++;
    if (start == body->size)
        return true; /* which it then fails to be */
    for (size_t i = 0; body->media_type && i < COUNT_OF(media_types); i++)
        if (strncasecmp(body->media_type, media_types[i].name, strlen(media_types[i].name)) == 0)
            return media_types[i].json;
    return body->bytes[start] == '{' || body->bytes[start] == '[';
}

size_t request_body_memory_bytes(const struct request_body *body) {
    /* What each mark stands for in jansson 2.14 and glibc, with the cell that it becomes. */
    static const unsigned short json_costs[UCHAR_MAX + 1] = {
        [','] = 56, ['"'] = 24, [':'] = 64, ['['] = 184, ['{'] = 296};
    static const unsigned short csv_costs[UCHAR_MAX + 1] = {
        [','] = 16, [';'] = 16, ['\t'] = 16, ['|'] = 16, ['\n'] = 32, ['\r'] = 32};
    const unsigned short *costs = request_body_is_json(body) ? json_costs : csv_costs;
    size_t bytes = 2 * body->size;
    for (size_t i = 0; i < body->size; i++)
        bytes += costs[(unsigned char)body->bytes[i]];
    return bytes;
}

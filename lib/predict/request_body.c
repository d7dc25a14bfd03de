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

static bool has_media_type(const struct request_body *body, const char *name) {
    return body->media_type && strncasecmp(body->media_type, name, strlen(name)) == 0;
}

static size_t skip_space(const struct request_body *body, size_t at) {
    while (at < body->size && strchr(" \t\r\n", body->bytes[at]))
        at++;
    return at;
}

/* In one JSON value, no line that ends in "}" is followed by one that starts with "{". */
bool request_body_is_json_lines(const struct request_body *body) {
    if (has_media_type(body, "application/x-ndjson") || has_media_type(body, "application/jsonl"))
        return true;
    const size_t start = skip_space(body, json_mark_bytes(body->bytes, body->size));
    const char *text = body->bytes + start;
    const char *end = start < body->size ? memchr(text, '\n', body->size - start) : NULL;
    if (!end || *text != '{' || has_media_type(body, "text/"))
        return false;
    const size_t next = skip_space(body, (size_t)(end - body->bytes));
    return end[end[-1] == '\r' ? -2 : -1] == '}' && next < body->size && body->bytes[next] == '{';
}

bool request_body_is_json(const struct request_body *body) {
    const size_t start = skip_space(body, json_mark_bytes(body->bytes, body->size));
    if (start == body->size)
        return true; /* which it then fails to be */
    if (request_body_is_json_lines(body) || has_media_type(body, "text/csv") ||
        has_media_type(body, "text/tab-separated-values"))
        return false;
    return has_media_type(body, "application/json") || body->bytes[start] == '{' ||
           body->bytes[start] == '[';
}

size_t request_body_memory_bytes(const struct request_body *body) {
    /* What each mark stands for in jansson 2.14 and glibc, with the cell that it becomes. */
    static const unsigned short json_costs[UCHAR_MAX + 1] = {
        [','] = 56, ['"'] = 24, [':'] = 64, ['['] = 184, ['{'] = 296};
    static const unsigned short csv_costs[UCHAR_MAX + 1] = {
        [','] = 16, [';'] = 16, ['\t'] = 16, ['|'] = 16, ['\n'] = 32, ['\r'] = 32};
    const unsigned short *costs =
        request_body_is_json(body) || request_body_is_json_lines(body) ? json_costs : csv_costs;
    size_t bytes = 2 * body->size;
    for (size_t i = 0; i < body->size; i++)
        bytes += costs[(unsigned char)body->bytes[i]];
    return bytes;
}

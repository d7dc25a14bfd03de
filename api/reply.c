/* Composing replies, and the tables that map errors and refusals to HTTP statuses. */
#include "api/reply.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <microhttpd.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"

static const unsigned error_statuses[] = {
    [ERROR_NONE] = MHD_HTTP_INTERNAL_SERVER_ERROR,
    [ERROR_BAD_SPEC] = MHD_HTTP_UNPROCESSABLE_CONTENT,
    [ERROR_BAD_DATA] = MHD_HTTP_UNPROCESSABLE_CONTENT,
    [ERROR_NOT_FOUND] = MHD_HTTP_UNPROCESSABLE_CONTENT, /* a file that a spec names */
    [ERROR_FORBIDDEN] = MHD_HTTP_FORBIDDEN,
    [ERROR_CONFLICT] = MHD_HTTP_CONFLICT,
    [ERROR_TRUNCATED] = MHD_HTTP_UNPROCESSABLE_CONTENT,
    [ERROR_CORRUPT] = MHD_HTTP_UNPROCESSABLE_CONTENT,
    [ERROR_UNSUPPORTED] = MHD_HTTP_UNPROCESSABLE_CONTENT,
    [ERROR_DATA_CHANGED] = MHD_HTTP_UNPROCESSABLE_CONTENT,
    [ERROR_DIVERGED] = MHD_HTTP_UNPROCESSABLE_CONTENT,
    [ERROR_NO_MEMORY] = MHD_HTTP_UNPROCESSABLE_CONTENT,
    [ERROR_DISK_FULL] = MHD_HTTP_INSUFFICIENT_STORAGE,
    [ERROR_IO] = MHD_HTTP_INTERNAL_SERVER_ERROR,
    [ERROR_WORKER_LOST] = MHD_HTTP_INTERNAL_SERVER_ERROR,
    [ERROR_STOPPED] = MHD_HTTP_SERVICE_UNAVAILABLE,
};

static const struct {
    unsigned status;
    const char *code;
    const char *hint;
} refusals[] = {
    [REFUSE_BAD_JSON] = {MHD_HTTP_BAD_REQUEST, "bad_json"},
    [REFUSE_BAD_PARAMETER] = {MHD_HTTP_BAD_REQUEST, "bad_parameter"},
    [REFUSE_UNAUTHORIZED] = {MHD_HTTP_UNAUTHORIZED, "unauthorized",
                             "send \"Authorization: Bearer TOKEN\"; the token is in STATE/token"},
    [REFUSE_READ_ONLY] = {MHD_HTTP_FORBIDDEN, "forbidden", "use the token in STATE/token"},
    [REFUSE_FOREIGN] = {MHD_HTTP_FORBIDDEN, "forbidden"},
    [REFUSE_NOT_FOUND] = {MHD_HTTP_NOT_FOUND, "not_found"},
    [REFUSE_METHOD] = {MHD_HTTP_METHOD_NOT_ALLOWED, "method_not_allowed"},
    [REFUSE_WRONG_STATE] = {MHD_HTTP_CONFLICT, "conflict"},
    [REFUSE_GONE] = {MHD_HTTP_GONE, "gone"},
    [REFUSE_TOO_LARGE] = {MHD_HTTP_CONTENT_TOO_LARGE, "too_large"},
    [REFUSE_RANGE] = {MHD_HTTP_RANGE_NOT_SATISFIABLE, "range_not_satisfiable"},
    [REFUSE_TOO_SLOW] = {MHD_HTTP_REQUEST_TIMEOUT, "too_slow"},
    [REFUSE_BUSY] = {MHD_HTTP_TOO_MANY_REQUESTS, "busy", "try again shortly"},
    [REFUSE_UNAVAILABLE] = {MHD_HTTP_SERVICE_UNAVAILABLE, "unavailable", "try again shortly"},
};

bool reply_is_file(const struct reply *reply) {
    return reply->status && !reply->body && reply->fd >= 0;
}

void reply_done(struct reply *reply) {
    if (reply_is_file(reply))
        close(reply->fd);
    free(reply->body);
    *reply = (struct reply){0};
}

void reply_text(struct reply *reply, const char *content_type, char *text, size_t size_bytes) {
    reply_done(reply);
    reply->status = MHD_HTTP_OK;
    reply->content_type = content_type;
    reply->body = text;
    reply->size_bytes = size_bytes;
}

bool reply_write(struct reply *reply, const char *content_type,
                 void (*write)(FILE *out, void *context), void *context) {
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    if (out) {
        write(out, context);
        bool complete = !ferror(out);
        if (fclose(out) == 0 && complete) {
            reply_text(reply, content_type, text, size);
            return true;
        }
    }
    free(text);
    reply_refuse(reply, REFUSE_UNAVAILABLE, "not enough memory for the answer");
    return false;
}

void reply_file(struct reply *reply, const char *content_type, int fd) {
    struct stat status;
    if (fstat(fd, &status) != 0) {
        struct error error;
        error_set_errno(&error, errno, "cannot read the file to send");
        reply_error(reply, &error);
        close(fd);
        return;
    }
    reply_done(reply);
    *reply = (struct reply){.status = MHD_HTTP_OK,
                            .content_type = content_type,
                            .fd = fd,
                            .size_bytes = (uint64_t)status.st_size};
}

static bool hash_contents(int fd, uint64_t size, uint64_t *hash, struct error *error) {
    char block[64 << 10];
    *hash = 0;
    for (uint64_t offset = 0; offset < size; offset += sizeof block) {
        size_t length = size_min(sizeof block, size - offset);
        if (!file_read_at(fd, "the file to send", block, length, offset, error))
            return false;
        *hash = XXH3_64bits_withSeed(block, length, *hash);
    }
    return true;
}

/* Computes an ETag. A stored file is only ever replaced whole, so its inode, size and time tell its
 * versions apart. A file without a name, such as an export, is made anew for each request, so its
 * contents are hashed. */
static bool hash_version(int fd, uint64_t *hash, struct error *error) {
    struct stat status;
    if (fstat(fd, &status) != 0)
        return fail_errno(error, errno, "cannot read the file to send");
    if (status.st_nlink == 0)
        return hash_contents(fd, (uint64_t)status.st_size, hash, error);
    const uint64_t version[] = {status.st_ino, (uint64_t)status.st_size,
                                (uint64_t)status.st_mtim.tv_sec, (uint64_t)status.st_mtim.tv_nsec};
    *hash = XXH3_64bits(version, sizeof version);
    return true;
}

void reply_attachment(struct reply *reply, int fd, const char *name) {
    struct error error;
    uint64_t hash;
    if (!hash_version(fd, &hash, &error)) {
        reply_error(reply, &error);
        close(fd);
        return;
    }
    reply_file(reply, "application/octet-stream", fd);
    if (reply->status != MHD_HTTP_OK)
        return;
    text_format(reply->etag, sizeof reply->etag, "\"%016" PRIx64 "\"", hash);
    reply_header(reply, MHD_HTTP_HEADER_CONTENT_DISPOSITION, "attachment; filename=\"%s\"", name);
}

void reply_json(struct reply *reply, unsigned status, json_t *value) {
    char *text = json_print(value, false);
    json_decref(value);
    size_t length = strlen(text);
    text[length] = '\n'; /* for a terminal; the body needs no zero */
    reply_text(reply, "application/json", text, length + 1);
    reply->status = status;
}

void reply_list(struct reply *reply, json_t *rows, int64_t next, bool has_more) {
    reply_json(
        reply, MHD_HTTP_OK,
        json_pack("{s:o, s:I, s:b}", "data", rows, "next", (json_int_t)next, "has_more", has_more));
}

void reply_header(struct reply *reply, const char *name, const char *format, ...) {
    reply->header_name = name;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reply->header_value, sizeof reply->header_value, format, arguments);
    va_end(arguments);
    for (char *at = reply->header_value; *at; at++)
        if (!isprint((unsigned char)*at))
            *at = '?';
}

void reply_error(struct reply *reply, const struct error *error) {
    if (error->code == ERROR_STOPPED)
        reply_refuse_with(reply, REFUSE_UNAVAILABLE, error);
    else
        reply_json(reply, error_statuses[error->code],
                   json_pack("{s:o}", "error", json_error(error)));
}

void reply_refuse_with(struct reply *reply, enum refusal refusal, const struct error *error) {
    json_t *body = json_error(error);
    json_object_set_new(body, "code", json_string(refusals[refusal].code));
    if (!*error->hint)
        json_object_set_new(body, "hint", json_text(refusals[refusal].hint));
    reply_json(reply, refusals[refusal].status, json_pack("{s:o}", "error", body));
}

void reply_refuse(struct reply *reply, enum refusal refusal, const char *format, ...) {
    struct error error = {0};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error.message, sizeof error.message, format, arguments);
    va_end(arguments);
    reply_refuse_with(reply, refusal, &error);
}

void reply_bad_json(struct reply *reply, const json_error_t *syntax) {
    enum json_error_code code = json_error_code(syntax);
    if (code == json_error_null_character || code == json_error_null_byte_in_key)
        reply_refuse(reply, REFUSE_BAD_JSON,
                     "line %d, column %d of the body: a string cannot hold \\u0000", syntax->line,
                     syntax->column);
    else if (code == json_error_numeric_overflow)
        reply_refuse(reply, REFUSE_BAD_JSON,
                     "line %d, column %d of the body: %s; if it is an id, write it as a string",
                     syntax->line, syntax->column, syntax->text);
    else
        reply_refuse(reply, REFUSE_BAD_JSON, "the body is not valid JSON: line %d, column %d: %s",
                     syntax->line, syntax->column, syntax->text);
}

void reply_lookup_error(struct reply *reply, const struct error *error) {
    if (error->code == ERROR_NOT_FOUND)
        reply_refuse_with(reply, REFUSE_NOT_FOUND, error);
    else
        reply_error(reply, error);
}

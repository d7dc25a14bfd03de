/* A reply is an HTTP response as plain data. Any thread may fill one in, and only the loop hands it
 * to libmicrohttpd. */
#pragma once

#include <jansson.h>
#include <stdint.h>
#include <stdio.h>

#include "base/error.h"

/* Whether a reply is a whole response, or a piece of a stream. No piece is empty. The request's
 * `next_piece` makes each one once the piece before it has been sent. */
enum flow {
    FLOW_WHOLE,
    FLOW_CONTINUES,
    FLOW_ENDS,
};

/* It starts zeroed, and each function below replaces its body. */
struct reply {
    unsigned status; /* 0 until it is filled in */
    enum flow flow;
    const char *content_type;
    char *body; /* or NULL for the file `fd` */
    int fd;     /* -1 once a download has taken it */
    uint64_t size_bytes;
    char etag[20];           /* of a file that can be sent in parts, or else empty */
    const char *header_name; /* one more header, or NULL */
    char header_value[256];
};

void reply_done(struct reply *reply);
/* Whether it holds an open file, so that ending or replacing it can block. */
bool reply_is_file(const struct reply *reply);

/* These take `value`, `rows`, `text` and `fd`. */
void reply_json(struct reply *reply, unsigned status, json_t *value);
void reply_list(struct reply *reply, json_t *rows, int64_t next, bool has_more);
void reply_text(struct reply *reply, const char *content_type, char *text, size_t size_bytes);
/* These two block. An attachment is a file that the client saves as `name`, and may request in
 * ranges. */
void reply_file(struct reply *reply, const char *content_type, int fd);
void reply_attachment(struct reply *reply, int fd, const char *name);

/* The body is what `write` writes. If memory runs out, the reply is a refusal and this returns
 * false. */
bool reply_write(struct reply *reply, const char *content_type,
                 void (*write)(FILE *out, void *context), void *context);

/* Adds a header to a reply that is filled in. Anything but printable ASCII becomes "?". */
void reply_header(struct reply *reply, const char *name, const char *format, ...) PRINTF_LIKE(3, 4);

/* Replies with an error of the daemon or the library. The status follows from the error's code. */
void reply_error(struct reply *reply, const struct error *error);

/* The same where the request has named what it looks for, so ERROR_NOT_FOUND is a 404. */
void reply_lookup_error(struct reply *reply, const struct error *error);

/* What can be wrong with a request itself. */
enum refusal {
    REFUSE_BAD_JSON,
    REFUSE_BAD_PARAMETER,
    REFUSE_UNAUTHORIZED,
    REFUSE_READ_ONLY,
    REFUSE_FOREIGN,
    REFUSE_NOT_FOUND,
    REFUSE_METHOD,
    REFUSE_WRONG_STATE,
    REFUSE_GONE,
    REFUSE_TOO_LARGE,
    REFUSE_RANGE,
    REFUSE_TOO_SLOW,
    REFUSE_BUSY,
    REFUSE_UNAVAILABLE,
};

void reply_refuse(struct reply *reply, enum refusal refusal, const char *format, ...)
    PRINTF_LIKE(3, 4);
/* The same with the message, field and hint of `error`. */
void reply_refuse_with(struct reply *reply, enum refusal refusal, const struct error *error);
/* Refuses a body that does not parse. */
void reply_bad_json(struct reply *reply, const json_error_t *syntax);

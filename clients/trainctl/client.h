/* trainctl's HTTP client. It sends requests to the daemon, one at a time over one connection. */
#pragma once

#include <curl/curl.h>

#include "endpoint.h"
#include "output.h"

/* The exit statuses. Scripts rely on them. */
enum status {
    STATUS_OK,
    STATUS_JOB_FAILED,
    STATUS_USAGE,
    STATUS_REFUSED,
    STATUS_UNREACHABLE,
    STATUS_DIFFERENT,
};

struct daemon_client {
    CURL *curl;
    struct endpoint endpoint;
    const char *ca_file;
    /* Of the last request: */
    enum status status;
    long http_status; /* 0 without a response */
    json_t *refusal;  /* the daemon's error object, or NULL */
};

/* A path with its query, relative to the daemon's address. */
struct url {
    char text[4096];
    bool too_long;
};

/* Appends `text`, escaped. */
void url_add(struct url *url, const char *text);
/* Appends a query parameter, unless `value` is NULL. */
void url_add_parameter(struct url *url, const char *name, const char *value);
/* Appends the `after` that requests the page following `page`, unless that is NULL. */
void url_add_cursor(struct url *url, const json_t *page);

struct http_request {
    const char *method; /* NULL for GET */
    struct url url;
    const char *body; /* text to send, or */
    FILE *source;     /* a file to send */
    const char *content_type, *idempotency_key;
    FILE *sink; /* takes a successful response in place of `*response` */
    /* For how long to retry while the daemon is unavailable. Only for a request that is safe to
     * repeat. */
    double reconnect_seconds;
};

bool client_open(struct daemon_client *client, const struct endpoint_options *flags,
                 const char *ca_file, struct error *error);
void client_close(struct daemon_client *client);

/* Sets `*response` to a new reference to a JSON object. */
bool client_send(struct daemon_client *client, const struct http_request *request,
                 json_t **response, struct error *error);

/* Appends a list's rows to `rows`, page after page, until there are `most`. */
bool client_list(struct daemon_client *client, const struct url *url, size_t most, json_t *rows,
                 struct error *error);

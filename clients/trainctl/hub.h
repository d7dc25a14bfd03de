/* Requests to the Hugging Face hub, or to the one that HF_ENDPOINT names. It has a connection of
 * its own, so neither the hub nor the daemon can get the other's token. */
#pragma once

#include "client.h"

struct hub {
    CURL *curl;
    char *endpoint; /* without a slash at its end */
    char *token;    /* or NULL */
    /* STATUS_REFUSED or STATUS_UNREACHABLE if the last failure was the hub's doing. */
    enum status status;
};

/* libcurl must have been started, as client_open does. Needs hub_close even if it fails. */
bool hub_open(struct hub *hub, struct error *error);
void hub_close(struct hub *hub);

struct hub_request {
    const char *url;
    const char *subject; /* what is asked for, for messages */
    uint64_t offset;     /* of the first byte that is wanted */
    /* Takes the body piece by piece. The first offset is 0 if the server sends all of it anyway. */
    bool (*take)(void *context, const void *data, size_t size, uint64_t offset,
                 struct error *error);
    void *context;
};

/* Follows redirects. The error is `transient` if trying again may help. */
bool hub_get(struct hub *hub, const struct hub_request *request, struct error *error);

/* Returns a new reference. The pages of an array are joined. */
json_t *hub_get_json(struct hub *hub, const char *url, const char *subject, struct error *error);

/* Blames the hub for an error that is already set, as an expression that is false. */
#define fail_hub(hub) ((hub)->status = STATUS_REFUSED, false)

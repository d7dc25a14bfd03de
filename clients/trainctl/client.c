/* All use of libcurl's transfers is here. No redirect is followed, so a token goes to only one
 * address. */
#include "client.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"

enum {
    CONNECT_SECONDS = 10,
    IDLE_TIMEOUT_SECONDS = 120, /* far above the longest `wait` that is asked for */
    RETRY_MICROSECONDS = 200000,
    HTTP_REDIRECT = 300,
    HTTP_UNAUTHORIZED = 401,
    HTTP_BAD_GATEWAY = 502,
    HTTP_GATEWAY_TIMEOUT = 504,
};

void url_add(struct url *url, const char *text) {
    char *escaped = curl_easy_escape(NULL, text, 0);
    url->too_long |= !escaped || !text_append(url->text, sizeof url->text, "%s", escaped);
    curl_free(escaped);
}

void url_add_parameter(struct url *url, const char *name, const char *value) {
    if (!value)
        return;
    char separator = strchr(url->text, '?') ? '&' : '?';
    url->too_long |= !text_append(url->text, sizeof url->text, "%c%s=", separator, name);
    url_add(url, value);
}

void url_add_cursor(struct url *url, const json_t *page) {
    if (page)
        url_add_parameter(url, "after", phrase_of(json_object_get(page, "next")).text);
}

bool client_open(struct daemon_client *client, const struct endpoint_options *flags,
                 const char *ca_file, struct error *error) {
    client->ca_file = ca_file;
    if (!endpoint_find(&client->endpoint, flags, error)) {
        client->status = error->code == ERROR_NOT_FOUND ? STATUS_UNREACHABLE : STATUS_USAGE;
        return false;
    }
    if (curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK)
        client->curl = curl_easy_init();
    return client->curl || fail(error, ERROR_IO, "cannot start libcurl");
}

void client_close(struct daemon_client *client) {
    json_decref(client->refusal);
    if (!client->curl)
        return;
    curl_easy_cleanup(client->curl);
    curl_global_cleanup();
}

struct transfer {
    CURL *curl;
    FILE *sink, *memory;
    int write_errno;
};

static size_t on_data(char *data, size_t size, size_t count, void *context) {
    struct transfer *transfer = context;
    long status = 0;
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &status);
    FILE *to = transfer->sink && status < HTTP_REDIRECT ? transfer->sink : transfer->memory;
    size_t written = fwrite(data, size, count, to);
    transfer->write_errno = written < count ? errno : 0;
    return written;
}

static struct curl_slist *add_header(struct curl_slist *headers, const char *start,
                                     const char *value) {
    if (!value || !*value)
        return headers;
    char *line = text_new("%s %s", start, value);
    headers = curl_slist_append(headers, line);
    free(line);
    return headers;
}

static void set_destination(const struct daemon_client *client, const struct url *url) {
    CURL *curl = client->curl;
    char *absolute = text_new("%s%s", client->endpoint.url, url->text);
    curl_easy_setopt(curl, CURLOPT_URL, absolute);
    free(absolute);
    curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L); /* the daemon judges a name such as ".." */
    curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, client->endpoint.socket);
    if (endpoint_is_local(&client->endpoint))
        curl_easy_setopt(curl, CURLOPT_PROXY, "");
    if (client->ca_file)
        curl_easy_setopt(curl, CURLOPT_CAINFO, client->ca_file);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "trainctl/" TRAIND_VERSION);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
}

static void set_body(CURL *curl, const struct http_request *request) {
    struct stat status;
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
    if (request->source) {
        curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(curl, CURLOPT_READDATA, request->source);
        if (fstat(fileno(request->source), &status) == 0 && S_ISREG(status.st_mode))
            curl_easy_setopt(curl, CURLOPT_INFILESIZE_LARGE,
                             (curl_off_t)(status.st_size - ftello(request->source)));
    } else if (request->method) {
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request->body ? request->body : "");
    } else if (!request->sink) {
        /* Only a GET of JSON has a timeout. For the others the daemon may have much data to read
         * first. */
        curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
        curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)IDLE_TIMEOUT_SECONDS);
    }
}

/* libcurl has one code for a signer that is not trusted and for a name that does not match. */
static bool hint_at_certificate(const struct daemon_client *client, struct error *error) {
    return fail_hint(
        error, "%sif the certificate is for another host name, give --url https://NAME:PORT%s",
        client->ca_file ? ""
                        : "if its signer is not trusted, name that certificate with --ca-file; ",
        client->endpoint.state_dir ? ", and TRAIND_TOKEN the state folder's token" : "");
}

/* `reason` is libcurl's own message, or empty. */
static bool fail_transfer(struct daemon_client *client, CURLcode code, const char *reason,
                          struct error *error) {
    const struct endpoint *endpoint = &client->endpoint;
    client->status = code == CURLE_URL_MALFORMAT ? STATUS_USAGE : STATUS_UNREACHABLE;
    error_set(error, ERROR_IO, "cannot reach the daemon at %s: %s",
              endpoint->socket ? endpoint->socket : endpoint->url,
              *reason ? reason : curl_easy_strerror(code));
    if (code == CURLE_PEER_FAILED_VERIFICATION)
        return hint_at_certificate(client, error);
    if (code == CURLE_SSL_CACERT_BADFILE && client->ca_file)
        return fail_hint(error, "--ca-file takes a readable file of PEM certificates");
    if (endpoint->state_dir)
        return fail_hint(error, "is traind running with --state-dir %s?", endpoint->state_dir);
    return fail_hint(error, "is traind running there%s?",
                     endpoint->socket ? ", and may you open its socket" : "");
}

static bool fail_response(struct daemon_client *client, json_t *response, struct error *error) {
    long status = client->http_status;
    json_t *refusal = json_object_get(response, "error");
    if (!*member_text(refusal, "message")) {
        client->status = STATUS_UNREACHABLE;
        return fail(error, ERROR_IO, "%s answered with HTTP status %ld, but not as traind does",
                    client->endpoint.url, status);
    }
    client->status = STATUS_REFUSED;
    client->refusal = json_incref(refusal);
    error_set(error, ERROR_IO, "%s", member_text(refusal, "message"));
    if (status == HTTP_UNAUTHORIZED)
        return fail_hint(error, "give --token or TRAIND_TOKEN the contents of the file `token` in "
                                "the daemon's state folder");
    return fail_hint(error, "%s", member_text(refusal, "hint"));
}

/* Sends the request, and leaves in `transfer->memory` what does not go to its sink. */
static bool perform(struct daemon_client *client, const struct http_request *request,
                    struct transfer *transfer, struct error *error) {
    CURL *curl = client->curl;
    struct curl_slist *headers = add_header(NULL, "Authorization: Bearer", client->endpoint.token);
    headers = add_header(headers, "Content-Type:", request->content_type);
    headers = add_header(headers, "Idempotency-Key:", request->idempotency_key);
    set_destination(client, &request->url);
    set_body(curl, request);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    char reason[CURL_ERROR_SIZE] = "";
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, reason);
    CURLcode code = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &client->http_status);
    curl_easy_reset(curl);
    curl_slist_free_all(headers);
    if (transfer->write_errno)
        return fail_errno(error, transfer->write_errno, "cannot keep the daemon's answer");
    return code == CURLE_OK || fail_transfer(client, code, reason, error);
}

static void set_status(struct daemon_client *client, enum status status) {
    json_decref(client->refusal);
    client->refusal = NULL;
    client->status = status;
}

static bool send_once(struct daemon_client *client, const struct http_request *request,
                      json_t **response, struct error *error) {
    set_status(client, STATUS_OK);
    char *text = NULL;
    size_t size = 0;
    struct transfer transfer = {client->curl, request->sink, open_memstream(&text, &size)};
    if (!transfer.memory)
        return fail_errno(error, errno, "cannot make room for an answer");
    bool ok = perform(client, request, &transfer, error);
    fclose(transfer.memory);
    json_t *parsed = ok ? json_loadb(text, size, JSON_ALLOW_NUL, NULL) : NULL;
    free(text);
    if (ok && (client->http_status >= HTTP_REDIRECT || !(request->sink || json_is_object(parsed))))
        ok = fail_response(client, parsed, error);
    if (ok && !request->sink)
        *response = json_incref(parsed);
    json_decref(parsed);
    return ok;
}

static bool is_unavailable(const struct daemon_client *client) {
    return client->status == STATUS_UNREACHABLE ||
           (client->http_status >= HTTP_BAD_GATEWAY && client->http_status <= HTTP_GATEWAY_TIMEOUT);
}

bool client_send(struct daemon_client *client, const struct http_request *request,
                 json_t **response, struct error *error) {
    if (request->url.too_long)
        return fail(error, ERROR_BAD_SPEC, "the arguments are too long");
    if (send_once(client, request, response, error))
        return true;
    if (!is_unavailable(client) || request->reconnect_seconds <= 0)
        return false;
    note("%s; trying again for %s", error->message,
         phrase_seconds(request->reconnect_seconds).text);
    double deadline = clock_monotonic() + request->reconnect_seconds;
    while (is_unavailable(client) && clock_monotonic() < deadline) {
        usleep(RETRY_MICROSECONDS);
        if (!endpoint_refresh(&client->endpoint, error))
            set_status(client, STATUS_UNREACHABLE);
        else if (send_once(client, request, response, error))
            return true;
    }
    return false;
}

bool client_list(struct daemon_client *client, const struct url *url, size_t most, json_t *rows,
                 struct error *error) {
    json_t *page = NULL;
    do {
        struct http_request request = {.url = *url};
        url_add_cursor(&request.url, page);
        json_decref(page);
        if (!client_send(client, &request, &page, error))
            return false;
        const json_t *data = json_object_get(page, "data");
        for (size_t i = 0; i < json_array_size(data) && json_array_size(rows) < most; i++)
            json_array_append(rows, json_array_get(data, i));
    } while (member_is_true(page, "has_more") && json_array_size(rows) < most);
    json_decref(page);
    return true;
}

/* Redirects are followed here and not by libcurl, which before 7.83 would pass the token on to
 * another port or protocol of the same host. */
#include "hub.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"

enum {
    CONNECT_SECONDS = 30,
    IDLE_SECONDS = 120,
    REDIRECTS_MAX = 10,
    PAGES_MAX = 100,
    PAGE_BYTES_MAX = 32 << 20,
    HTTP_OK = 200,
    HTTP_PARTIAL = 206,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_TOO_MANY = 429,
    HTTP_SERVER_ERROR = 500,
};

/* NULL if it is unset or empty. */
static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool hub_open(struct hub *hub, struct error *error) {
    const char *endpoint = variable("HF_ENDPOINT"), *token = variable("HF_TOKEN");
    hub->endpoint = text_new("%s", endpoint ? endpoint : "https://huggingface.co");
    while (text_ends_with(hub->endpoint, "/"))
        *strrchr(hub->endpoint, '/') = '\0';
    if (!text_after(hub->endpoint, "https://") && !text_after(hub->endpoint, "http://"))
        return fail(error, ERROR_BAD_SPEC, "HF_ENDPOINT must start with https:// or http://");
    hub->token = token ? text_new("%.*s", (int)strcspn(token, "\r\n"), token) : NULL;
    hub->curl = curl_easy_init();
    return hub->curl || fail(error, ERROR_IO, "cannot start libcurl");
}

void hub_close(struct hub *hub) {
    curl_easy_cleanup(hub->curl);
    free(hub->endpoint);
    free(hub->token);
}

/* Whether `url` has the endpoint's scheme, host and port. */
static bool is_at_hub(const struct hub *hub, const char *url) {
    const char *host = strstr(hub->endpoint, "://") + strlen("://");
    const size_t length = (size_t)(host - hub->endpoint) + strcspn(host, "/");
    return strncasecmp(url, hub->endpoint, length) == 0 && url[length] == '/';
}

static bool may_visit(const struct hub *hub, const char *url) {
    return text_after(url, "https://") ||
           (text_after(url, "http://") && text_after(hub->endpoint, "http://"));
}

/* One request */

struct hub_exchange {
    struct hub *hub;
    const struct hub_request *request;
    uint64_t received_bytes;
    bool take_failed;
    char *next_page; /* from the header Link, or NULL */
    struct error *error;
};

static long status_of(const struct hub *hub) {
    long status = 0;
    curl_easy_getinfo(hub->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static size_t on_body(char *data, size_t size, size_t count, void *context) {
    struct hub_exchange *exchange = context;
    const struct hub_request *request = exchange->request;
    const long status = status_of(exchange->hub);
    if (status != HTTP_OK && status != HTTP_PARTIAL)
        return size * count;
    const uint64_t at = (status == HTTP_PARTIAL ? request->offset : 0) + exchange->received_bytes;
    exchange->received_bytes += size * count;
    exchange->take_failed =
        !request->take(request->context, data, size * count, at, exchange->error);
    return exchange->take_failed ? 0 : size * count;
}

/* Looks for `Link: <URL>; rel="next"`. */
static size_t on_header(char *data, size_t size, size_t count, void *context) {
    struct hub_exchange *exchange = context;
    char *line = text_new("%.*s", (int)(size * count), data);
    char *end = strncasecmp(line, "link:", 5) == 0 ? strstr(line, ">; rel=\"next\"") : NULL;
    const char *start = end ? memrchr(line, '<', (size_t)(end - line)) : NULL;
    if (start) {
        free(exchange->next_page);
        exchange->next_page = text_new("%.*s", (int)(end - start - 1), start + 1);
    }
    free(line);
    return size * count;
}

static void set_options(struct hub_exchange *exchange, const char *url) {
    const struct hub *hub = exchange->hub;
    CURL *curl = hub->curl;
    curl_easy_reset(curl);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "trainctl/" TRAIND_VERSION);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)IDLE_SECONDS);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, exchange);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, exchange);
    if (variable("SSL_CERT_FILE"))
        curl_easy_setopt(curl, CURLOPT_CAINFO, variable("SSL_CERT_FILE"));
    if (exchange->request->offset > 0)
        curl_easy_setopt(curl, CURLOPT_RANGE,
                         phrase_format("%ju-", (uintmax_t)exchange->request->offset).text);
    if (hub->token && is_at_hub(hub, url)) {
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, hub->token);
    }
}

static bool perform(struct hub_exchange *exchange, const char *url) {
    struct hub *hub = exchange->hub;
    char reason[CURL_ERROR_SIZE] = "";
    set_options(exchange, url);
    curl_easy_setopt(hub->curl, CURLOPT_ERRORBUFFER, reason);
    const CURLcode code = curl_easy_perform(hub->curl);
    curl_easy_setopt(hub->curl, CURLOPT_ERRORBUFFER, NULL);
    if (code == CURLE_OK || exchange->take_failed)
        return code == CURLE_OK;
    hub->status = STATUS_UNREACHABLE;
    error_set(exchange->error, ERROR_IO, "cannot get %s from %s: %s", exchange->request->subject,
              hub->endpoint, *reason ? reason : curl_easy_strerror(code));
    exchange->error->transient = true;
    return false;
}

/* The hub answers 401, and not 404, to a stranger who asks for a model that does not exist. */
static bool check_status(struct hub *hub, const char *subject, struct error *error) {
    const long status = status_of(hub);
    if (status == HTTP_OK || status == HTTP_PARTIAL)
        return true;
    hub->status = STATUS_REFUSED;
    if (status == HTTP_NOT_FOUND) {
        error_set(error, ERROR_NOT_FOUND, "%s does not have %s (HTTP 404)", hub->endpoint, subject);
        return fail_hint(error, "check the model's name and revision");
    }
    if (status != HTTP_UNAUTHORIZED && status != HTTP_FORBIDDEN) {
        error_set(error, ERROR_IO, "%s answered with HTTP status %ld for %s", hub->endpoint, status,
                  subject);
        error->transient = status >= HTTP_SERVER_ERROR || status == HTTP_TOO_MANY;
        return false;
    }
    error_set(error, ERROR_FORBIDDEN, "%s refuses access to %s (HTTP %ld)", hub->endpoint, subject,
              status);
    if (!hub->token)
        return fail_hint(error, "check the name; a private or gated model needs HF_TOKEN");
    if (status == HTTP_UNAUTHORIZED)
        return fail_hint(error, "check that HF_TOKEN is a valid token");
    return fail_hint(error, "accept the model's terms on its page, with the account of HF_TOKEN");
}

static bool follow_redirects(struct hub_exchange *exchange) {
    struct hub *hub = exchange->hub;
    const char *subject = exchange->request->subject, *next = exchange->request->url;
    hub->status = STATUS_OK;
    for (int redirects = 0; next; redirects++) {
        if (redirects > REDIRECTS_MAX || !may_visit(hub, next)) {
            error_set(exchange->error, ERROR_IO, "%s redirects %s %s", hub->endpoint, subject,
                      redirects > REDIRECTS_MAX ? "too many times" : "to an unsafe address");
            return fail_hub(hub);
        }
        char *url = text_new("%s", next); /* libcurl frees its own when it is reset */
        const bool ok = perform(exchange, url);
        free(url);
        if (!ok)
            return false;
        curl_easy_getinfo(hub->curl, CURLINFO_REDIRECT_URL, &next);
    }
    return check_status(hub, subject, exchange->error);
}

bool hub_get(struct hub *hub, const struct hub_request *request, struct error *error) {
    struct hub_exchange exchange = {hub, request, .error = error};
    const bool ok = follow_redirects(&exchange);
    free(exchange.next_page);
    return ok;
}

/* JSON */

static bool take_text(void *memory, const void *data, size_t size, uint64_t offset,
                      struct error *error) {
    return (offset + size <= PAGE_BYTES_MAX && fwrite(data, 1, size, memory) == size) ||
           fail(error, ERROR_IO, "the hub's answer is too large");
}

/* Replaces `*url` with the next page's, or with NULL. */
static json_t *get_page(struct hub *hub, char **url, const char *subject, struct error *error) {
    char *text = NULL;
    size_t size = 0;
    FILE *memory = open_memstream(&text, &size);
    if (!memory)
        abort();
    const struct hub_request request = {*url, subject, 0, take_text, memory};
    struct hub_exchange exchange = {hub, &request, .error = error};
    const bool ok = follow_redirects(&exchange);
    fclose(memory);
    json_t *page = ok ? json_loadb(text, size, 0, NULL) : NULL;
    free(text);
    free(*url);
    *url = exchange.next_page;
    if (ok && !page) {
        hub->status = STATUS_UNREACHABLE;
        error_set(error, ERROR_IO, "%s does not answer with JSON, as a hub does", hub->endpoint);
    }
    return page;
}

json_t *hub_get_json(struct hub *hub, const char *url, const char *subject, struct error *error) {
    char *next = text_new("%s", url);
    json_t *all = get_page(hub, &next, subject, error);
    for (int pages = 1; json_is_array(all) && next; pages++) {
        json_t *page = pages < PAGES_MAX ? get_page(hub, &next, subject, error) : NULL;
        if (pages == PAGES_MAX)
            error_set(error, ERROR_IO, "%s has too many files to list", subject);
        if (!page) {
            json_decref(all);
            all = NULL;
        }
        json_array_extend(all, page);
        json_decref(page);
    }
    free(next);
    return all;
}

/* The signature is the HMAC-SHA256 of the body, in hexadecimal. Redirects are not followed. */
#include "daemon/notify/webhook.h"

#include <ctype.h>
#include <curl/curl.h>
#include <gnutls/crypto.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/stop.h"
#include "base/text.h"

enum {
    SECRET_BYTES_MAX = 1024,
    DIGEST_BYTES = 32,
    TIMEOUT_SECONDS = 10,
    STOP_CHECK_MS = 50,
};

struct webhook {
    const char *url;
    char secret[SECRET_BYTES_MAX + 1];
    size_t secret_bytes;
};

/* The space at its end is not part of it, since editors end a file with a line break. */
static bool read_secret(struct webhook *webhook, const char *path, struct error *error) {
    int fd;
    if (!file_open(path, &fd, error))
        return false;
    const off_t size = lseek(fd, 0, SEEK_END);
    webhook->secret_bytes = size > 0 && size <= SECRET_BYTES_MAX ? (size_t)size : 0;
    const bool is_read = file_read_at(fd, path, webhook->secret, webhook->secret_bytes, 0, error);
    close(fd);
    while (webhook->secret_bytes &&
           isspace((unsigned char)webhook->secret[webhook->secret_bytes - 1]))
        webhook->secret_bytes--;
    return is_read && (webhook->secret_bytes > 0 ||
                       fail(error, ERROR_BAD_SPEC, "%s must hold a secret of 1 to %d bytes", path,
                            SECRET_BYTES_MAX));
}

static bool check_url(const char *url, struct error *error) {
    CURLU *parsed = curl_url();
    const bool ok = (text_after(url, "http://") || text_after(url, "https://")) &&
                    curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK;
    curl_url_cleanup(parsed);
    return ok ||
           fail(error, ERROR_BAD_SPEC, "--notify-url: expected a URL with http:// or https://");
}

struct webhook *webhook_open(const char *url, const char *secret_file, struct error *error) {
    struct webhook *webhook = memory_new(1, sizeof *webhook);
    webhook->url = url;
    (void)curl_global_init(CURL_GLOBAL_DEFAULT);
    if (check_url(url, error) && (!secret_file || read_secret(webhook, secret_file, error)))
        return webhook;
    webhook_close(webhook);
    return NULL;
}

void webhook_close(struct webhook *webhook) {
    if (webhook)
        curl_global_cleanup();
    free(webhook);
}

static struct curl_slist *list_headers(const struct webhook *webhook, const char *body) {
    struct curl_slist *headers = curl_slist_append(NULL, "Content-Type: application/json");
    headers = curl_slist_append(headers, "Expect:");
    unsigned char digest[DIGEST_BYTES];
    if (!webhook->secret_bytes ||
        gnutls_hmac_fast(GNUTLS_MAC_SHA256, webhook->secret, webhook->secret_bytes, body,
                         strlen(body), digest) != 0)
        return headers;
    char line[128] = "X-Traind-Signature: sha256=";
    for (size_t i = 0; i < sizeof digest; i++)
        text_append(line, sizeof line, "%02x", digest[i]);
    return curl_slist_append(headers, line);
}

static size_t discard(char *bytes, size_t size, size_t count, void *context) {
    (void)bytes, (void)context;
    return size * count;
}

/* Unlike curl_easy_perform, this sees a stop at once. */
static bool perform(CURL *request, const atomic_bool *stop, struct error *error) {
    CURLM *transfers = curl_multi_init();
    CURLMcode code = curl_multi_add_handle(transfers, request);
    for (int running = 1; code == CURLM_OK && running && !atomic_load(stop);)
        if ((code = curl_multi_perform(transfers, &running)) == CURLM_OK && running)
            code = curl_multi_poll(transfers, NULL, 0, STOP_CHECK_MS, NULL);
    const CURLMsg *message = curl_multi_info_read(transfers, &(int){0});
    const CURLcode result = message ? message->data.result : CURLE_FAILED_INIT;
    long status = 0;
    (void)curl_easy_getinfo(request, CURLINFO_RESPONSE_CODE, &status);
    (void)curl_multi_remove_handle(transfers, request);
    (void)curl_multi_cleanup(transfers);
    if (status >= 200 && status < 300)
        return true;
    if (status >= 300)
        return fail(error, ERROR_IO, "the receiver answered with the status %ld", status);
    return check_stop(stop, error) && fail(error, ERROR_IO, "%s", curl_easy_strerror(result));
}

bool webhook_post(struct webhook *webhook, const char *body, const atomic_bool *stop,
                  struct error *error) {
    CURL *request = curl_easy_init();
    struct curl_slist *headers = list_headers(webhook, body);
    (void)curl_easy_setopt(request, CURLOPT_URL, webhook->url);
    (void)curl_easy_setopt(request, CURLOPT_USERAGENT, "traind/" TRAIND_VERSION);
    (void)curl_easy_setopt(request, CURLOPT_HTTPHEADER, headers);
    (void)curl_easy_setopt(request, CURLOPT_POSTFIELDS, body);
    (void)curl_easy_setopt(request, CURLOPT_WRITEFUNCTION, discard);
    (void)curl_easy_setopt(request, CURLOPT_TIMEOUT, (long)TIMEOUT_SECONDS);
    (void)curl_easy_setopt(request, CURLOPT_NOSIGNAL, 1L);
    const bool ok = perform(request, stop, error);
    curl_easy_cleanup(request);
    curl_slist_free_all(headers);
    return ok;
}

/* Finding the daemon's address and token. A state folder's token is only ever read together with
 * that folder's address, so it is never sent to another daemon. */
#include "endpoint.h"

#include <arpa/inet.h>
#include <curl/curl.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

#define LOCAL_STATE_DIR "./state"
#define SERVICE_SOCKET "/run/traind/socket"
#define SERVICE_STATE_DIR "/var/lib/traind"

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* The first line of a file in a folder. A failure leaves its reason in errno. */
static bool read_line(const char *folder, const char *name, char *line, size_t size) {
    FILE *file = fopen(path_format("%s/%s", folder, name).text, "re");
    if (!file)
        return false;
    if (!fgets(line, (int)size, file))
        *line = '\0';
    line[strcspn(line, " \t\r\n")] = '\0';
    fclose(file);
    return true;
}

static bool set_url(struct endpoint *endpoint, const char *url, struct error *error) {
    bool bare = !strstr(url, "://");
    if (!*url || !(bare || text_after(url, "http://") || text_after(url, "https://")) ||
        !text_format(endpoint->url, sizeof endpoint->url, "%s%s", bare ? "http://" : "", url))
        return fail(error, ERROR_BAD_SPEC, "\"%s\" is not an http or https URL", url);
    for (size_t end = strlen(endpoint->url); end > 0 && endpoint->url[end - 1] == '/'; end--)
        endpoint->url[end - 1] = '\0';
    return true;
}

static bool set_token(struct endpoint *endpoint, const char *token, struct error *error) {
    endpoint->token_given = true;
    if (strpbrk(token, "\r\n") ||
        !text_format(endpoint->token, sizeof endpoint->token, "%s", token))
        return fail(error, ERROR_BAD_SPEC, "a token is one short line");
    return true;
}

bool endpoint_refresh(struct endpoint *endpoint, struct error *error) {
    const char *folder = endpoint->state_dir;
    char address[sizeof endpoint->url], *token = endpoint->token;
    if (!folder)
        return true;
    if (!read_line(folder, "address", address, sizeof address)) {
        error_set(error, ERROR_NOT_FOUND, "cannot read %s/address: %s", folder, strerror(errno));
        return fail_hint(error, "is traind running with --state-dir %s?", folder);
    }
    if (!endpoint->token_given && !read_line(folder, "token", token, sizeof endpoint->token) &&
        !read_line(folder, "token.readonly", token, sizeof endpoint->token))
        *token = '\0';
    return set_url(endpoint, address, error);
}

static bool use_options(struct endpoint *endpoint, const struct endpoint_options *options,
                        struct error *error) {
    if (options->url)
        return set_url(endpoint, options->url, error);
    endpoint->socket = options->socket;
    if (options->socket)
        return set_url(endpoint, "localhost", error);
    endpoint->state_dir = options->state_dir;
    return endpoint_refresh(endpoint, error);
}

static bool search(struct endpoint *endpoint, struct error *error) {
    static const struct {
        const char *path;
        int mode;
        struct endpoint_options options;
    } usual[] = {
        {LOCAL_STATE_DIR "/address", R_OK, {.state_dir = LOCAL_STATE_DIR}},
        {SERVICE_SOCKET, W_OK, {.socket = SERVICE_SOCKET}},
        {SERVICE_STATE_DIR "/address", R_OK, {.state_dir = SERVICE_STATE_DIR}},
    };
    char tried[512] = "TRAIND_URL, TRAIND_SOCKET and TRAIND_STATE_DIR (not set)";
    bool denied = false;
    for (size_t i = 0; i < sizeof usual / sizeof *usual; i++) {
        if (access(usual[i].path, usual[i].mode) == 0)
            return use_options(endpoint, &usual[i].options, error);
        denied |= errno == EACCES;
        text_append(tried, sizeof tried, ", %s (%s)", usual[i].path, strerror(errno));
    }
    error_set(error, ERROR_NOT_FOUND, "found no daemon; tried %s", tried);
    return fail_hint(error, "%s, or name one with --state-dir, --socket or --url",
                     denied ? "use sudo" : "start one with `traind --state-dir state`");
}

bool endpoint_find(struct endpoint *endpoint, const struct endpoint_options *flags,
                   struct error *error) {
    const struct endpoint_options variables = {variable("TRAIND_URL"), variable("TRAIND_TOKEN"),
                                               variable("TRAIND_SOCKET"),
                                               variable("TRAIND_STATE_DIR")};
    int given = !!flags->url + !!flags->socket + !!flags->state_dir;
    if (given > 1)
        return fail(error, ERROR_BAD_SPEC, "give only one of --url, --socket and --state-dir");
    const struct endpoint_options *options = given ? flags : &variables;

    /* TRAIND_TOKEN belongs to TRAIND_URL, if that is set. */
    const char *token = flags->token;
    if (!token && options->url && (!variables.url || strcmp(variables.url, options->url) == 0))
        token = variables.token;
    if (token && !set_token(endpoint, token, error))
        return false;
    return options->url || options->socket || options->state_dir
               ? use_options(endpoint, options, error)
               : search(endpoint, error);
}

static bool is_local_host(const char *host) {
    struct in_addr address;
    if (inet_pton(AF_INET, host, &address) == 1)
        return address.s_addr == INADDR_ANY || ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET;
    return strcasecmp(host, "localhost") == 0 || text_ends_with(host, ".localhost") ||
           strcmp(host, "[::1]") == 0 || strcmp(host, "[::]") == 0;
}

bool endpoint_is_local(const struct endpoint *endpoint) {
    if (endpoint->socket || endpoint->state_dir)
        return true;
    CURLU *url = curl_url();
    char *host = NULL;
    bool local = url && curl_url_set(url, CURLUPART_URL, endpoint->url, 0) == CURLUE_OK &&
                 curl_url_get(url, CURLUPART_HOST, &host, 0) == CURLUE_OK && is_local_host(host);
    curl_free(host);
    curl_url_cleanup(url);
    return local;
}

/* A request gets its access from the Unix socket, from a token, or from --no-auth. */
#include "api/auth.h"

#include <arpa/inet.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"

bool host_is_loopback(const char *host) {
    struct in_addr v4;
    struct in6_addr v6;
    return strcasecmp(host, "localhost") == 0 ||
           (inet_pton(AF_INET, host, &v4) == 1 && ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET) ||
           (inet_pton(AF_INET6, host, &v6) == 1 && IN6_IS_ADDR_LOOPBACK(&v6));
}

/* `authority` is HOST or HOST:PORT. Any port will do, since a tunnel may change it. */
static bool authority_is_loopback(const char *authority) {
    int brackets = *authority == '[';
    const char *start = authority + brackets, *end = strchrnul(start, brackets ? ']' : ':');
    if (brackets && !*end)
        return false;
    const char *port = end + brackets;
    char host[INET6_ADDRSTRLEN];
    return (!*port || (*port == ':' && parse_whole(port + 1, &(int64_t){0}))) &&
           text_format(host, sizeof host, "%.*s", (int)(end - start), start) &&
           host_is_loopback(host);
}

/* With --no-auth, any web page could reach the daemon through its visitor's browser. The check of
 * Origin stops a cross-site request, and the check of Host stops DNS rebinding, in which the page
 * points its own name at 127.0.0.1. */
static bool check_browser(struct request *request) {
    const char *host = request_header(request, MHD_HTTP_HEADER_HOST);
    const char *origin = request_header(request, MHD_HTTP_HEADER_ORIGIN);
    const char *authority = origin ? strstr(origin, "://") : NULL;
    if (!host || !authority_is_loopback(host))
        reply_refuse(&request->reply, REFUSE_FOREIGN,
                     "with --no-auth, Host must be localhost or a loopback address");
    else if (origin && (!authority || strcasecmp(authority + strlen("://"), host) != 0))
        reply_refuse(&request->reply, REFUSE_FOREIGN,
                     "with --no-auth, Origin must be the daemon's own");
    return !request->reply.status;
}

static bool check_token(struct request *request, enum access needed) {
    static const char scheme[] = "Bearer ";
    const char *header = request_header(request, MHD_HTTP_HEADER_AUTHORIZATION);
    enum access access = ACCESS_NONE;
    if (header && strncasecmp(header, scheme, strlen(scheme)) == 0) {
        const char *token = header + strlen(scheme);
        access = state_dir_access(request->api->daemon->state, token + strspn(token, " "));
    }
    request->read_only = access == ACCESS_READ;
    if (access >= needed)
        return true;

    if (access == ACCESS_READ) {
        reply_refuse(&request->reply, REFUSE_READ_ONLY, "this token can only read");
    } else {
        reply_refuse(&request->reply, REFUSE_UNAUTHORIZED, "the token is %s",
                     header ? "wrong" : "missing");
        reply_header(&request->reply, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
    }
    return false;
}

bool auth_check(struct request *request, enum access needed) {
    if (request->local)
        return true;
    return request->api->no_auth ? check_browser(request) : check_token(request, needed);
}

/* Making and checking the listening sockets. Main thread, at start-up. */
#include "api/listeners.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "api/auth.h"
#include "base/text.h"
#include "daemon/host/log.h"
#include "daemon/host/systemd.h"

static void add(struct listeners *listeners, int fd, bool local) {
    listeners->items[listeners->count++] = (struct listener){fd, local};
}

static bool has_kind(const struct listeners *listeners, bool local) {
    for (size_t i = 0; i < listeners->count; i++)
        if (listeners->items[i].local == local)
            return true;
    return false;
}

/* From systemd */

static int socket_option(int fd, int name) {
    int value = 0;
    (void)getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){sizeof value});
    return value;
}

static bool inherit(struct listeners *listeners, struct error *error) {
    int fd;
    size_t count = systemd_sockets(&fd);
    if (count >= LISTENERS_MAX) /* one of the other kind may follow */
        return fail(error, ERROR_IO, "systemd passed more than %d sockets", LISTENERS_MAX - 1);
    for (; count > 0; count--, fd++) {
        int family = socket_option(fd, SO_DOMAIN);
        if (socket_option(fd, SO_TYPE) != SOCK_STREAM || !socket_option(fd, SO_ACCEPTCONN) ||
            (family != AF_UNIX && family != AF_INET && family != AF_INET6) ||
            fcntl(fd, F_SETFL, O_NONBLOCK) != 0) {
            error_set(error, ERROR_IO, "descriptor %d is no listening TCP or Unix socket", fd);
            return fail_hint(error, "the socket unit needs ListenStream= and Accept=no");
        }
        /* An abstract socket has no permissions, so it would give every user full access. */
        struct sockaddr_un name = {0};
        (void)getsockname(fd, (struct sockaddr *)&name, &(socklen_t){sizeof name});
        if (family == AF_UNIX && !*name.sun_path)
            return fail(error, ERROR_IO, "descriptor %d is a Unix socket without a file", fd);
        add(listeners, fd, family == AF_UNIX);
    }
    return true;
}

/* TCP */

/* Returns a listening socket, or minus an errno. */
static int listen_at(const struct addrinfo *address) {
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return -errno;
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0)
        return fd;
    int errnum = errno;
    close(fd);
    return -errnum;
}

static bool open_tcp(struct listeners *listeners, const struct config *config,
                     struct error *error) {
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *addresses;
    int status = getaddrinfo(config->host, config->port, &hints, &addresses);
    if (status != 0)
        return fail(error, ERROR_IO, "cannot listen on %s: %s", config->host, gai_strerror(status));
    int fd = listen_at(addresses);
    for (const struct addrinfo *next = addresses->ai_next; next && fd < 0; next = next->ai_next)
        fd = listen_at(next);
    freeaddrinfo(addresses);
    if (fd < 0)
        return fail_errno(error, -fd, "cannot listen on %s, port %s", config->host, config->port);
    add(listeners, fd, false);
    return true;
}

/* Checks the address that the socket really has, whether it was bound here or by systemd. */
static bool check_tcp(struct listeners *listeners, int fd, const struct config *config,
                      struct error *error) {
    struct sockaddr_storage address = {0};
    socklen_t length = sizeof address;
    char host[NI_MAXHOST], port[NI_MAXSERV];
    if (getsockname(fd, (struct sockaddr *)&address, &length) != 0 ||
        getnameinfo((struct sockaddr *)&address, length, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return fail(error, ERROR_IO, "cannot tell the listening address");
    if (!host_is_loopback(host)) {
        if (config->no_auth)
            return fail(error, ERROR_FORBIDDEN, "--no-auth needs a loopback address, not %s", host);
        if (!config->tls_cert)
            log_warning("on %s without TLS, tokens cross the network in the clear", host);
    }
    if (*listeners->url)
        return true;

    /* A listener on every address is reached through loopback. */
    const char *scheme = config->tls_cert ? "https" : "http";
    if (address.ss_family == AF_INET6)
        text_format(listeners->url, sizeof listeners->url, "%s://[%s]:%s", scheme,
                    strcmp(host, "::") == 0 ? "::1" : host, port);
    else
        text_format(listeners->url, sizeof listeners->url, "%s://%s:%s", scheme,
                    strcmp(host, "0.0.0.0") == 0 ? "127.0.0.1" : host, port);
    return true;
}

/* The Unix socket */

/* A daemon that was killed leaves its socket's file behind. */
static bool remove_stale(const struct sockaddr_un *address, struct error *error) {
    const char *path = address->sun_path;
    struct stat status;
    if (lstat(path, &status) != 0)
        return true;
    if (!S_ISSOCK(status.st_mode))
        return fail(error, ERROR_CONFLICT, "%s exists and is not a socket", path);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return fail_errno(error, errno, "cannot make a socket");
    bool stale = connect(fd, (const struct sockaddr *)address, sizeof *address) != 0 &&
                 errno == ECONNREFUSED;
    close(fd);
    if (!stale)
        return fail(error, ERROR_CONFLICT, "another program is listening on %s", path);
    return unlink(path) == 0 || fail_errno(error, errno, "cannot remove %s", path);
}

static bool open_local(struct listeners *listeners, const char *path, struct error *error) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!text_format(address.sun_path, sizeof address.sun_path, "%s", path))
        return fail(error, ERROR_BAD_SPEC, "a socket's path has at most %zu bytes: %s",
                    sizeof address.sun_path - 1, path);
    if (!remove_stale(&address, error))
        return false;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return fail_errno(error, errno, "cannot make a socket");
    add(listeners, fd, true);
    if (bind(fd, (struct sockaddr *)&address, sizeof address) != 0)
        return fail_errno(error, errno, "cannot listen on %s", path);
    listeners->socket_file = path;
    /* Nobody can connect before it listens, so the mode is set early enough. */
    return (chmod(path, 0600) == 0 && listen(fd, SOMAXCONN) == 0) ||
           fail_errno(error, errno, "cannot listen on %s", path);
}

bool listeners_open(struct listeners *listeners, const struct config *config, struct error *error) {
    *listeners = (struct listeners){0};
    if (!inherit(listeners, error))
        return false;
    if (!has_kind(listeners, false) && !open_tcp(listeners, config, error))
        return false;
    for (size_t i = 0; i < listeners->count; i++)
        if (!listeners->items[i].local &&
            !check_tcp(listeners, listeners->items[i].fd, config, error))
            return false;
    return !config->socket || has_kind(listeners, true) ||
           open_local(listeners, config->socket, error);
}

void listeners_close(struct listeners *listeners) {
    if (listeners->socket_file)
        (void)unlink(listeners->socket_file);
    for (size_t i = 0; i < listeners->count; i++)
        close(listeners->items[i].fd);
    *listeners = (struct listeners){0};
}

/* The state folder. It is written at start-up and at exit; in between any thread may read it. */
#include "daemon/files/state_dir.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>
#include <uv.h>

#include "base/memory.h"
#include "base/text.h"

enum {
    TOKEN_MIN = 16,
    TOKEN_LENGTH = 48,
    TEMPORARY_NAME_LENGTH = 16,
};

static const char *const token_files[] = {
    [ACCESS_READ] = "token.readonly",
    [ACCESS_FULL] = "token",
};

void random_name(char *text, size_t length) {
    static const char alphabet[] = "0123456789abcdefghjkmnpqrstvwxyz";
    if (uv_random(NULL, NULL, text, length, 0, NULL) != 0)
        abort();
    for (size_t i = 0; i < length; i++)
        text[i] = alphabet[(unsigned char)text[i] % (sizeof alphabet - 1)];
    text[length] = '\0';
}

struct path temporary_path(const char *folder) {
    char name[TEMPORARY_NAME_LENGTH + 1];
    random_name(name, TEMPORARY_NAME_LENGTH);
    return path_format("%s/.traind-%s.tmp", folder, name);
}

bool state_dir_scratch(const struct state_dir *state, int *fd, struct error *error) {
    struct path path = temporary_path(state->path);
    *fd = open(path.text, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (*fd < 0)
        return fail_errno(error, errno, "cannot write in %s", state->path);
    (void)unlink(path.text);
    return true;
}

bool folder_sync(const char *path, struct error *error) {
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno(error, errno, "cannot open %s", path);
    int cause = fsync(fd) == 0 ? 0 : errno;
    close(fd);
    return !cause || fail_errno(error, cause, "cannot sync %s", path);
}

static bool publish_line(const char *path, mode_t mode, const char *line, struct error *error) {
    const struct chunk chunks[] = {{line, strlen(line)}, {"\n", 1}};
    return file_publish(path, mode, chunks, COUNT_OF(chunks), error);
}

static bool load_token(const char *path, char token[TOKEN_MAX + 1], struct error *error) {
    if (!file_exists(path)) {
        random_name(token, TOKEN_LENGTH);
        return publish_line(path, 0600, token, error);
    }
    int fd;
    if (!file_open(path, &fd, error))
        return false;
    char text[TOKEN_MAX + sizeof "\r\n"] = "";
    bool ok =
        read(fd, text, sizeof text - 1) >= 0 || fail_errno(error, errno, "cannot read %s", path);
    close(fd);
    if (!ok)
        return false;

    size_t length = 0;
    while (isgraph((unsigned char)text[length]))
        length++;
    if (length < TOKEN_MIN || length > TOKEN_MAX || text[length + strspn(text + length, "\r\n")]) {
        error_set(error, ERROR_CORRUPT, "%s must hold one word of %d to %d characters", path,
                  TOKEN_MIN, TOKEN_MAX);
        return fail_hint(error, "remove the file to have a new token made");
    }
    memcpy(token, text, length);
    return true;
}

bool state_dir_read_tokens(const struct state_dir *state, struct access_tokens *tokens,
                           struct error *error) {
    *tokens = (struct access_tokens){0};
    for (size_t access = ACCESS_READ; access <= ACCESS_FULL; access++)
        if (!load_token(path_format("%s/%s", state->path, token_files[access]).text,
                        tokens->granting[access], error))
            return false;
    return true;
}

/* The kernel drops the lock with the process, so none is ever stale. */
static bool take_lock(struct state_dir *state, struct error *error) {
    struct path path = path_format("%s/lock", state->path);
    int fd = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return fail_errno(error, errno, "cannot open %s", path.text);
    if (flock(fd, LOCK_EX | LOCK_NB) == 0) {
        state->lock_fd = fd;
        return true;
    }
    if (errno == EWOULDBLOCK)
        error_set(error, ERROR_CONFLICT, "another traind is using %s", state->path);
    else
        error_set_errno(error, errno, "cannot lock %s", path.text);
    close(fd);
    return false;
}

static struct path address_file(const struct state_dir *state) {
    return path_format("%s/address", state->path);
}

struct state_dir *state_dir_open(const char *path, struct error *error) {
    if (!folder_make(path, error))
        return NULL;
    struct state_dir *state = memory_new(1, sizeof *state);
    state->lock_fd = -1;
    state->path = realpath(path, NULL);
    bool ok = (state->path || fail_errno(error, errno, "cannot find %s", path)) &&
              take_lock(state, error) && file_remove(address_file(state).text, error);
    if (ok)
        folder_sweep(state->path);
    if (ok && state_dir_read_tokens(state, &state->tokens, error))
        return state;
    state_dir_close(state);
    return NULL;
}

void state_dir_close(struct state_dir *state) {
    if (!state)
        return;
    if (state->lock_fd >= 0) {
        (void)unlink(address_file(state).text);
        close(state->lock_fd);
    }
    free(state->path);
    free(state);
}

bool state_dir_announce(const struct state_dir *state, const char *url, struct error *error) {
    return publish_line(address_file(state).text, 0644, url, error);
}

static bool same_token(const char a[TOKEN_MAX + 1], const char b[TOKEN_MAX + 1]) {
    volatile unsigned char difference = 0; /* volatile, or the loop could be left early */
    for (size_t i = 0; i <= TOKEN_MAX; i++)
        difference |= (unsigned char)(a[i] ^ b[i]);
    return difference == 0;
}

enum access state_dir_access(const struct state_dir *state, const char *token) {
    char padded[TOKEN_MAX + 1] = "";
    if (!text_format(padded, sizeof padded, "%s", token))
        return ACCESS_NONE;
    bool full = same_token(padded, state->tokens.granting[ACCESS_FULL]);
    bool read = same_token(padded, state->tokens.granting[ACCESS_READ]);
    return read ? ACCESS_READ : full ? ACCESS_FULL : ACCESS_NONE;
}

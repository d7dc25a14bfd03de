/* A local file is named by its hash. So no name from the hub reaches the file system, and what is
 * left of one revision is never continued with the bytes of another. */
#include "download.h"

#include <errno.h>
#include <fcntl.h>
#include <gnutls/crypto.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"

#define RETRY_SECONDS 0.25 /* times the number of tries that have brought nothing */

enum {
    FRUITLESS_TRIES_MAX = 3,
    HASH_BUFFER_BYTES = 64 << 10,
    DIGEST_BYTES_MAX = 32,
};

/* The folder */

static bool find_folder(struct path *folder, const char *id, struct error *error) {
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    const bool has_cache = cache && *cache == '/';
    if (!has_cache && !(home && *home == '/'))
        return fail(error, ERROR_BAD_SPEC, "set HOME or XDG_CACHE_HOME, for the downloads");
    struct url name = {""};
    url_add(&name, id);
    *folder = path_format("%s/%strainctl/%s", has_cache ? cache : home, has_cache ? "" : ".cache/",
                          name.text);
    return true;
}

bool downloads_open(struct downloads *downloads, const struct repository *repository,
                    struct error *error) {
    *downloads = (struct downloads){repository};
    if (!find_folder(&downloads->folder, repository->id.text, error) ||
        !folder_make(downloads->folder.text, error) ||
        !folder_open(downloads->folder.text, &downloads->lock_fd, error))
        return false;
    /* Some network file systems cannot lock a folder, and the hashes are checked anyway. */
    if (flock(downloads->lock_fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
        return true;
    close(downloads->lock_fd);
    return fail(error, ERROR_CONFLICT, "another trainctl is pulling %s", repository->id.text);
}

void downloads_close(struct downloads *downloads, bool keeps_files) {
    struct error ignored;
    if (keeps_files)
        (void)rmdir(downloads->folder.text);
    else
        (void)file_remove(downloads->folder.text, &ignored);
    close(downloads->lock_fd);
}

/* One file */

struct partial_file {
    struct downloads *downloads;
    const struct remote_file *remote;
    const char *path;
    int fd;
    uint64_t size_bytes; /* so far */
};

static bool empty_out(struct partial_file *partial, struct error *error) {
    partial->size_bytes = 0;
    return ftruncate(partial->fd, 0) == 0 ||
           fail_errno(error, errno, "cannot write %s", partial->path);
}

static bool append(void *context, const void *data, size_t size, uint64_t offset,
                   struct error *error) {
    struct partial_file *partial = context;
    struct downloads *downloads = partial->downloads;
    if (offset + size > partial->remote->size_bytes) {
        error_set(error, ERROR_CORRUPT, "%s is larger than the hub says", partial->remote->name);
        return fail_hub(downloads->repository->hub);
    }
    if ((offset < partial->size_bytes && !empty_out(partial, error)) ||
        !file_write_all(partial->fd, partial->path, data, size, error))
        return false;
    partial->size_bytes += size;
    downloads->bar.received_bytes += size;
    download_bar_update(&downloads->bar, partial->remote->name, partial->size_bytes);
    return true;
}

static bool request_rest(struct partial_file *partial, struct error *error) {
    const struct repository *repository = partial->downloads->repository;
    const struct phrase subject =
        phrase_format("%s of %s", partial->remote->name, repository->id.text);
    char *url = repository_url(repository, partial->remote);
    const struct hub_request request = {url, subject.text, partial->size_bytes, append, partial};
    const bool ok = hub_get(repository->hub, &request, error);
    free(url);
    if (!ok || partial->size_bytes == partial->remote->size_bytes)
        return ok;
    error_set(error, ERROR_TRUNCATED, "%s is smaller than the hub says", subject.text);
    error->transient = true;
    return fail_hub(repository->hub);
}

/* Goes on after a broken connection for as long as the file grows. */
static bool complete(struct partial_file *partial, struct error *error) {
    uint64_t most_bytes = partial->size_bytes;
    for (int fruitless = 0; partial->size_bytes < partial->remote->size_bytes;) {
        if (request_rest(partial, error))
            break;
        if (!error->transient)
            return false;
        fruitless = partial->size_bytes > most_bytes ? 0 : fruitless + 1;
        if (fruitless == FRUITLESS_TRIES_MAX)
            return fail_hint(error, "run the command again, and it resumes the download");
        most_bytes = size_max(most_bytes, partial->size_bytes);
        clock_sleep(RETRY_SECONDS * fruitless);
    }
    return true;
}

/* Git hashes a header before the contents. */
static bool hash_file(const struct partial_file *partial, struct phrase *hex, struct error *error) {
    const gnutls_digest_algorithm_t kind =
        partial->remote->is_large ? GNUTLS_DIG_SHA256 : GNUTLS_DIG_SHA1;
    gnutls_hash_hd_t hash;
    if (gnutls_hash_init(&hash, kind) != 0)
        return fail(error, ERROR_IO, "GnuTLS cannot compute %s", gnutls_digest_get_name(kind));
    const struct phrase header = phrase_format("blob %ju", (uintmax_t)partial->size_bytes);
    if (!partial->remote->is_large)
        gnutls_hash(hash, header.text, strlen(header.text) + 1);
    unsigned char buffer[HASH_BUFFER_BYTES], digest[DIGEST_BYTES_MAX];
    bool ok = true;
    for (uint64_t at = 0; ok && at < partial->size_bytes; at += sizeof buffer) {
        const size_t size = size_min(partial->size_bytes - at, sizeof buffer);
        ok = file_read_at(partial->fd, partial->path, buffer, size, at, error);
        if (ok)
            gnutls_hash(hash, buffer, size);
    }
    gnutls_hash_deinit(hash, digest);
    *hex->text = '\0';
    for (size_t i = 0; i < gnutls_hash_get_len(kind); i++)
        text_append(hex->text, sizeof hex->text, "%02x", digest[i]);
    return ok;
}

/* A file that fails is started again once if some of it came from an earlier run. */
static bool complete_and_check(struct partial_file *partial, struct error *error) {
    const struct remote_file *remote = partial->remote;
    struct phrase hash;
    for (bool is_resumed = true; is_resumed;) {
        is_resumed = partial->size_bytes > 0;
        if (!complete(partial, error) || !hash_file(partial, &hash, error))
            return false;
        if (strcmp(hash.text, remote->hash) == 0)
            return true;
        if (!empty_out(partial, error))
            return false;
    }
    error_set(error, ERROR_CORRUPT, "%s does not match its hash: the hub lists %s, but it has %s",
              remote->name, remote->hash, hash.text);
    error_set_hint(error, "the download was discarded; try again, and check any proxy or mirror");
    return fail_hub(partial->downloads->repository->hub);
}

bool download_file(struct downloads *downloads, const struct remote_file *file, struct path *path,
                   struct error *error) {
    if (!*file->hash) {
        error_set(error, ERROR_FORBIDDEN, "the hub does not tell the hash of %s", file->name);
        error_set_hint(error, "a gated model needs HF_TOKEN, of an account that has access to it");
        return fail_hub(downloads->repository->hub);
    }
    *path = path_format("%s/%s", downloads->folder.text, file->hash);
    const int fd = open(path->text, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (fd < 0)
        return fail_errno(error, errno, "cannot write %s", path->text);
    struct partial_file partial = {downloads, file, path->text, fd,
                                   (uint64_t)lseek(fd, 0, SEEK_END)};
    const bool ok = complete_and_check(&partial, error);
    close(fd);
    if (!ok && partial.size_bytes == 0)
        (void)unlink(path->text);
    downloads->bar.finished_bytes += file->size_bytes;
    return ok;
}

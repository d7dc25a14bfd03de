/* Reads an array's bytes from a file or an archive. A whole file goes through stream.h, and a zip
 * member through libzip, which checks the member's CRC when a read reaches its end. */
#include "data/arrays/array_file.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zip.h>

#include "base/hash.h"
#include "base/memory.h"
#include "base/text.h"
#include "data/stream.h"

#define MEMBER_ENDING ".npy"

enum {
    DEFLATE_RATIO_MAX = 1032,
    HASH_BUFFER_BYTES = 256 << 10,
};

struct array_file {
    struct path name;
    struct stream *stream; /* NULL for a zip member, which uses the members below */
    zip_t *archive;
    zip_file_t *member;
    zip_stat_t status;
    size_t position;
};

struct path array_file_title(const char *archive, const char *name) {
    return archive ? path_format("%s in %s", name, archive) : path_format("%s", name);
}

const char *array_file_name(const struct array_file *file) {
    return file->name.text;
}

struct array_file *array_file_open(const struct opener *opener, const char *path,
                                   struct error *error) {
    struct array_file *file = memory_new(1, sizeof *file);
    file->name = array_file_title(NULL, path);
    file->stream = stream_open(opener, file->name.text, error);
    if (file->stream)
        return file;
    free(file);
    return NULL;
}

static bool fail_damaged(const struct array_file *file, const char *cause, struct error *error) {
    error_set(error, ERROR_CORRUPT, "%s cannot be read: %s", file->name.text, cause);
    return fail_hint(error, "copy or download the file again, or save it with numpy.savez");
}

static bool open_archive(struct array_file *file, const struct opener *opener, const char *path,
                         size_t *size_bytes, struct error *error) {
    int fd, cause = ZIP_ER_READ;
    if (!opener->open(opener->context, path, &fd, error))
        return false;
    struct stat status;
    if (fstat(fd, &status) == 0 && (file->archive = zip_fdopen(fd, 0, &cause))) {
        *size_bytes = (size_t)status.st_size;
        return true;
    }
    close(fd);
    if (cause == ZIP_ER_NOZIP)
        return fail_damaged(file, "it is not a zip archive, or not a whole one", error);
    zip_error_t reason;
    zip_error_init_with_code(&reason, cause);
    (void)fail_damaged(file, zip_error_strerror(&reason), error);
    zip_error_fini(&reason);
    return false;
}

static bool fail_absent(const struct array_file *file, const char *member, struct error *error) {
    if (member)
        error_set(error, ERROR_BAD_SPEC, "%s has no array \"%s\"; it has", file->name.text, member);
    else
        error_set(error, ERROR_BAD_SPEC, "must name an array of %s; it has", file->name.text);
    zip_int64_t count = zip_get_num_entries(file->archive, 0);
    bool fits = count > 0 || !text_append(error->message, sizeof error->message, " none");
    for (zip_int64_t i = 0; fits && i < count; i++) {
        const char *name = zip_get_name(file->archive, (zip_uint64_t)i, 0);
        name = name ? name : "";
        size_t length =
            strlen(name) - (text_ends_with(name, MEMBER_ENDING) ? strlen(MEMBER_ENDING) : 0);
        fits = text_append(error->message, sizeof error->message, "%s \"%.*s\"", i ? "," : "",
                           (int)length, name);
    }
    return false;
}

static bool open_member(struct array_file *file, const struct opener *opener, const char *path,
                        const char *member, struct error *error) {
    size_t archive_bytes;
    zip_stat_t status;
    file->name = array_file_title(NULL, path);
    if (!open_archive(file, opener, path, &archive_bytes, error))
        return false;
    if (!member ||
        (zip_stat(file->archive, path_format("%s" MEMBER_ENDING, member).text, 0, &status) != 0 &&
         zip_stat(file->archive, member, 0, &status) != 0))
        return fail_absent(file, member, error);

    file->name = array_file_title(path, member);
    file->status = status;
    if (status.comp_method != ZIP_CM_STORE && status.comp_method != ZIP_CM_DEFLATE)
        return fail_damaged(file, "it is neither stored nor deflated", error);
    if (status.size >
        size_mul(archive_bytes, status.comp_method == ZIP_CM_STORE ? 1 : DEFLATE_RATIO_MAX))
        return fail_damaged(file, "it claims to be larger than the archive can hold", error);
    file->member = zip_fopen_index(file->archive, status.index, 0);
    return file->member || fail_damaged(file, zip_strerror(file->archive), error);
}

struct array_file *array_file_open_member(const struct opener *opener, const char *archive,
                                          const char *member, struct error *error) {
    struct array_file *file = memory_new(1, sizeof *file);
    if (open_member(file, opener, archive, member, error))
        return file;
    array_file_close(file);
    return NULL;
}

void array_file_close(struct array_file *file) {
    if (!file)
        return;
    stream_close(file->stream);
    if (file->member)
        (void)zip_fclose(file->member);
    if (file->archive)
        zip_discard(file->archive);
    free(file);
}

/* Hashes the stored bytes of the zip member `stored`, or of the file `fd` if `stored` is NULL. */
static bool hash_bytes(XXH3_state_t *state, zip_file_t *stored, int fd, const atomic_bool *stop) {
    void *buffer = memory_new(HASH_BUFFER_BYTES, 1);
    int64_t count = 1;
    for (off_t at = 0; count > 0 && !(stop && atomic_load(stop)); at += count) {
        count = stored ? zip_fread(stored, buffer, HASH_BUFFER_BYTES)
                       : pread(fd, buffer, HASH_BUFFER_BYTES, at);
        if (count > 0)
            XXH3_128bits_update(state, buffer, (size_t)count);
    }
    free(buffer);
    return count == 0;
}

/* The size and the CRC are hashed too. A gzip file has them in its trailer, but an archive in its
 * directory. */
static bool hash_member(XXH3_state_t *state, const struct array_file *file,
                        const atomic_bool *stop) {
    zip_file_t *stored = zip_fopen_index(file->archive, file->status.index, ZIP_FL_COMPRESSED);
    if (!stored)
        return false;
    const uint64_t promised[] = {file->status.size, file->status.crc};
    XXH3_128bits_update(state, promised, sizeof promised);
    bool ok = hash_bytes(state, stored, -1, stop);
    (void)zip_fclose(stored);
    return ok;
}

bool array_file_hash_compressed(const struct array_file *file, const char *head,
                                const atomic_bool *stop, struct cache_key *key) {
    if (file->stream ? stream_gzip_fd(file->stream) < 0 : file->status.comp_method == ZIP_CM_STORE)
        return false;
    XXH3_state_t *state = XXH3_createState();
    if (!state)
        abort();
    XXH3_128bits_reset(state);
    XXH3_128bits_update(state, head, strlen(head) + 1);
    bool ok = file->stream ? hash_bytes(state, NULL, stream_gzip_fd(file->stream), stop)
                           : hash_member(state, file, stop);
    XXH128_hash_t hash = XXH3_128bits_digest(state);
    XXH3_freeState(state);
    if (ok)
        *key = (struct cache_key){hash.high64, hash.low64};
    return ok;
}

bool array_file_read_some(struct array_file *file, void *out, size_t size, size_t *count,
                          struct error *error) {
    if (file->stream)
        return stream_read_some(file->stream, out, size, count, error);
    size_t done = 0;
    for (zip_int64_t got = 1; got > 0 && done < size; done += (size_t)got)
        if ((got = zip_fread(file->member, (char *)out + done, size - done)) < 0)
            return fail_damaged(file, zip_file_strerror(file->member), error);
    file->position += done;
    *count = done;
    return true;
}

bool array_file_read(struct array_file *file, void *out, size_t size, struct error *error) {
    if (file->stream)
        return stream_read(file->stream, out, size, error);
    size_t count;
    return array_file_read_some(file, out, size, &count, error) &&
           (count == size || fail_damaged(file, "it ends early", error));
}

bool array_file_check_left(const struct array_file *file, size_t size, struct error *error) {
    if (file->stream)
        return stream_check_left(file->stream, size, error);
    return size_add(file->position, size) == file->status.size ||
           fail_damaged(file, "its size is not what its header promises", error);
}

bool array_file_check_end(struct array_file *file, struct error *error) {
    if (file->stream)
        return stream_check_end(file->stream, error);
    char extra;
    size_t count;
    return array_file_read_some(file, &extra, 1, &count, error) &&
           (count == 0 || fail_damaged(file, "it is longer than its header promises", error));
}

/* libzip reads each file only when the archive is closed, one at a time and in small pieces. It
 * writes a temporary file and renames it, and uses zip64 where sizes or counts need it. */
#include "archive/zip_writer.h"

#include <time.h>
#include <unistd.h>
#include <zip.h>

enum {
    TO_THE_END = -1,
    FILE_ATTRIBUTES = S_IFREG | 0644,
};

static bool explain(zip_error_t *cause, const char *path, struct error *error) {
    if (zip_error_system_type(cause) == ZIP_ET_SYS && zip_error_code_system(cause) != 0)
        return fail_errno(error, zip_error_code_system(cause), "cannot write %s", path);
    return fail(error, ERROR_IO, "cannot write %s: %s", path, zip_error_strerror(cause));
}

/* Archives record local time, so this is written alike in every time zone. */
static time_t fixed_time(void) {
    return mktime(&(struct tm){.tm_year = 80, .tm_mday = 1, .tm_hour = 12, .tm_isdst = -1});
}

/* libzip's own error would not say which file it was. */
static bool check_source(const struct archive_entry *entry, struct error *error) {
    int fd;
    if (!entry->path)
        return true;
    if (!file_open(entry->path, &fd, error))
        return false;
    close(fd);
    return true;
}

static bool add_entry(zip_t *zip, const struct archive_entry *entry, time_t time) {
    zip_source_t *source = entry->path
                               ? zip_source_file(zip, entry->path, 0, TO_THE_END)
                               : zip_source_buffer(zip, entry->bytes.data, entry->bytes.size, 0);
    const zip_int64_t added =
        source ? zip_file_add(zip, entry->name, source, ZIP_FL_ENC_GUESS) : -1;
    if (added < 0) {
        zip_source_free(source);
        return false;
    }
    const zip_uint64_t index = (zip_uint64_t)added;
    return zip_set_file_compression(zip, index, ZIP_CM_STORE, 0) == 0 &&
           zip_file_set_mtime(zip, index, time, 0) == 0 &&
           zip_file_set_external_attributes(zip, index, 0, ZIP_OPSYS_UNIX,
                                            (zip_uint32_t)FILE_ATTRIBUTES << 16) == 0;
}

static zip_t *create(const char *path, struct error *error) {
    zip_error_t cause;
    zip_error_init(&cause);
    zip_source_t *source = zip_source_file_create(path, 0, TO_THE_END, &cause);
    zip_t *zip = source ? zip_open_from_source(source, ZIP_CREATE | ZIP_TRUNCATE, &cause) : NULL;
    if (!zip) {
        zip_source_free(source);
        (void)explain(&cause, path, error);
    }
    zip_error_fini(&cause);
    return zip;
}

bool archive_write(const char *path, const struct archive_entry *entries, size_t count,
                   struct error *error) {
    /* libzip would remove an archive without entries. */
    static const char empty[22] = "PK\5\6";
    if (count == 0)
        return file_replace(path, (struct chunk){empty, sizeof empty}, error);
    zip_t *zip = create(path, error);
    if (!zip)
        return false;
    const time_t time = fixed_time();
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = check_source(&entries[i], error) &&
             (add_entry(zip, &entries[i], time) || explain(zip_get_error(zip), path, error));
    ok = ok && (zip_close(zip) == 0 || explain(zip_get_error(zip), path, error));
    if (!ok)
        zip_discard(zip);
    return ok;
}

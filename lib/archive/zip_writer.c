/* libzip reads each file only when the archive is closed, one at a time and in small pieces. It
 * uses zip64 where sizes or counts need it. */
#include "archive/zip_writer.h"

#include <errno.h>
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

/* Takes `target`. */
static bool write_entries(zip_source_t *target, const char *name,
                          const struct archive_entry *entries, size_t count, struct error *error) {
    zip_error_t cause;
    zip_error_init(&cause);
    zip_t *zip = target ? zip_open_from_source(target, ZIP_CREATE | ZIP_TRUNCATE, &cause) : NULL;
    bool ok = zip || explain(&cause, name, error);
    zip_error_fini(&cause);
    if (!ok) {
        zip_source_free(target);
        return false;
    }
    const time_t time = fixed_time();
    for (size_t i = 0; ok && i < count; i++)
        ok = check_source(&entries[i], error) &&
             (add_entry(zip, &entries[i], time) || explain(zip_get_error(zip), name, error));
    ok = ok && (zip_close(zip) == 0 || explain(zip_get_error(zip), name, error));
    if (!ok)
        zip_discard(zip);
    return ok;
}

/* Writing to a stream, which libzip's own sources can only read */

struct zip_output {
    FILE *file;
    zip_error_t cause;
};

static zip_int64_t result_of(struct zip_output *output, bool ok, zip_int64_t result) {
    if (!ok)
        zip_error_set(&output->cause, ZIP_ER_WRITE, errno);
    return ok ? result : -1;
}

static zip_int64_t on_command(void *context, void *data, zip_uint64_t size,
                              zip_source_cmd_t command) {
    struct zip_output *output = context;
    const zip_source_args_seek_t *seek = data;
    switch (command) {
    case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_WRITABLE;
    case ZIP_SOURCE_WRITE:
        return result_of(output, fwrite(data, 1, size, output->file) == size, (zip_int64_t)size);
    case ZIP_SOURCE_SEEK_WRITE:
        return result_of(output, fseeko(output->file, seek->offset, seek->whence) == 0, 0);
    case ZIP_SOURCE_TELL_WRITE:
        return ftello(output->file);
    case ZIP_SOURCE_COMMIT_WRITE:
        return result_of(output, fflush(output->file) == 0, 0);
    case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&output->cause, data, size);
    default:
        return 0;
    }
}

bool archive_write_stream(FILE *file, const char *name, const struct archive_entry *entries,
                          size_t count, struct error *error) {
    struct zip_output output = {file};
    return write_entries(zip_source_function_create(on_command, &output, NULL), name, entries,
                         count, error);
}

/* A source for libzip that reads with pread, since an opener's descriptors may share an offset.
 *
 * libzip holds the whole central directory in memory, and no meter sees a library's allocations.
 * All that it reads to open an archive is therefore charged, before it is parsed. */
#include "archive/zip_input.h"

#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/meter.h"
#include "base/stop.h"

enum {
    DIRECTORY_MIB_MAX = 256,
    /* The worst case is an empty extra field, whose 4 bytes become a block of 32. */
    MEMORY_PER_BYTE = 8,
};

static bool charge(struct zip_input *input, size_t read_bytes, struct error *error) {
    if (input->memory_bytes / MEMORY_PER_BYTE + read_bytes > (size_t)DIRECTORY_MIB_MAX << 20)
        return fail(error, ERROR_BAD_DATA,
                    "the list of entries in %s is larger than the limit of %d MiB", input->path,
                    DIRECTORY_MIB_MAX);
    if (!meter_try_charge(read_bytes * MEMORY_PER_BYTE, error))
        return false;
    input->memory_bytes += read_bytes * MEMORY_PER_BYTE;
    return true;
}

static zip_int64_t read_some(struct zip_input *input, void *out, size_t size) {
    struct error *error = &input->failure;
    size = size_min(size, input->size_bytes - input->position);
    if (!check_stop(input->stop, error) || (!input->zip && !charge(input, size, error)) ||
        !file_read_at(input->fd, input->path, out, size, input->position, error)) {
        zip_error_set(&input->cause, ZIP_ER_READ, 0);
        return -1;
    }
    input->position += size;
    return (zip_int64_t)size;
}

static zip_int64_t seek(struct zip_input *input, void *request, size_t size) {
    const zip_int64_t position = zip_source_seek_compute_offset(input->position, input->size_bytes,
                                                                request, size, &input->cause);
    if (position < 0)
        return -1;
    input->position = (uint64_t)position;
    return 0;
}

static zip_int64_t describe(const struct zip_input *input, zip_stat_t *status) {
    zip_stat_init(status);
    status->size = input->size_bytes;
    status->valid = ZIP_STAT_SIZE;
    return sizeof *status;
}

static zip_int64_t on_command(void *context, void *data, zip_uint64_t size,
                              zip_source_cmd_t command) {
    struct zip_input *input = context;
    switch (command) {
    case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_READ:
        return read_some(input, data, size);
    case ZIP_SOURCE_SEEK:
        return seek(input, data, size);
    case ZIP_SOURCE_TELL:
        return (zip_int64_t)input->position;
    case ZIP_SOURCE_STAT:
        return describe(input, data);
    case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&input->cause, data, size);
    default:
        return 0;
    }
}

void error_set_damaged(struct error *error, const char *name, const char *how) {
    error_set(error, ERROR_BAD_DATA, "%s is damaged: %s", name, how);
    error_set_hint(error, "make, copy or download the archive again");
}

void zip_input_explain(struct zip_input *input, const char *name, zip_error_t *cause,
                       struct error *error) {
    const int code = zip_error_code_zip(cause);
    if (input->failure.code != ERROR_NONE)
        *error = input->failure;
    else if (code == ZIP_ER_MEMORY)
        error_set(error, ERROR_NO_MEMORY, "not enough memory to read %s", name);
    else if (code == ZIP_ER_MULTIDISK)
        error_set(error, ERROR_BAD_DATA, "%s is only one part of a split archive", name);
    else if (code == ZIP_ER_CRC)
        error_set_damaged(error, name, "it does not match its checksum");
    else
        error_set_damaged(error, name, zip_error_strerror(cause));
    input->failure.code = ERROR_NONE;
}

/* The list of entries is at the end, so an archive that is cut short is none to libzip. */
static bool refuse_as_no_archive(const struct zip_input *input, struct error *error) {
    char start[4];
    if (pread(input->fd, start, sizeof start, 0) == sizeof start &&
        memcmp(start, "PK\3\4", sizeof start) == 0)
        return fail_damaged(error, input->path, "it is cut short, and has no list of its entries");
    return fail(error, ERROR_BAD_DATA, "%s is not a zip archive", input->path);
}

bool zip_input_open(struct zip_input *input, struct error *error) {
    zip_error_t cause;
    zip_error_init(&cause);
    zip_error_init(&input->cause);
    zip_source_t *source = zip_source_function_create(on_command, input, &cause);
    input->zip = source ? zip_open_from_source(source, ZIP_RDONLY, &cause) : NULL;
    if (!input->zip) {
        zip_source_free(source);
        if (input->failure.code == ERROR_NONE && zip_error_code_zip(&cause) == ZIP_ER_NOZIP)
            (void)refuse_as_no_archive(input, error);
        else
            zip_input_explain(input, input->path, &cause, error);
    }
    zip_error_fini(&cause);
    return input->zip != NULL;
}

void zip_input_close(struct zip_input *input) {
    if (input->zip)
        zip_discard(input->zip);
    zip_error_fini(&input->cause);
    meter_refund(input->memory_bytes);
    close(input->fd);
}

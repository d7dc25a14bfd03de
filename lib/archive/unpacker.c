/* A member is only ever read forwards, even if it is not compressed, so that libzip sees every byte
 * and can compare the checksum at the end. */
#include "archive/unpacker.h"

enum {
    SKIP_BYTES = 16 << 10, /* at a time */
    READ_BYTES = 4 << 20,  /* at a time, so that a stop is noticed */
};

void unpacker_done(struct unpacker *unpacker) {
    if (unpacker->file)
        (void)zip_fclose(unpacker->file);
    unpacker->file = NULL;
}

static bool explain(struct unpacker *unpacker, zip_error_t *cause, struct error *error) {
    zip_input_explain(unpacker->input, unpacker->path, cause, error);
    return false;
}

static bool restart(struct unpacker *unpacker, struct error *error) {
    zip_t *zip = unpacker->input->zip;
    unpacker_done(unpacker);
    unpacker->position = 0;
    unpacker->file = zip_fopen_index(zip, unpacker->entry->index, 0);
    return unpacker->file || explain(unpacker, zip_get_error(zip), error);
}

static bool read_next(struct unpacker *unpacker, char *out, size_t size, struct error *error) {
    for (size_t done = 0; done < size;) {
        const zip_int64_t count =
            zip_fread(unpacker->file, out + done, size_min(size - done, READ_BYTES));
        if (count < 0)
            return explain(unpacker, zip_file_get_error(unpacker->file), error);
        if (count == 0)
            return fail_damaged(error, unpacker->path, "it is smaller than its entry declares");
        done += (size_t)count;
    }
    unpacker->position += size;
    return true;
}

static bool move_to(struct unpacker *unpacker, uint64_t offset, struct error *error) {
    if ((!unpacker->file || offset < unpacker->position) && !restart(unpacker, error))
        return false;
    char skipped[SKIP_BYTES];
    while (unpacker->position < offset)
        if (!read_next(unpacker, skipped, size_min(offset - unpacker->position, SKIP_BYTES), error))
            return false;
    return true;
}

static bool check_end(struct unpacker *unpacker, struct error *error) {
    char extra;
    const zip_int64_t count = zip_fread(unpacker->file, &extra, 1);
    if (count < 0)
        return explain(unpacker, zip_file_get_error(unpacker->file), error);
    return count == 0 ||
           fail_damaged(error, unpacker->path, "it unpacks to more than its entry declares");
}

bool unpacker_read_at(struct unpacker *unpacker, void *out, size_t size, uint64_t offset,
                      struct error *error) {
    if (move_to(unpacker, offset, error) && read_next(unpacker, out, size, error) &&
        (unpacker->position < unpacker->entry->size_bytes || check_end(unpacker, error)))
        return true;
    unpacker_done(unpacker);
    return false;
}

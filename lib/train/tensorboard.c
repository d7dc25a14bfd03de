/* TensorBoard event files: checksummed records, each holding a protocol buffer. Scalars need only
 * three small messages, which are encoded by hand:
 *
 *     Event   {1: double wall_time, 2: int64 step, 3: string file_version, 5: Summary summary}
 *     Summary {1: repeated Value value}
 *     Value   {1: string tag, 2: float simple_value}
 */
#include "train/tensorboard.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#define FILE_PREFIX "events.out.tfevents."

/* A field's key is its number, shifted left by three, and how its value is encoded. */
enum field_key {
    EVENT_WALL_TIME = 1 << 3 | 1,
    EVENT_STEP = 2 << 3 | 0,
    EVENT_FILE_VERSION = 3 << 3 | 2,
    EVENT_SUMMARY = 5 << 3 | 2,
    SUMMARY_VALUE = 1 << 3 | 2,
    VALUE_TAG = 1 << 3 | 2,
    VALUE_SIMPLE = 2 << 3 | 5,
};

struct tensorboard {
    int fd;
    off_t size_bytes; /* of the whole records */
    struct path path;
};

struct buffer {
    unsigned char *bytes;
    size_t size;
};

static void put(struct buffer *buffer, const void *data, size_t size) {
    for (size_t i = 0; i < size; i++) {
        buffer->bytes = memory_grow(buffer->bytes, buffer->size, 1);
        buffer->bytes[buffer->size++] = ((const unsigned char *)data)[i];
    }
}

static void put_varint(struct buffer *buffer, uint64_t value) {
    do {
        unsigned char byte = (value & 0x7f) | (value > 0x7f ? 0x80 : 0);
        put(buffer, &byte, 1);
        value >>= 7;
    } while (value);
}

/* Both processors that traind runs on are little-endian, as the encoding is. */
static void put_fixed(struct buffer *buffer, enum field_key key, const void *value, size_t size) {
    put_varint(buffer, key);
    put(buffer, value, size);
}

static void put_counted(struct buffer *buffer, enum field_key key, const void *data, size_t size) {
    put_varint(buffer, key);
    put_varint(buffer, size);
    put(buffer, data, size);
}

/* Takes `message`. */
static void put_message(struct buffer *buffer, enum field_key key, struct buffer message) {
    put_counted(buffer, key, message.bytes, message.size);
    free(message.bytes);
}

/* Puts the data and its masked CRC-32C, which is not zlib's CRC. Records are too few and too short
 * to be worth a table. */
static void put_checked(struct buffer *buffer, const void *data, size_t size) {
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++) {
        crc ^= ((const unsigned char *)data)[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
    }
    crc = ~crc;
    uint32_t masked = htole32((crc >> 15 | crc << 17) + 0xa282ead8);
    put(buffer, data, size);
    put(buffer, &masked, sizeof masked);
}

/* Takes `event`. */
static bool write_record(struct tensorboard *writer, struct buffer event, struct error *error) {
    struct buffer record = {0};
    uint64_t length = htole64(event.size);
    put_checked(&record, &length, sizeof length);
    put_checked(&record, event.bytes, event.size);

    /* Half a record, left by a full disk, would hide all later ones, so the next overwrites it. */
    bool ok = lseek(writer->fd, writer->size_bytes, SEEK_SET) >= 0 ||
              fail_errno(error, errno, "cannot write %s", writer->path.text);
    ok = ok && file_write_all(writer->fd, writer->path.text, record.bytes, record.size, error);
    if (ok)
        writer->size_bytes += (off_t)record.size;
    free(record.bytes);
    free(event.bytes);
    return ok;
}

/* Files are read in the order of their names, so a new one must be later than all the others, also
 * within one second or after the clock was set back. */
static void move_past(void *context, const char *name) {
    uint64_t *seconds = context;
    const char *stamp = text_after(name, FILE_PREFIX);
    if (stamp && strspn(stamp, "0123456789") == 10)
        *seconds = size_max(*seconds, strtoull(stamp, NULL, 10) + 1);
}

static bool create_file(struct tensorboard *writer, const char *folder, struct error *error) {
    uint64_t seconds = (uint64_t)clock_unix();
    if (!folder_make(folder, error) || !folder_list(folder, move_past, &seconds, error))
        return false;
    do {
        writer->path = path_format("%s/" FILE_PREFIX "%010" PRIu64 ".traind", folder, seconds++);
        writer->fd = open(writer->path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    } while (writer->fd < 0 && errno == EEXIST);
    return writer->fd >= 0 || fail_errno(error, errno, "cannot write %s", writer->path.text);
}

static bool write_version(struct tensorboard *writer, struct error *error) {
    static const char version[] = "brain.Event:2";
    double time = clock_unix();
    struct buffer event = {0};
    put_fixed(&event, EVENT_WALL_TIME, &time, sizeof time);
    put_counted(&event, EVENT_FILE_VERSION, version, strlen(version));
    return write_record(writer, event, error);
}

struct tensorboard *tensorboard_open(const char *folder, struct error *error) {
    struct tensorboard *writer = memory_new(1, sizeof *writer);
    writer->fd = -1;
    if (create_file(writer, folder, error) && write_version(writer, error))
        return writer;
    tensorboard_close(writer);
    return NULL;
}

void tensorboard_close(struct tensorboard *writer) {
    if (!writer)
        return;
    if (writer->fd >= 0)
        close(writer->fd);
    free(writer);
}

bool tensorboard_write(struct tensorboard *writer, uint64_t step, double time,
                       const json_t *scalars, struct error *error) {
    struct buffer summary = {0};
    const char *tag;
    json_t *scalar;
    json_object_foreach((json_t *)scalars, tag, scalar) {
        float number = json_is_number(scalar) ? (float)json_number_value(scalar) : NAN;
        struct buffer value = {0};
        put_counted(&value, VALUE_TAG, tag, strlen(tag));
        put_fixed(&value, VALUE_SIMPLE, &number, sizeof number);
        put_message(&summary, SUMMARY_VALUE, value);
    }

    struct buffer event = {0};
    put_fixed(&event, EVENT_WALL_TIME, &time, sizeof time);
    put_varint(&event, EVENT_STEP);
    put_varint(&event, step);
    put_message(&event, EVENT_SUMMARY, summary);
    return write_record(writer, event, error);
}

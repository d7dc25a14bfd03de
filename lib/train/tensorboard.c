/* TensorBoard event files: checksummed records, each holding a protocol buffer. Scalars need only
 * four small messages:
 *
 *     Event      {1: double wall_time, 2: int64 step, 3: string file_version, 5: Summary summary,
 *                 7: SessionLog session_log}
 *     Summary    {1: repeated Value value}
 *     Value      {1: string tag, 2: float simple_value}
 *     SessionLog {1: enum status}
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
#include "base/protobuf.h"
#include "base/text.h"

#define FILE_PREFIX "events.out.tfevents."

enum {
    EVENT_WALL_TIME = 1,
    EVENT_STEP = 2,
    EVENT_FILE_VERSION = 3,
    EVENT_SUMMARY = 5,
    EVENT_SESSION_LOG = 7,
    SESSION_STATUS = 1,
    STATUS_START = 1,
    SUMMARY_VALUE = 1,
    VALUE_TAG = 1,
    VALUE_SIMPLE = 2,
};

struct tensorboard {
    int fd;
    off_t size_bytes; /* of the whole records */
    struct path path;
};

/* Puts the data and its masked CRC-32C, which is not zlib's CRC. Records are too few and too short
 * to be worth a lookup table. */
static void put_checked(struct protobuf *buffer, const void *data, size_t size) {
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++) {
        crc ^= ((const unsigned char *)data)[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
    }
    crc = ~crc;
    uint32_t masked = htole32((crc >> 15 | crc << 17) + 0xa282ead8);
    protobuf_append(buffer, data, size);
    protobuf_append(buffer, &masked, sizeof masked);
}

/* Takes `event`. */
static bool write_record(struct tensorboard *writer, struct protobuf event, struct error *error) {
    struct protobuf record = {0};
    uint64_t length = htole64(event.size);
    put_checked(&record, &length, sizeof length);
    put_checked(&record, event.bytes, event.size);

    /* Half a record, left by a full disk, would hide all later ones, so the next overwrites it. */
    bool ok = lseek(writer->fd, writer->size_bytes, SEEK_SET) >= 0 ||
              fail_errno(error, errno, "cannot write %s", writer->path.text);
    ok = ok && file_write_all(writer->fd, writer->path.text, record.bytes, record.size, error);
    if (ok)
        writer->size_bytes += (off_t)record.size;
    protobuf_done(&record);
    protobuf_done(&event);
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
    struct protobuf event = {0};
    protobuf_put_double(&event, EVENT_WALL_TIME, clock_unix());
    protobuf_put_text(&event, EVENT_FILE_VERSION, "brain.Event:2");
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

static bool write_start(struct tensorboard *writer, uint64_t step, struct error *error) {
    struct protobuf session = {0}, event = {0};
    protobuf_put_int(&session, SESSION_STATUS, STATUS_START);
    protobuf_put_double(&event, EVENT_WALL_TIME, clock_unix());
    protobuf_put_int(&event, EVENT_STEP, (int64_t)step);
    protobuf_put_message(&event, EVENT_SESSION_LOG, &session);
    return write_record(writer, event, error);
}

/* A start discards what has been read from its step on. TensorBoard 2's plugin_event_accumulator
 * takes the first one in a folder for the beginning of the run and ignores it, so there are two. */
bool tensorboard_withdraw(struct tensorboard *writer, uint64_t after_step, struct error *error) {
    bool ok = true;
    for (int i = 0; ok && i < 2; i++)
        ok = write_start(writer, after_step + 1, error);
    return ok;
}

bool tensorboard_write(struct tensorboard *writer, uint64_t step, double time,
                       const json_t *scalars, struct error *error) {
    struct protobuf summary = {0};
    const char *tag;
    json_t *scalar;
    json_object_foreach((json_t *)scalars, tag, scalar) {
        float number = json_is_number(scalar) ? (float)json_number_value(scalar) : NAN;
        struct protobuf value = {0};
        protobuf_put_text(&value, VALUE_TAG, tag);
        protobuf_put_float(&value, VALUE_SIMPLE, number);
        protobuf_put_message(&summary, SUMMARY_VALUE, &value);
    }

    struct protobuf event = {0};
    protobuf_put_double(&event, EVENT_WALL_TIME, time);
    protobuf_put_int(&event, EVENT_STEP, (int64_t)step);
    protobuf_put_message(&event, EVENT_SUMMARY, &summary);
    return write_record(writer, event, error);
}

/* Event files, byte for byte. The end-to-end tests read them with TensorBoard itself. */
#include <stdlib.h>
#include <string.h>

#include "support.h"
#include "train/tensorboard.h"

#define FUTURE "events.out.tfevents.9000000000.other"
#define NEXT "events.out.tfevents.9000000001.traind"

enum {
    VERSION_RECORD_BYTES = 40
};

/* What TensorBoard 2.22's own writer makes of the event that write_event writes. */
static const char expected[] =
    "\x39\x00\x00\x00\x00\x00\x00\x00\x8b\x07\x37\xf1\x09\x00\x00\x00\x00\x00\x00\xf8\x3f\x10\xac"
    "\x02\x2a\x2b\x0a\x0b\x0a\x04\x6c\x6f\x73\x73\x15\x00\x00\x80\x3e\x0a\x0b\x0a\x04\x7a\x65\x72"
    "\x6f\x15\x00\x00\x00\x00\x0a\x0f\x0a\x08\x64\x69\x76\x65\x72\x67\x65\x64\x15\x00\x00\xc0\x7f"
    "\x47\xf9\x0a\xcc";

static bool write_event(struct tensorboard *writer, struct error *error) {
    json_t *scalars = json_pack("{s:f, s:i, s:n}", "loss", 0.25, "zero", 0, "diverged");
    bool ok = tensorboard_write(writer, 300, 1.5, scalars, error);
    json_decref(scalars);
    return ok;
}

static struct tensorboard *open_after_future_file(void) {
    struct error error;
    save_file(FUTURE, "", 0);
    struct tensorboard *writer = tensorboard_open(".", &error);
    cr_assert_not_null(writer, "%s", error.message);
    return writer;
}

static void expect_one_event(const char *path) {
    size_t size;
    unsigned char *bytes = load_file(path, &size);
    cr_assert_eq(size, VERSION_RECORD_BYTES + sizeof expected - 1);
    cr_expect_arr_eq(bytes, "\x18\0\0\0\0\0\0\0\xa3\x7f\x4b\x22", 12);
    cr_expect_not_null(memmem(bytes, VERSION_RECORD_BYTES, "brain.Event:2", 13));
    cr_expect_arr_eq(bytes + VERSION_RECORD_BYTES, expected, sizeof expected - 1);
    free(bytes);
}

TestSuite(tensorboard, .init = scratch_enter, .fini = scratch_leave, .timeout = 60);

Test(tensorboard, writes_tensorboards_bytes_to_a_file_that_sorts_last) {
    struct error error;
    struct tensorboard *writer = open_after_future_file();
    cr_assert(write_event(writer, &error));
    expect_one_event(NEXT);
    tensorboard_close(writer);
}

Test(tensorboard, failed_write_does_not_hide_the_next) {
    struct error error;
    struct tensorboard *writer = open_after_future_file();
    limit_file_size(VERSION_RECORD_BYTES + 20);
    bool ok = write_event(writer, &error);
    limit_file_size(SIZE_MAX);
    cr_assert_not(ok);
    expect_error(&error, ERROR_IO, "", NEXT);
    cr_assert(write_event(writer, &error));
    expect_one_event(NEXT);
    tensorboard_close(writer);
}

Test(tensorboard, makes_its_folder_and_a_new_file_each_time) {
    struct error error;
    for (int i = 0; i < 3; i++)
        tensorboard_close(tensorboard_open("logs/train", &error));
    cr_expect_eq(count_entries("logs/train"), 3);

    save_file("taken", "", 0);
    cr_assert_null(tensorboard_open("taken", &error));
    expect_error(&error, ERROR_IO, "", "taken is not a folder");
}

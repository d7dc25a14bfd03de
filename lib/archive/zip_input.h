/* Gives libzip a file to read, and limits the memory that it takes to open one. It blocks. */
#pragma once

#include <stdatomic.h>
#include <zip.h>

#include "base/file.h"

struct zip_input {
    int fd;
    const char *path; /* for messages */
    uint64_t size_bytes;
    const atomic_bool *stop; /* may be NULL */

    /* Results. */
    zip_t *zip;
    size_t memory_bytes; /* the most that libzip can have taken; the thread's meter counts it */

    /* Private. */
    uint64_t position;
    zip_error_t cause;
    struct error failure; /* why a read failed, which libzip cannot pass on */
};

/* Opens an input that has only its first four members set, and that must not move afterwards. It
 * takes `fd`, and needs zip_input_close even if it fails. */
bool zip_input_open(struct zip_input *input, struct error *error);
void zip_input_close(struct zip_input *input);

/* Sets the error for a call to libzip that failed with `cause` while it read `name`. */
void zip_input_explain(struct zip_input *input, const char *name, zip_error_t *cause,
                       struct error *error);

/* Sets the error for an archive or a member, `name`, whose bytes are wrong. */
void error_set_damaged(struct error *error, const char *name, const char *how);
#define fail_damaged(...) (error_set_damaged(__VA_ARGS__), false)

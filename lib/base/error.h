/* The one error convention: a function that can fail returns false (or NULL) and fills its
 * caller's `struct error`, always the last argument, with words meant for the user. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

enum error_code {
    ERROR_NONE,
    ERROR_BAD_SPEC,     /* a key, value or shape that cannot work */
    ERROR_BAD_DATA,     /* a data file that is missing, malformed or does not fit the model */
    ERROR_NOT_FOUND,    /* a file that should be there is not */
    ERROR_FORBIDDEN,    /* a path outside its root */
    ERROR_CONFLICT,     /* a model directory that is taken */
    ERROR_TRUNCATED,    /* a stored file that ends early; it may still be on its way */
    ERROR_CORRUPT,      /* a stored file whose contents are wrong */
    ERROR_UNSUPPORTED,  /* a stored file from a newer release */
    ERROR_DATA_CHANGED, /* not the data that the checkpoint was trained on */
    ERROR_DIVERGED,
    ERROR_NO_MEMORY,
    ERROR_DISK_FULL,
    ERROR_IO,
    ERROR_WORKER_LOST, /* a process of a job with several has died or hangs */
    ERROR_STOPPED,     /* the caller asked for a stop; nothing is wrong */
};

enum {
    PARAM_MAX = 192
};

struct error {
    enum error_code code;
    char param[PARAM_MAX]; /* the spec field at fault, as `model.layers[2].units`, or empty */
    char message[768];
    char hint[256]; /* what to do about it, or empty */
    bool transient; /* a system call failed, as with EIO or EMFILE, and may work when tried again */
    bool is_refused_key; /* a key table does not know `param`, or does not take its value */
    uint64_t room_bytes; /* with ERROR_DISK_FULL, the free room that is needed; 0 if unknown */
};

/* The code as the API spells it: "bad_spec", "diverged" and so on. */
const char *error_code_name(enum error_code code);

/* Whether the work was only interrupted, by a stop or a full disk, and is to go on later. */
static inline bool error_is_interruption(const struct error *error) {
    return error->code == ERROR_STOPPED || error->code == ERROR_DISK_FULL;
}

/* Whether the same work could succeed later, with nothing changed in it. */
static inline bool error_may_pass(const struct error *error) {
    return error->transient || error_is_interruption(error);
}

/* Replaces `error`. The arguments may point into it. */
void error_set(struct error *error, enum error_code code, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* Sets "<formatted text>: <what `errnum` means>", with the code that fits `errnum`. */
void error_set_errno(struct error *error, int errnum, const char *format, ...) PRINTF_LIKE(3, 4);

/* Sets an ERROR_BAD_SPEC about `path`.`key`; either may be empty. */
void error_set_key(struct error *error, const char *path, const char *key, const char *format, ...)
    PRINTF_LIKE(4, 5);

/* Attributes an error that is already set to the field `path`.`key`, and puts that in front of its
 * message. */
void error_locate(struct error *error, const char *path, const char *key);

void error_set_hint(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);

/* The same calls as expressions that are false, for `return fail(...)`. They are macros so that
 * compilers and analysers see the value. */
#define fail(...) (error_set(__VA_ARGS__), false)
#define fail_errno(...) (error_set_errno(__VA_ARGS__), false)
#define fail_key(...) (error_set_key(__VA_ARGS__), false)
#define fail_at(...) (error_locate(__VA_ARGS__), false)
#define fail_hint(...) (error_set_hint(__VA_ARGS__), false)

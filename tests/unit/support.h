/* Helpers for the unit tests. Each test is a process of its own, and ends if a helper fails. */
#pragma once

#include <criterion/criterion.h>
#include <jansson.h>

#include "base/error.h"
#include "base/file.h"

/* Makes an empty folder and enters it, so that a test can use relative paths; leaves and removes
 * it. For a suite's .init and .fini. */
void scratch_enter(void);
void scratch_leave(void);

/* Whether the tests run under QEMU, where arithmetic is a hundred times slower. */
bool is_emulated(void);

void save_file(const char *path, const void *data, size_t size);

/* A file's bytes, followed by a zero. The caller frees them. */
unsigned char *load_file(const char *path, size_t *size);

/* The number of names in a folder. */
size_t count_entries(const char *folder);
/* The path of the one name that it must have. */
struct path only_entry(const char *folder);

/* Parses formatted JSON, written with ' for ". A new reference. */
json_t *parse_json(const char *format, ...) PRINTF_LIKE(1, 2);

/* Expects `error` to have this code and param, and `words` somewhere in its message. */
void expect_error(const struct error *error, enum error_code code, const char *param,
                  const char *words);

/* Makes writes beyond this offset of any file fail, much as on a full disk. SIZE_MAX lifts the
 * limit, which must be done before the next assertion. */
void limit_file_size(size_t size_bytes);

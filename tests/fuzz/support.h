/* What the fuzz targets share. Each states what must hold with assert. */
#pragma once

#include <assert.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

/* A custom mutator for a target whose input is JSON. */
size_t fuzz_mutate_json(uint8_t *data, size_t size, size_t max_size, unsigned seed);

/* A file in memory with these contents. The caller closes it. */
int fuzz_file(const void *data, size_t size);

/* The input up to its first zero. The caller frees it. */
char *fuzz_text(const uint8_t *data, size_t size);

/* Checks that a refusal has a code and words, and that the API could send it. */
void fuzz_check_error(const struct error *error);

/* For an opener whose context is a struct chunk, which every path names. */
bool fuzz_open_chunk(void *context, const char *path, int *fd, struct error *error);

/* Opens, loads and reads a data source of `format` whose inputs and labels are both this file. */
void fuzz_array_file(const char *format, const uint8_t *data, size_t size);

/* Reads a table twice, and every cell of it. Without a `format` it is rows as JSON, or whatever its
 * first bytes say. */
void fuzz_table(const char *format, const void *data, size_t size);

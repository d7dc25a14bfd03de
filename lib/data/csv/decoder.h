/* Reads a text file, plain or gzip, as valid UTF-8 without zeros, whatever its encoding. lines.c
 * reads through it. One thread at a time. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "base/file.h"

enum {
    DECODER_READ_MAX_BYTES = 3 << 16
};

/* Whether iconv knows an encoding of that name. */
bool decoder_knows(const char *encoding);
/* Whether all of a file is valid UTF-8, and some of it is not ASCII. False if it cannot be read. */
bool decoder_is_utf8_file(const struct opener *opener, const char *name, const atomic_bool *stop);

struct text_decoder;

/* Borrows `name` and `encoding`, which is NULL for "auto". */
struct text_decoder *decoder_open(const struct opener *opener, const char *name,
                                  const char *encoding, struct error *error);
void decoder_close(struct text_decoder *decoder);

/* Gives the next whole characters, and none at the end. `out` has DECODER_READ_MAX_BYTES. The first
 * call refuses a file that is not text. */
bool decoder_read(struct text_decoder *decoder, char *out, size_t *count, struct error *error);

/* Whether it ended early, at bytes that are not valid in the encoding. */
bool decoder_is_stuck(const struct text_decoder *decoder);
const char *decoder_encoding(const struct text_decoder *decoder);
/* Whether it took the text for Windows-1252 because that is not UTF-8. */
bool decoder_has_guessed(const struct text_decoder *decoder);
/* Of the bytes read so far, as they are before decoding and after decompression. */
uint64_t decoder_fingerprint(const struct text_decoder *decoder);

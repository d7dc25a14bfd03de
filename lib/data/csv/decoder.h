/* A text file as valid UTF-8 without zeros, whatever its encoding. One thread at a time. */
#pragma once

#include "base/file.h"
#include "data/csv/settings.h"

enum {
    DECODER_READ_MAX_BYTES = 3 << 16
};

struct decoder;

/* Borrows `name`. Refuses a file that is not text. */
struct decoder *decoder_open(const struct opener *opener, const char *name,
                             enum csv_encoding encoding, struct error *error);
void decoder_close(struct decoder *decoder);

/* Gives the next whole characters, and none at the end. `out` has DECODER_READ_MAX_BYTES. */
bool decoder_read(struct decoder *decoder, char *out, size_t *count, struct error *error);

/* Whether it ended early, at bytes that are not valid in the encoding. */
bool decoder_is_stuck(const struct decoder *decoder);
/* CSV_ENCODING_AUTO while all has been ASCII. */
enum csv_encoding decoder_encoding(const struct decoder *decoder);
/* Of the bytes read so far, as they are before decoding and after decompression. */
uint64_t decoder_fingerprint(const struct decoder *decoder);

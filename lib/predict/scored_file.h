/* The file that a job's predictions are written to. It grows under another name, and a small record
 * beside it says how much of it is safely on disk. After a crash the rest is cut off and written
 * again, so no row is lost or doubled. One thread at a time. */
#pragma once

#include <jansson.h>

#include "base/file.h"

/* It needs scored_file_close even if opening fails. */
struct scored_file {
    size_t rows;      /* that have been appended */
    json_t *findings; /* an object that is saved with them, for the caller to fill */

    /* Private. */
    struct path path, partial, record;
    int fd;
    uint64_t bytes, fingerprint;
};

/* The rows of a file that an earlier attempt has finished, or else 0. */
size_t scored_file_complete_rows(const char *model_dir, const char *owner);

/* Goes on from the last save, if there is one, and otherwise starts with `header`. A save for
 * examples with another fingerprint is ERROR_DATA_CHANGED. */
bool scored_file_open(struct scored_file *file, const char *model_dir, const char *owner,
                      uint64_t fingerprint, struct chunk header, struct error *error);
void scored_file_close(struct scored_file *file);

bool scored_file_append(struct scored_file *file, struct chunk lines, size_t rows,
                        struct error *error);
bool scored_file_save(struct scored_file *file, struct error *error);
/* Gives the file its real name, durably. */
bool scored_file_complete(struct scored_file *file, struct error *error);

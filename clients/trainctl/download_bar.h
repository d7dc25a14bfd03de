/* A line on standard error that shows how far a download has come. It is drawn only on a
 * terminal. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Zeroed, it draws nothing. */
struct download_bar {
    bool is_shown;
    uint64_t total_bytes;
    uint64_t finished_bytes; /* of the files before the current one; the caller adds to it */
    uint64_t received_bytes; /* since it started, for the speed; the caller adds to it */
    double started, drawn;
};

void download_bar_start(struct download_bar *bar, uint64_t total_bytes);
/* `bytes` of the file `name` are there. It draws at most ten times a second. */
void download_bar_update(struct download_bar *bar, const char *name, uint64_t bytes);
/* Erases the line. */
void download_bar_stop(struct download_bar *bar);

/* Free space on the disks. A reserve file keeps the store working when its disk is full, and the
 * scheduler measures the free space to find out when paused jobs can go on. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <uv.h>

#include "base/error.h"

struct disk;

/* What is free in the state folder, which has the cache, and under the runs root. */
struct disk_room {
    uint64_t state_bytes, runs_bytes;
};

/* Borrows both paths. Fills the reserve, or on a full disk draws what starting up needs. Blocks. */
struct disk *disk_open(const char *state_dir, const char *runs_root);
/* Only while it is not looking. */
void disk_close(struct disk *disk);

/* Gives a slice of the reserve back to the file system, if any is left. Blocks. Any thread. */
bool disk_draw_reserve(struct disk *disk);
/* Whether the reserve is not whole. What room there is then belongs to the store. Any thread. */
bool disk_is_short(const struct disk *disk);
/* Fails unless `what` can take `bytes` in the state folder and leave as much free as the reserve
 * holds, so that the store need not draw on it. Blocks. Any thread. */
bool disk_check_room(const struct disk *disk, uint64_t bytes, const char *what,
                     struct error *error);

/* The rest is for the loop thread. disk_look measures the room on libuv's pool, refills the reserve
 * if it can, and then sends `done`. It does nothing while an earlier call is under way. */
void disk_look(struct disk *disk, uv_async_t *done);
bool disk_looking(const struct disk *disk);
/* As of the last look. */
struct disk_room disk_room(const struct disk *disk);

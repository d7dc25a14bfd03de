/* The thread that owns the writing connection. Writes are committed in the order in which they were
 * posted, many to a transaction, and are then reported to the loop in that order. */
#pragma once

#include <uv.h>

#include "daemon/files/disk.h"
#include "daemon/store/write.h"

struct store;

/* Blocks. */
struct store *store_open(uv_loop_t *loop, const char *path, struct retention retention,
                         struct error *error);
/* From now on, a commit that finds the disk full draws on its reserve and is tried again. */
void store_use_reserve(struct store *store, struct disk *disk);
/* Only when it is not busy. The loop must run once more to free it. */
void store_close(struct store *store);

/* Takes a write. It never waits, so the loop may call it, but only for the few writes that each
 * request or change of state causes. */
void store_post(struct store *store, struct write *write);

/* Takes all of `writes`, which will share a transaction, and waits while the queue is full. For any
 * thread but the loop's. */
void store_send(struct store *store, struct write_list *writes);

/* Fails while the store's files are not the ones that the next start will open. New jobs are then
 * refused. Other writes go on, so that running jobs can finish their models. Blocks. Any thread. */
bool store_check(struct store *store, struct error *error);

/* Whether some write has yet to be reported. */
bool store_busy(struct store *store);

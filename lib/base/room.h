/* The free space on file systems. These functions block. */
#pragma once

#include <stdint.h>

/* A file system that reports no figure counts as unlimited. Quotas are not taken into account. */
uint64_t room_free_bytes(const char *path);

/* The size of the file that the daemon keeps in reserve on that file system, and gives up so that
 * the store can go on when the disk is full. Uploads and the cache leave as much again free. */
uint64_t room_reserve_bytes(const char *path);

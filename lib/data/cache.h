/* The data cache: a folder of bounded size for files that are derived from users' data and can
 * always be made again, such as converted tables and decoded images. Any number of threads and
 * processes may share one. All of these functions block.
 *
 * An entry has a key, which identifies what it was made from; a label, a short text that
 * distinguishes entries with the same key; and a body, which is mapped.
 *
 * A cache keeps as much disk space free as the daemon's reserve takes. To do so it removes entries
 * that are not in use, or else fails with ERROR_DISK_FULL and the `room_bytes` that it needs.
 *
 * A NULL cache is the user's own: $XDG_CACHE_HOME/traind or ~/.cache/traind. If that cannot be
 * written, entries are temporary files and none is kept. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

#define CACHE_DEFAULT_BYTES ((uint64_t)10 << 30)

/* The folder is made when it is first needed. */
struct cache {
    const char *folder;
    uint64_t max_bytes; /* the least recently used entries go first; with 0 none is kept */
};

/* Makes its entries in memory, and keeps none. */
extern const struct cache cache_in_memory;

struct cache_key {
    uint64_t high, low;
};

/* Read-only, and valid until it is closed, even if the entry leaves the cache. */
struct cache_entry {
    const unsigned char *body;
    size_t size_bytes;
};

struct cache_search {
    struct cache_key key;
    bool (*accepts)(void *context, const char *label);
    void *context;
    const atomic_bool *stop; /* may be NULL */
};

/* Maps the entry whose label was the last to be accepted, or returns false. An entry that fails its
 * checksums is removed. */
bool cache_find(const struct cache *cache, const struct cache_search *search,
                struct cache_entry *entry);
void cache_entry_close(struct cache_entry *entry);

/* An entry that is being written. It has no name, so a crash leaves nothing behind. */
struct cache_draft;

struct cache_draft *cache_draft_new(const struct cache *cache, struct error *error);
void cache_draft_free(struct cache_draft *draft);

/* Reserves disk space for a body of a known size, so that a lack of space shows before any work is
 * done. */
bool cache_draft_expect(struct cache_draft *draft, size_t body_bytes, struct error *error);
/* Adds to the body. */
bool cache_draft_write(struct cache_draft *draft, const void *data, size_t size,
                       struct error *error);
size_t cache_draft_size(const struct cache_draft *draft);

/* Maps the draft, and adds it to the cache unless it is larger than the bound. */
bool cache_draft_finish(struct cache_draft *draft, struct cache_key key, const char *label,
                        struct cache_entry *entry, struct error *error);

/* Cached copies of data that its owner holds in memory. They only save time, so a failure to read
 * or write one is not an error. */

/* Whether the cache's bound lets it keep a copy of that size. */
bool cache_admits(const struct cache *cache, size_t size);
/* Fills `out` from the copy of exactly `size` bytes, or returns false and may have overwritten it.
 * `stop` may be NULL. */
bool cache_fetch(const struct cache *cache, struct cache_key key, void *out, size_t size,
                 const atomic_bool *stop);
/* A draft for a copy, or NULL if the cache cannot be written or its disk has no room to spare. */
struct cache_draft *cache_copy_new(const struct cache *cache, size_t size);
/* The caller still frees the draft. */
void cache_copy_keep(struct cache_draft *draft, struct cache_key key);

/* An empty file without a name, for which there is room to hold `size` bytes. The caller closes
 * `*fd` if it has been set, even after a failure. */
bool cache_open_temporary(const struct cache *cache, size_t size, int *fd, struct error *error);

/* Working memory that may grow with the data: on the heap while it is small, and then in a mapped
 * file that has no name. Start with only `cache` set. */
struct cache_scratch {
    const struct cache *cache;
    unsigned char *bytes;
    size_t capacity;
    bool mapped;
    int fd;
};

/* Makes room for `size` bytes, which may move them. New bytes are zero. */
bool cache_scratch_reserve(struct cache_scratch *scratch, size_t size, struct error *error);
void cache_scratch_done(struct cache_scratch *scratch);

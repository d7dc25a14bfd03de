/* The files of the data cache. Each holds a body, a label and a trailer. Any thread.
 *
 * No reader or writer waits for a lock. A file gets its name only when it is complete and never
 * changes afterwards, and removing it does not disturb a process that has it mapped. Nothing is
 * synced, because a file that a power cut has torn fails its checksum. A file's modification time
 * records when it was last used. */
#include "data/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/memory.h"
#include "base/room.h"
#include "base/text.h"

#define ENTRY_SUFFIX ".entry"
#define NAMELESS_PREFIX ".traind-nameless-"
#define COPY_LABEL "copy"
#define MAGIC UINT64_C(0x313063646e617274) /* "trandc01", in which 01 is the version */

enum {
    BUFFER_BYTES = 256 << 10,
    LABEL_MAX_BYTES = 64 << 20,
    TAIL_BYTES = 4096, /* enough for a short label and the trailer */
    SCRATCH_HEAP_BYTES = 256 << 10,
    /* An optional copy must not take the disk space that checkpoints need. It leaves this many
     * bytes free, and takes at most 1 / SPARE_PARTS of the free space beyond them. */
    SPARE_BYTES = 1 << 30,
    SPARE_PARTS = 10,
};

struct cache_trailer {
    uint64_t magic;
    struct cache_key key;
    uint64_t body_bytes, body_checksum;
    uint64_t label_bytes, label_checksum;
};

struct cache_draft {
    const struct cache *cache;
    struct path folder; /* empty if the draft cannot be kept */
    int fd;
    XXH3_state_t *checksum;
    size_t allocated, written, buffered;
    unsigned char *buffer;
};

const struct cache cache_in_memory = {0};

/* Returns the cache's folder, or an empty path if it has none. */
static struct path folder_of(const struct cache *cache) {
    if (cache)
        return path_format("%s", cache->folder ? cache->folder : "");
    const char *base = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (base && *base == '/')
        return path_format("%s/traind", base);
    return home && *home == '/' ? path_format("%s/.cache/traind", home) : (struct path){0};
}

static uint64_t max_bytes_of(const struct cache *cache) {
    return cache ? cache->max_bytes : CACHE_DEFAULT_BYTES;
}

static int open_nameless_in(const char *folder) {
    int fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (fd >= 0 || errno != EOPNOTSUPP)
        return fd;
    struct path name = path_format("%s/" NAMELESS_PREFIX "XXXXXX", folder);
    fd = mkostemp(name.text, O_CLOEXEC);
    if (fd >= 0)
        (void)unlink(name.text);
    return fd;
}

/* Opens a file without a name. Sets `folder` to the cache's if the file is in it, and empties it
 * otherwise. */
static bool open_nameless(const struct cache *cache, struct path *folder, int *fd,
                          struct error *error) {
    *folder = folder_of(cache);
    if (*folder->text) {
        if (folder_make(folder->text, error) &&
            ((*fd = open_nameless_in(folder->text)) >= 0 ||
             fail_errno(error, errno, "cannot write to the cache in %s", folder->text)))
            return true;
        if (cache)
            return false;
        *folder->text = '\0';
    }
    const char *temporary = getenv("TMPDIR");
    *fd = cache ? memfd_create("traind", MFD_CLOEXEC)
                : open_nameless_in(temporary && *temporary ? temporary : "/tmp");
    return *fd >= 0 || fail_errno(error, errno, "cannot make a temporary file");
}

static XXH3_state_t *checksum_new(void) {
    XXH3_state_t *state = XXH3_createState();
    if (!state)
        abort();
    XXH3_64bits_reset(state);
    return state;
}

/* Sets the time explicitly, because the kernel's own timestamp is too coarse to order entries that
 * are used in quick succession. */
static void mark_used(int fd) {
    struct timespec times[2] = {{.tv_nsec = UTIME_OMIT}};
    clock_gettime(CLOCK_REALTIME, &times[1]);
    (void)futimens(fd, times);
}

/* The file stays locked as long as it is mapped, which tells `evict` that removing it would free no
 * space. */
static bool map_body(int fd, size_t size_bytes, struct cache_entry *entry, struct error *error) {
    (void)flock(fd, LOCK_SH | LOCK_NB);
    void *body = mmap(NULL, size_max(size_bytes, 1), PROT_READ, MAP_SHARED, fd, 0);
    if (body == MAP_FAILED)
        return fail_errno(error, errno, "cannot map %zu bytes of the cache", size_bytes);
    *entry = (struct cache_entry){body, size_bytes};
    return true;
}

void cache_entry_close(struct cache_entry *entry) {
    if (entry->body)
        munmap((void *)entry->body, size_max(entry->size_bytes, 1));
    *entry = (struct cache_entry){0};
}

struct cache_lookup {
    const struct cache_search *search;
    struct path folder, prefix;
    unsigned char *out; /* where a body of `out_bytes` is read to, or NULL to map it */
    size_t out_bytes;
    bool found;
    struct cache_entry entry;
};

static bool is_stopped(const struct cache_search *search) {
    return search->stop && atomic_load(search->stop);
}

/* Returns the label, which the caller frees, or NULL if the trailer or the label is damaged. */
static char *read_label(int fd, uint64_t file_bytes, struct cache_key key,
                        struct cache_trailer *trailer) {
    struct error ignored;
    if (file_bytes < sizeof *trailer ||
        !file_read_at(fd, "", trailer, sizeof *trailer, file_bytes - sizeof *trailer, &ignored) ||
        trailer->magic != MAGIC || trailer->key.high != key.high || trailer->key.low != key.low ||
        trailer->label_bytes > LABEL_MAX_BYTES ||
        size_add(trailer->body_bytes, trailer->label_bytes) != file_bytes - sizeof *trailer)
        return NULL;
    char *label = calloc(trailer->label_bytes + 1, 1);
    if (label && file_read_at(fd, "", label, trailer->label_bytes, trailer->body_bytes, &ignored) &&
        XXH3_64bits(label, trailer->label_bytes) == trailer->label_checksum)
        return label;
    free(label);
    return NULL;
}

/* Verifies the checksum with reads, because a bad disk block under a mapping would raise SIGBUS. */
static bool check_body(int fd, const struct cache_trailer *trailer,
                       const struct cache_lookup *finding) {
    if (finding->out && trailer->body_bytes != finding->out_bytes)
        return false;
    struct error ignored;
    XXH3_state_t *checksum = checksum_new();
    void *buffer = memory_new(BUFFER_BYTES, 1);
    bool ok = true;
    for (uint64_t at = 0; ok && at < trailer->body_bytes; at += BUFFER_BYTES) {
        size_t size = size_min(BUFFER_BYTES, trailer->body_bytes - at);
        void *piece = finding->out ? finding->out + at : buffer;
        ok = !is_stopped(finding->search) && file_read_at(fd, "", piece, size, at, &ignored);
        XXH3_64bits_update(checksum, piece, size);
    }
    ok = ok && XXH3_64bits_digest(checksum) == trailer->body_checksum;
    free(buffer);
    XXH3_freeState(checksum);
    return ok;
}

static void try_entry(void *context, const char *name) {
    struct cache_lookup *finding = context;
    const struct cache_search *search = finding->search;
    if (finding->found || !text_after(name, finding->prefix.text))
        return;
    struct path path = path_format("%s/%s", finding->folder.text, name);
    int fd = open(path.text, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0)
        return;
    struct stat status;
    if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_uid == geteuid()) {
        struct cache_trailer trailer;
        struct error ignored;
        char *label = read_label(fd, (uint64_t)status.st_size, search->key, &trailer);
        bool wanted = label && search->accepts(search->context, label);
        if (wanted && check_body(fd, &trailer, finding)) {
            mark_used(fd);
            finding->found =
                finding->out || map_body(fd, trailer.body_bytes, &finding->entry, &ignored);
        } else if (!label || (wanted && !is_stopped(search))) {
            (void)unlink(path.text);
        }
        free(label);
    }
    close(fd);
}

static struct path prefix_of(struct cache_key key) {
    return path_format("%016" PRIx64 "%016" PRIx64 "-", key.high, key.low);
}

static bool find(struct cache_lookup *finding) {
    struct error ignored;
    if (*finding->folder.text)
        (void)folder_list(finding->folder.text, try_entry, finding, &ignored);
    return finding->found;
}

bool cache_find(const struct cache *cache, const struct cache_search *search,
                struct cache_entry *entry) {
    struct cache_lookup finding = {search, folder_of(cache), prefix_of(search->key)};
    if (find(&finding))
        *entry = finding.entry;
    return finding.found;
}

struct cache_inventory {
    const char *folder;
    struct cached_file {
        char *path;
        uint64_t size_bytes;
        struct timespec used;
    } * items;
    size_t count;
};

static void list_entry(void *context, const char *name) {
    struct cache_inventory *inventory = context;
    struct path path = path_format("%s/%s", inventory->folder, name);
    struct stat status;
    if (text_after(name, NAMELESS_PREFIX))
        (void)unlink(path.text); /* its writer was about to remove it, or died first */
    if (!text_ends_with(name, ENTRY_SUFFIX) || lstat(path.text, &status) != 0)
        return;
    inventory->items = memory_grow(inventory->items, inventory->count, sizeof(struct cached_file));
    inventory->items[inventory->count++] =
        (struct cached_file){text_new("%s", path.text), (uint64_t)status.st_size, status.st_mtim};
}

static int compare_latest_first(const void *a, const void *b) {
    struct timespec x = ((const struct cached_file *)a)->used,
                    y = ((const struct cached_file *)b)->used;
    if (x.tv_sec != y.tv_sec)
        return x.tv_sec < y.tv_sec ? 1 : -1;
    return (x.tv_nsec < y.tv_nsec) - (x.tv_nsec > y.tv_nsec);
}

/* Lists the entries, from the most recently used to the least. */
static struct cache_inventory take_inventory(const char *folder) {
    struct cache_inventory inventory = {folder};
    struct error ignored;
    (void)folder_list(folder, list_entry, &inventory, &ignored);
    if (inventory.count)
        qsort(inventory.items, inventory.count, sizeof(struct cached_file), compare_latest_first);
    return inventory;
}

static void inventory_done(struct cache_inventory *inventory) {
    for (size_t i = 0; i < inventory->count; i++)
        free(inventory->items[i].path);
    free(inventory->items);
}

static void trim(const char *folder, uint64_t max_bytes) {
    struct cache_inventory inventory = take_inventory(folder);
    uint64_t total = 0;
    for (size_t i = 0; i < inventory.count; i++) {
        total += inventory.items[i].size_bytes;
        if (total > max_bytes)
            (void)unlink(inventory.items[i].path);
    }
    inventory_done(&inventory);
}

static bool is_idle(const struct cached_file *item) {
    int fd = open(item->path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0)
        return false;
    bool idle = flock(fd, LOCK_EX | LOCK_NB) == 0;
    close(fd);
    return idle;
}

/* Removes the oldest entries that nobody has mapped, but only if that frees all of `bytes`. */
static void evict(const char *folder, uint64_t bytes) {
    struct cache_inventory inventory = take_inventory(folder);
    size_t first = inventory.count;
    uint64_t freed = 0;
    while (first > 0 && freed < bytes)
        freed += is_idle(&inventory.items[--first]) ? inventory.items[first].size_bytes : 0;
    for (size_t i = first; freed >= bytes && i < inventory.count; i++)
        if (is_idle(&inventory.items[i]))
            (void)unlink(inventory.items[i].path);
    inventory_done(&inventory);
}

/* Frees enough disk space for a file of `held` bytes to grow to `size`. Only the daemon's cache has
 * a reserve of free space to respect. */
static bool make_room(const struct cache *cache, size_t held, size_t size, struct error *error) {
    if (!cache || !cache->folder || size <= held)
        return true;
    uint64_t spare = room_reserve_bytes(cache->folder), wanted = size_add(size - held, spare);
    uint64_t room = room_free_bytes(cache->folder);
    if (room >= wanted)
        return true;
    evict(cache->folder, wanted - room);
    if (room_free_bytes(cache->folder) >= wanted)
        return true;
    uint64_t needed = size_add(size, spare);
    error_set(error, ERROR_DISK_FULL,
              "the cache in %s needs at least %.1f MiB of free disk space, and there are %.1f MiB",
              cache->folder, (double)needed / 0x1p20, (double)(room + held) / 0x1p20);
    error->room_bytes = needed;
    return fail_hint(error, "make room: delete uploads, or done jobs with ?purge=true");
}

bool cache_open_temporary(const struct cache *cache, size_t size, int *fd, struct error *error) {
    struct path folder;
    return open_nameless(cache, &folder, fd, error) && make_room(cache, 0, size, error);
}

struct cache_draft *cache_draft_new(const struct cache *cache, struct error *error) {
    struct cache_draft *draft = memory_new(1, sizeof *draft);
    if (!open_nameless(cache, &draft->folder, &draft->fd, error)) {
        free(draft);
        return NULL;
    }
    draft->cache = cache;
    draft->checksum = checksum_new();
    draft->buffer = memory_new(BUFFER_BYTES, 1);
    return draft;
}

void cache_draft_free(struct cache_draft *draft) {
    if (!draft)
        return;
    close(draft->fd);
    XXH3_freeState(draft->checksum);
    free(draft->buffer);
    free(draft);
}

static bool flush(struct cache_draft *draft, struct error *error) {
    size_t size = draft->buffered, held = size_max(draft->written, draft->allocated);
    if (!make_room(draft->cache, held, draft->written + size, error))
        return false;
    draft->written += size;
    draft->buffered = 0;
    XXH3_64bits_update(draft->checksum, draft->buffer, size);
    return file_write_all(draft->fd, "to the cache", draft->buffer, size, error);
}

bool cache_draft_expect(struct cache_draft *draft, size_t body_bytes, struct error *error) {
    size_t size = size_add(body_bytes, TAIL_BYTES);
    if (!make_room(draft->cache, 0, size, error))
        return false;
    /* On a file system that cannot preallocate, a lack of space shows when the file is written. */
    if (fallocate(draft->fd, FALLOC_FL_KEEP_SIZE, 0, (off_t)size) == 0)
        draft->allocated = size;
    else if (errno == ENOSPC || errno == EDQUOT)
        return fail_errno(error, errno, "cannot take %.1f MiB for the cache",
                          (double)size / 0x1p20);
    return true;
}

bool cache_draft_write(struct cache_draft *draft, const void *data, size_t size,
                       struct error *error) {
    for (size_t done = 0; done < size;) {
        size_t part = size_min(size - done, BUFFER_BYTES - draft->buffered);
        memcpy(draft->buffer + draft->buffered, (const char *)data + done, part);
        done += part;
        draft->buffered += part;
        if (draft->buffered == BUFFER_BYTES && !flush(draft, error))
            return false;
    }
    return true;
}

size_t cache_draft_size(const struct cache_draft *draft) {
    return draft->written + draft->buffered;
}

/* Links the draft into the cache. That fails harmlessly if another writer was faster or the file
 * system has no O_TMPFILE. */
static void keep(const struct cache_draft *draft, const struct cache_trailer *trailer) {
    struct path name = path_format("%s/%s%016" PRIx64 ENTRY_SUFFIX, draft->folder.text,
                                   prefix_of(trailer->key).text, trailer->label_checksum);
    mark_used(draft->fd);
    if (trailer->body_bytes + trailer->label_bytes + sizeof *trailer <= max_bytes_of(draft->cache))
        (void)linkat(AT_FDCWD, path_format("/proc/self/fd/%d", draft->fd).text, AT_FDCWD, name.text,
                     AT_SYMLINK_FOLLOW);
    trim(draft->folder.text, max_bytes_of(draft->cache));
}

bool cache_draft_finish(struct cache_draft *draft, struct cache_key key, const char *label,
                        struct cache_entry *entry, struct error *error) {
    if (!flush(draft, error))
        return false;
    const struct cache_trailer trailer = {.magic = MAGIC,
                                          .key = key,
                                          .body_bytes = draft->written,
                                          .body_checksum = XXH3_64bits_digest(draft->checksum),
                                          .label_bytes = strlen(label),
                                          .label_checksum = XXH3_64bits(label, strlen(label))};
    if (!cache_draft_write(draft, label, trailer.label_bytes, error) ||
        !cache_draft_write(draft, &trailer, sizeof trailer, error) || !flush(draft, error) ||
        !map_body(draft->fd, trailer.body_bytes, entry, error))
        return false;
    if (*draft->folder.text)
        keep(draft, &trailer);
    return true;
}

bool cache_admits(const struct cache *cache, size_t size) {
    return *folder_of(cache).text &&
           size_add(size, strlen(COPY_LABEL) + sizeof(struct cache_trailer)) <= max_bytes_of(cache);
}

static bool accepts_copy(void *context, const char *label) {
    (void)context;
    return strcmp(label, COPY_LABEL) == 0;
}

bool cache_fetch(const struct cache *cache, struct cache_key key, void *out, size_t size,
                 const atomic_bool *stop) {
    const struct cache_search search = {key, accepts_copy, .stop = stop};
    return find(&(struct cache_lookup){&search, folder_of(cache), prefix_of(key), out, size});
}

static bool has_spare_room(const struct cache_draft *draft, size_t size) {
    return *draft->folder.text && room_free_bytes(draft->folder.text) >=
                                      size_add(SPARE_BYTES, size_mul(size, SPARE_PARTS));
}

struct cache_draft *cache_copy_new(const struct cache *cache, size_t size) {
    struct error ignored;
    struct cache_draft *draft = cache_draft_new(cache, &ignored);
    if (draft && has_spare_room(draft, size))
        return draft;
    cache_draft_free(draft);
    return NULL;
}

void cache_copy_keep(struct cache_draft *draft, struct cache_key key) {
    struct error ignored;
    struct cache_entry entry;
    if (cache_draft_finish(draft, key, COPY_LABEL, &entry, &ignored))
        cache_entry_close(&entry);
}

/* Allocates the blocks first, because a full disk under a mapping would raise SIGBUS. */
static void *extend_mapping(const struct cache_scratch *scratch, int fd, size_t capacity,
                            struct error *error) {
    if (!make_room(scratch->cache, scratch->mapped ? scratch->capacity : 0, capacity, error))
        return NULL;
    void *bytes = MAP_FAILED;
    errno = posix_fallocate(fd, 0, (off_t)capacity);
    if (errno == 0)
        bytes = scratch->mapped
                    ? mremap(scratch->bytes, scratch->capacity, capacity, MREMAP_MAYMOVE)
                    : mmap(NULL, capacity, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (bytes != MAP_FAILED)
        return bytes;
    error_set_errno(error, errno, "cannot write to the cache");
    return NULL;
}

static bool map_scratch(struct cache_scratch *scratch, size_t capacity, struct error *error) {
    struct path folder;
    int fd = scratch->fd;
    if (!scratch->mapped && !open_nameless(scratch->cache, &folder, &fd, error))
        return false;
    void *bytes = extend_mapping(scratch, fd, capacity, error);
    if (!bytes) {
        if (!scratch->mapped)
            close(fd);
        return false;
    }
    if (!scratch->mapped && scratch->bytes) {
        memcpy(bytes, scratch->bytes, scratch->capacity);
        free(scratch->bytes);
    }
    *scratch = (struct cache_scratch){scratch->cache, bytes, capacity, .mapped = true, .fd = fd};
    return true;
}

bool cache_scratch_reserve(struct cache_scratch *scratch, size_t size, struct error *error) {
    if (size <= scratch->capacity)
        return true;
    size_t capacity = size_max(size, 2 * scratch->capacity);
    if (capacity > SCRATCH_HEAP_BYTES)
        return map_scratch(scratch, capacity, error);
    unsigned char *bytes = memory_new(capacity, 1);
    if (scratch->bytes)
        memcpy(bytes, scratch->bytes, scratch->capacity);
    free(scratch->bytes);
    scratch->bytes = bytes;
    scratch->capacity = capacity;
    return true;
}

void cache_scratch_done(struct cache_scratch *scratch) {
    if (scratch->mapped) {
        munmap(scratch->bytes, scratch->capacity);
        close(scratch->fd);
    } else {
        free(scratch->bytes);
    }
    *scratch = (struct cache_scratch){scratch->cache};
}

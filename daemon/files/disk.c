/* The reserve is the file STATE/reserve. It is given up a slice at a time, because whatever filled
 * the disk may take what is freed. Its size is kept only in the file system, so threads that draw
 * and refill at once need no lock. */
#include "daemon/files/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/room.h"
#include "daemon/host/log.h"

enum {
    SLICES = 16,
    MARGIN_SLICES = 4, /* what stays free beside it, and is enough to start up */
};

struct disk {
    /* Fixed. */
    const char *state_dir, *runs_root;
    int fd;
    uint64_t slice_bytes;

    atomic_bool is_short;
    struct disk_room measured; /* the pool's while `looking` */

    /* The loop's. */
    uv_work_t work;
    uv_async_t *done;
    bool looking;
    struct disk_room room;
};

static uint64_t reserved_bytes(const struct disk *disk) {
    struct stat status;
    return fstat(disk->fd, &status) == 0 ? (uint64_t)status.st_size : 0;
}

bool disk_draw_reserve(struct disk *disk) {
    if (!atomic_exchange(&disk->is_short, true))
        log_error("the disk of %s is full: jobs wait until there is room", disk->state_dir);
    uint64_t size = reserved_bytes(disk);
    return size > 0 && ftruncate(disk->fd, (off_t)(size - size_min(size, disk->slice_bytes))) == 0;
}

/* Any other failure, such as a limit on file size, is no reason to hold jobs up. */
static bool means_full(int cause) {
    return cause == ENOSPC || cause == EDQUOT;
}

/* A quota does not show in the free room, so the bytes are taken and given back. */
static bool has_room(const struct disk *disk, uint64_t bytes) {
    if (room_free_bytes(disk->state_dir) < bytes)
        return false;
    struct path path = path_format("%s/reserve.probe", disk->state_dir);
    int fd = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return !means_full(errno);
    int cause = posix_fallocate(fd, 0, (off_t)bytes);
    close(fd);
    (void)unlink(path.text);
    return !means_full(cause);
}

static bool refill(struct disk *disk) {
    uint64_t whole = SLICES * disk->slice_bytes;
    uint64_t missing = whole - size_min(whole, reserved_bytes(disk));
    if (!has_room(disk, missing + MARGIN_SLICES * disk->slice_bytes))
        return false;
    return missing == 0 || !means_full(posix_fallocate(disk->fd, 0, (off_t)whole));
}

bool disk_is_short(const struct disk *disk) {
    return atomic_load(&disk->is_short);
}

bool disk_check_room(const struct disk *disk, uint64_t bytes, const char *what,
                     struct error *error) {
    uint64_t room = disk_is_short(disk) ? 0 : room_free_bytes(disk->state_dir);
    room -= size_min(room, SLICES * disk->slice_bytes);
    if (room > 0 && bytes <= room)
        return true;
    error_set(error, ERROR_DISK_FULL,
              "the disk of the state folder has %.1f MiB to spare, which is too little for %s",
              (double)room / 0x1p20, what);
    return fail_hint(error, "make room: delete uploads, or done jobs with ?purge=true");
}

struct disk *disk_open(const char *state_dir, const char *runs_root) {
    struct disk *disk = memory_new(1, sizeof *disk);
    disk->state_dir = state_dir;
    disk->runs_root = runs_root;
    disk->work.data = disk;
    disk->fd = open(path_format("%s/reserve", state_dir).text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (disk->fd < 0) {
        log_warning("cannot keep a reserve of disk space in %s", state_dir);
        return disk;
    }
    disk->slice_bytes = room_reserve_bytes(state_dir) / SLICES;
    atomic_store(&disk->is_short, !refill(disk));
    while (disk_is_short(disk) && !has_room(disk, MARGIN_SLICES * disk->slice_bytes) &&
           disk_draw_reserve(disk))
        continue;
    return disk;
}

void disk_close(struct disk *disk) {
    if (disk && disk->fd >= 0)
        close(disk->fd);
    free(disk);
}

static void look(uv_work_t *work) {
    struct disk *disk = work->data;
    if (disk_is_short(disk) && refill(disk)) {
        atomic_store(&disk->is_short, false);
        log_line("the disk of %s has room again", disk->state_dir);
    }
    disk->measured =
        (struct disk_room){room_free_bytes(disk->state_dir), room_free_bytes(disk->runs_root)};
}

static void on_looked(uv_work_t *work, int status) {
    (void)status;
    struct disk *disk = work->data;
    disk->looking = false;
    disk->room = disk->measured;
    uv_async_send(disk->done);
}

void disk_look(struct disk *disk, uv_async_t *done) {
    if (disk->looking)
        return;
    disk->looking = true;
    disk->done = done;
    uv_queue_work(done->loop, &disk->work, look, on_looked);
}

bool disk_looking(const struct disk *disk) {
    return disk->looking;
}

struct disk_room disk_room(const struct disk *disk) {
    return disk->room;
}

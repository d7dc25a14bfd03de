/* libsystemd's notifications. One that cannot be sent is dropped: there is nobody else to tell. */
#include "daemon/host/systemd.h"

#include <string.h>
#include <systemd/sd-daemon.h>

#include "base/memory.h"

size_t systemd_sockets(int *first_fd) {
    int count = sd_listen_fds(false);
    *first_fd = SD_LISTEN_FDS_START;
    return count > 0 ? (size_t)count : 0;
}

static void on_watchdog_due(uv_timer_t *timer) {
    (void)timer;
    (void)sd_notify(false, "WATCHDOG=1");
}

void systemd_watch(uv_timer_t *timer) {
    uint64_t limit_us;
    if (sd_watchdog_enabled(false, &limit_us) > 0)
        uv_timer_start(timer, on_watchdog_due, 0, size_max(limit_us / 2000, 1));
}

void systemd_ready(const char *url, const char *problem) {
    /* A second line would be taken for another notification. */
    if (problem)
        (void)sd_notifyf(false, "READY=1\nSTATUS=Listening on %s; reload failed: %.*s", url,
                         (int)strcspn(problem, "\r\n"), problem);
    else
        (void)sd_notifyf(false, "READY=1\nSTATUS=Listening on %s", url);
}

void systemd_reloading(void) {
    (void)sd_notify(false, "RELOADING=1");
}

void systemd_stopping(void) {
    (void)sd_notify(false, "STOPPING=1\nSTATUS=Saving the running jobs");
}

void systemd_extend_timeout(unsigned seconds) {
    (void)sd_notifyf(false, "EXTEND_TIMEOUT_USEC=%u000000", seconds);
}

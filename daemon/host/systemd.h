/* What the daemon and systemd tell each other. Under anything else, nothing here has an effect.
 * Loop thread. */
#pragma once

#include <uv.h>

#include "base/error.h"

/* How many sockets systemd has passed on. Their descriptors count up from `*first_fd`. */
size_t systemd_sockets(int *first_fd);

/* Uses `timer` to feed the watchdog, if there is one. A loop that hangs then gets the daemon
 * restarted. */
void systemd_watch(uv_timer_t *timer);

/* Start-up or a reload is over. `problem` may be NULL. */
void systemd_ready(const char *url, const char *problem);
void systemd_reloading(void);
void systemd_stopping(void);

/* Asks not to be killed for another `seconds`. */
void systemd_extend_timeout(unsigned seconds);

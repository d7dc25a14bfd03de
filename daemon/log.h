/* The daemon's log: one line a message, on standard error. Any thread. */
#pragma once

#include "base/error.h"

/* Control characters become "?", so a user's text cannot forge a line. */
void log_line(const char *format, ...) PRINTF_LIKE(1, 2);

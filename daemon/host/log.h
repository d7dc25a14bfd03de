/* The daemon's log: one line a message, on standard error. Any thread. */
#pragma once

#include "base/error.h"

/* Finds out whether standard error is the journal. Before any other thread logs. */
void log_init(void);

/* By rising priority. Control characters and line separators become "?", so a user's text cannot
 * forge a line or drive a terminal. */
void log_line(const char *format, ...) PRINTF_LIKE(1, 2);
void log_warning(const char *format, ...) PRINTF_LIKE(1, 2);
void log_error(const char *format, ...) PRINTF_LIKE(1, 2);

/* The log. The journal adds the time and the program's name itself, and takes a line's priority
 * from a prefix. Any thread. */
#include "daemon/host/log.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <syslog.h>
#include <time.h>
#include <unistd.h>

#include "base/text.h"

static bool to_journal;

void log_init(void) {
    /* The variable is inherited even by a process whose output has been sent elsewhere. */
    const char *journal = getenv("JOURNAL_STREAM");
    struct stat status;
    char stream[64];
    to_journal = journal && fstat(STDERR_FILENO, &status) == 0 &&
                 text_format(stream, sizeof stream, "%ju:%ju", (uintmax_t)status.st_dev,
                             (uintmax_t)status.st_ino) &&
                 strcmp(journal, stream) == 0;
}

/* How many bytes of UTF-8 the control character or separator at `at` takes; 0 if it is neither. */
static size_t control_length(const unsigned char *at) {
    if (at[0] < ' ' || at[0] == 0x7f)
        return 1;
    if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] <= 0x9f)
        return 2;
    return at[0] == 0xe2 && at[1] == 0x80 && (at[2] == 0xa8 || at[2] == 0xa9) ? 3 : 0;
}

PRINTF_LIKE(3, 0)
static void write_line(int priority, const char *label, const char *format, va_list arguments) {
    char line[2048];
    vsnprintf(line, sizeof line, format, arguments);
    for (char *at = line; *at; at++)
        memset(at, '?', control_length((unsigned char *)at));
    if (to_journal) {
        fprintf(stderr, "<%d>%s\n", priority, line);
        return;
    }
    char stamp[32];
    struct tm now;
    strftime(stamp, sizeof stamp, "%FT%TZ", gmtime_r(&(time_t){time(NULL)}, &now));
    fprintf(stderr, "%s traind: %s%s\n", stamp, label, line);
}

void log_line(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_line(LOG_INFO, "", format, arguments);
    va_end(arguments);
}

void log_warning(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_line(LOG_WARNING, "warning: ", format, arguments);
    va_end(arguments);
}

void log_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_line(LOG_ERR, "error: ", format, arguments);
    va_end(arguments);
}

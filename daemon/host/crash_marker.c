/* The marker is STATE/last_run. It has one line of fixed width, rewritten in place so that it needs
 * no room on the disk. Its fields are a version, the unexplained crashes so far, when the daemon
 * started (0 once it has ended cleanly), and the fatal signal and its job. A second line has the
 * number of processes that the kernel had killed for memory by that start.
 *
 * A job's threads carry its id in their name, which threads inherit and a signal handler may read.
 * A handler has no context, hence the globals; they are set before it is installed. */
#include "daemon/host/crash_marker.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "daemon/host/log.h"

#define THREAD_PREFIX "td:"
#define MARKER_FORMAT "1 %u %012lld 00 ------------\n%012lld\n"

enum {
    THREAD_NAME_SIZE = 16,
    /* Where the fields are in the marker. */
    UNEXPLAINED_AT = 2,
    STARTED_AT = 4,
    SIGNAL_AT = 17,
    JOB_ID_AT = 20,
    MARKER_LENGTH = JOB_ID_AT + JOB_ID_LENGTH + 1,
    KILLS_LENGTH = 13,

    UNEXPLAINED_MAX = 9,
    QUICK_SECONDS = 600, /* from one start to the next */
};

_Static_assert(sizeof THREAD_PREFIX + JOB_ID_LENGTH <= THREAD_NAME_SIZE, "an id fits in a name");

static const int fatal_signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};

static int marker_fd = -1;
static struct sigaction displaced[NSIG]; /* the default action, or a sanitizer's */

static void on_fatal_signal(int number, siginfo_t *info, void *context) {
    (void)context;
    /* One that was sent to the whole process, as a watchdog's is, lands on any thread. */
    bool fault = info->si_code > 0, aimed = fault || info->si_code == SI_TKILL;
    char name[THREAD_NAME_SIZE] = "";
    if (aimed && prctl(PR_GET_NAME, name) == 0 &&
        strncmp(name, THREAD_PREFIX, strlen(THREAD_PREFIX)) == 0) {
        char words[JOB_ID_AT - SIGNAL_AT + JOB_ID_LENGTH] = {(char)('0' + number / 10),
                                                             (char)('0' + number % 10), ' '};
        memcpy(words + JOB_ID_AT - SIGNAL_AT, name + strlen(THREAD_PREFIX), JOB_ID_LENGTH);
        (void)!pwrite(marker_fd, words, sizeof words, SIGNAL_AT);
    }
    sigaction(number, &displaced[number], NULL);
    if (!fault) /* a fault comes again by itself, with its address */
        raise(number);
}

/* Since the machine started, or 0 if that is not known. */
static long long count_kills_for_memory(void) {
    FILE *counters = fopen("/proc/vmstat", "re");
    if (!counters)
        return 0;
    char line[128];
    const char *count = NULL;
    while (!count && fgets(line, sizeof line, counters))
        count = text_after(line, "oom_kill ");
    fclose(counters);
    return count ? strtoll(count, NULL, 10) : 0;
}

static bool kills_have_risen(void) {
    char before[KILLS_LENGTH + 1] = "";
    return pread(marker_fd, before, KILLS_LENGTH, MARKER_LENGTH) == KILLS_LENGTH &&
           count_kills_for_memory() > strtoll(before, NULL, 10);
}

static struct last_exit read_marker(long long now) {
    char marker[MARKER_LENGTH + 1] = "";
    struct last_exit last_exit = {0};
    if (pread(marker_fd, marker, MARKER_LENGTH, 0) != MARKER_LENGTH || !text_after(marker, "1 "))
        return last_exit;
    long long started = strtoll(marker + STARTED_AT, NULL, 10);
    last_exit.signal = (int)strtol(marker + SIGNAL_AT, NULL, 10);
    if (last_exit.signal) {
        memcpy(last_exit.job_id, marker + JOB_ID_AT, JOB_ID_LENGTH);
    } else if (started > 0) {
        size_t before =
            now - started < QUICK_SECONDS ? strtoul(marker + UNEXPLAINED_AT, NULL, 10) : 0;
        last_exit.unexplained = (unsigned)size_min(before + 1, UNEXPLAINED_MAX);
        last_exit.out_of_memory = kills_have_risen();
    }
    return last_exit;
}

static void write_marker(unsigned unexplained, long long started) {
    char marker[MARKER_LENGTH + KILLS_LENGTH + 1];
    text_format(marker, sizeof marker, MARKER_FORMAT, unexplained, started,
                count_kills_for_memory());
    if (pwrite(marker_fd, marker, sizeof marker - 1, 0) != sizeof marker - 1 ||
        fdatasync(marker_fd) != 0)
        log_warning("cannot write last_run in the state folder");
}

struct last_exit crash_marker_watch(const char *state_dir) {
    long long now = (long long)clock_unix();
    marker_fd =
        open(path_format("%s/last_run", state_dir).text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    struct last_exit last_exit = read_marker(now);
    write_marker(last_exit.unexplained, now);

    struct sigaction action = {.sa_sigaction = on_fatal_signal,
                               .sa_flags = SA_SIGINFO | SA_ONSTACK};
    for (size_t i = 0; marker_fd >= 0 && i < COUNT_OF(fatal_signals); i++)
        sigaction(fatal_signals[i], &action, &displaced[fatal_signals[i]]);
    return last_exit;
}

void crash_marker_unwatch(void) {
    if (marker_fd < 0)
        return;
    for (size_t i = 0; i < COUNT_OF(fatal_signals); i++)
        sigaction(fatal_signals[i], &displaced[fatal_signals[i]], NULL);
    write_marker(0, 0);
    close(marker_fd);
    marker_fd = -1;
}

void crash_marker_own_thread(const char *job_id) {
    char name[THREAD_NAME_SIZE];
    text_format(name, sizeof name, THREAD_PREFIX "%s", job_id);
    (void)prctl(PR_SET_NAME, name);
}

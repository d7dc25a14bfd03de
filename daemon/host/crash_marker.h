/* How the last daemon on a state folder ended, and noting for the next how this one does. */
#pragma once

#include "daemon/jobs/record.h"

struct last_exit {
    char job_id[JOB_ID_LENGTH + 1]; /* the job whose thread took a fatal signal, or empty */
    int signal;                     /* that signal */
    unsigned unexplained;           /* deaths without a job_id, in a row and in quick succession */
    bool out_of_memory; /* it had no job_id, and the kernel killed a process for memory in its time
                         */
};

/* Reads the last daemon's note and starts to watch for fatal signals. A note that cannot be read or
 * written tells nothing, and stops nothing. Once in a process, before any job starts. Blocks. */
struct last_exit crash_marker_watch(const char *state_dir);
/* Notes a clean end, if it was watching. Blocks. */
void crash_marker_unwatch(void);

/* Lays a fatal signal on this thread, or on any that it starts, at the job's door. */
void crash_marker_own_thread(const char *job_id);

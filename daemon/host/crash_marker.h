/* The crash marker is a small file that tells the next daemon how this one ended. Jobs are threads,
 * so one job's fault ends them all; with the marker, recovery can find the job that keeps causing
 * it. */
#pragma once

#include "daemon/jobs/record.h"

struct last_exit {
    char job_id[JOB_ID_LENGTH + 1]; /* of the job whose thread took a fatal signal, or empty */
    int signal;                     /* that signal */
    unsigned unexplained;           /* crashes with no such job, in a row and in quick succession */
    bool out_of_memory; /* it was one of those, and the kernel had killed some process for memory */
};

/* Reads the last daemon's marker and starts to watch for fatal signals. A marker that cannot be
 * read or written is not an error. Call it once in a process, before any job starts. Blocks. */
struct last_exit crash_marker_watch(const char *state_dir);
/* Records a clean exit, if it was watching. Blocks. */
void crash_marker_unwatch(void);

/* Attributes to the job any fatal signal on this thread, or on a thread that it starts. */
void crash_marker_own_thread(const char *job_id);

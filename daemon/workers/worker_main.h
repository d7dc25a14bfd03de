/* The two entry points of traind-worker when the daemon starts it. Both return an exit status. */
#pragma once

/* Replaces this process with `command`, which is sent SIGTERM when the daemon dies. */
int worker_exec(char *const *command);

/* Runs the job in the daemon's start message, as one of its workers. */
int worker_main(void);

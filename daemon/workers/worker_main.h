/* traind-worker as the daemon starts it. Both return an exit status. */
#pragma once

/* Becomes `command`, which gets SIGTERM when the daemon dies. */
int worker_exec(char *const *command);

/* Runs the job that the daemon orders, as one of its workers. */
int worker_main(void);

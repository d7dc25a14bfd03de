/* traind-worker as the daemon starts it. Both return an exit status. */
#pragma once

/* Becomes `command`, which gets SIGTERM when the daemon dies. */
int servant_tether(char *const *command);

/* Runs the job that the daemon orders, as one of its workers. */
int servant_serve(void);

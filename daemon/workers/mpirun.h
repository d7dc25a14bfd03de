/* Starting and ending the mpirun of a job. All of these block. */
#pragma once

#include <signal.h>
#include <sys/types.h>

#include "daemon/config.h"

/* The first arguments by which traind-worker is told to become mpirun, and to serve the daemon. */
#define WORKER_EXEC_FLAG "--internal-tether"
#define WORKER_MAIN_FLAG "--internal-serve"

/* Tells a worker to stop. mpirun passes it on to all. */
#define WORKER_STOP_SIGNAL SIGUSR1

/* Says why this many workers could never start: for want of MPI, of hosts, or of `threads` here. */
bool mpirun_check(const struct cluster *cluster, size_t workers, size_t threads,
                  struct error *error);

struct mpirun {
    pid_t pid;  /* 0 once it has been waited for */
    int status; /* then, as from waitpid */
    int input, output,
        diagnostics; /* its standard streams; they do not block, and are the caller's */
};

/* It ends, and its workers with it, if the calling thread does. */
bool mpirun_start(struct mpirun *mpirun, const struct cluster *cluster, size_t workers,
                  struct error *error);
bool mpirun_has_ended(struct mpirun *mpirun);
/* Ends it if it has not. */
void mpirun_stop(struct mpirun *mpirun);

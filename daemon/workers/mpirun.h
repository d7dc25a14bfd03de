/* Starting and ending the mpirun of a job. A lone worker needs none, and is started in its place.
 * All of these block. */
#pragma once

#include <signal.h>
#include <sys/types.h>

#include "daemon/config.h"

/* As its first argument, these have traind-worker call worker_exec and worker_main. */
#define WORKER_EXEC_FLAG "--internal-tether"
#define WORKER_MAIN_FLAG "--internal-serve"

/* Tells a worker to stop. mpirun passes it on to all. */
#define WORKER_STOP_SIGNAL SIGUSR1

/* Fails if this many workers could never start, because MPI, hosts or `threads` here are
 * lacking. */
bool mpirun_check(const struct cluster *cluster, size_t workers, size_t threads,
                  struct error *error);

struct mpirun {
    pid_t pid;  /* 0 once it has been waited for */
    int status; /* then, as from waitpid */
    int input, output,
        diagnostics; /* its standard streams; they do not block, and are the caller's */
};

/* Starts mpirun. It ends, and its workers with it, if the calling thread does. Unless `devices` is
 * 0, it has a bit for each of gpus_found, and the workers on this host see only those. */
bool mpirun_start(struct mpirun *mpirun, const struct cluster *cluster, size_t workers,
                  unsigned devices, struct error *error);
bool mpirun_has_ended(struct mpirun *mpirun);
/* Ends it if it has not. */
void mpirun_stop(struct mpirun *mpirun);

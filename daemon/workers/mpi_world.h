/* The MPI processes that mpirun or srun has started together, as a collective that the trainer can
 * use. For the main thread of traind-worker. */
#pragma once

#include "base/collective.h"

struct mpi_world {
    struct collective *collective; /* NULL for a process on its own */
    size_t threads;                /* this one's share of its processors; 0 if it has them all */
};

/* Joins the others, if a launcher has started it. MPI ends the process if that goes wrong. */
bool mpi_world_join(struct mpi_world *world, struct error *error);
/* Returns once all have called it, since a launcher kills the rest when one exits with a
 * failure. */
void mpi_world_leave(struct mpi_world *world);

/* The only file that knows of MPI. Errors are fatal, as is MPI's default: the daemon, or the batch
 * system, restarts the job from its last save. */
#include "daemon/workers/mpi_world.h"

#include <stdlib.h>

#if TRAIND_MPI
#include <limits.h>
#include <mpi.h>
#include <sched.h>
#endif

#include "base/clock.h"
#include "base/memory.h"

/* MPI_Init works without a launcher too, but is slow and starts a daemon of its own. */
static size_t count_launched(void) {
    static const char *const sizes[] = {"OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "PMI_SIZE"};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        const char *size = getenv(sizes[i]);
        if (size)
            return strtoul(size, NULL, 10);
    }
    return 1;
}

#if TRAIND_MPI

/* Open MPI 4.1 leaks as it starts and ends. LeakSanitizer is to judge only what lies between. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#define LEAK_CHECKER(action) __lsan_##action()
#else
#define LEAK_CHECKER(action) ((void)0)
#endif

/* MPI is started once in a process. */
static int own_rank, rank_count;
static MPI_Request *requests; /* two for each rank */

static void broadcast(void *data, size_t bytes, size_t root) {
    for (size_t done = 0; done < bytes; done += INT_MAX)
        MPI_Bcast((char *)data + done, (int)size_min(bytes - done, INT_MAX), MPI_BYTE, (int)root,
                  MPI_COMM_WORLD);
}

static void all_gather(void *blocks, size_t block_bytes) {
    if (block_bytes <= INT_MAX / (size_t)rank_count)
        MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, blocks, (int)block_bytes, MPI_BYTE,
                      MPI_COMM_WORLD);
    else
        for (size_t rank = 0; rank < (size_t)rank_count; rank++)
            broadcast((char *)blocks + rank * block_bytes, block_bytes, rank);
}

/* MPI_Alltoall would copy a rank's own block too. Each starts with its neighbour, so that they do
 * not all send to the same one at once. */
static void all_to_all(void *inbox, const void *blocks, size_t block_bytes) {
    MPI_Request *request = requests;
    for (int distance = 1; distance < rank_count; distance++) {
        int to = (own_rank + distance) % rank_count;
        int from = (own_rank + rank_count - distance) % rank_count;
        MPI_Irecv((char *)inbox + (size_t)from * block_bytes, (int)block_bytes, MPI_BYTE, from, 0,
                  MPI_COMM_WORLD, request++);
        MPI_Isend((const char *)blocks + (size_t)to * block_bytes, (int)block_bytes, MPI_BYTE, to,
                  0, MPI_COMM_WORLD, request++);
    }
    MPI_Waitall((int)(request - requests), requests, MPI_STATUSES_IGNORE);
}

/* The processors that it may run on, divided among the ranks that may run on any of them. */
static size_t share_processors(void) {
    MPI_Comm host;
    int neighbours;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &neighbours);
    cpu_set_t own = {0}, *all = memory_new((size_t)neighbours, sizeof own);
    (void)sched_getaffinity(0, sizeof own, &own);
    MPI_Allgather(&own, sizeof own, MPI_BYTE, all, sizeof own, MPI_BYTE, host);
    size_t sharers = 0;
    for (int i = 0; i < neighbours; i++) {
        CPU_AND(&all[i], &all[i], &own);
        sharers += CPU_COUNT(&all[i]) > 0;
    }
    free(all);
    MPI_Comm_free(&host);
    return size_max((size_t)CPU_COUNT(&own) / size_max(sharers, 1), 1);
}

bool mpi_world_join(struct mpi_world *world, struct error *error) {
    *world = (struct mpi_world){0};
    if (count_launched() <= 1)
        return true;
    int provided;
    LEAK_CHECKER(disable);
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    LEAK_CHECKER(enable);
    if (provided < MPI_THREAD_FUNNELED)
        return fail(error, ERROR_IO, "this MPI library does not allow threads");
    MPI_Comm_rank(MPI_COMM_WORLD, &own_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
    if ((size_t)rank_count != count_launched()) {
        LEAK_CHECKER(do_leak_check);
        MPI_Finalize();
        return fail(
            error, ERROR_IO,
            "%zu processes were started, but MPI has joined %d; with Slurm, use srun --mpi=pmix",
            count_launched(), rank_count);
    }
    requests = memory_new(2 * (size_t)rank_count, sizeof(MPI_Request));
    world->collective = collective_new((struct transport){(size_t)own_rank, (size_t)rank_count,
                                                          broadcast, all_gather, all_to_all});
    world->threads = share_processors();
    return true;
}

void mpi_world_leave(struct mpi_world *world) {
    if (!world->collective)
        return;
    collective_free(world->collective);
    free(requests);
    /* MPI's own waiting spins, and the leader may have a whole evaluation ahead of it. */
    MPI_Request barrier;
    MPI_Ibarrier(MPI_COMM_WORLD, &barrier);
    for (int passed = 0; MPI_Test(&barrier, &passed, MPI_STATUS_IGNORE), !passed;)
        clock_sleep(0.005);
    LEAK_CHECKER(do_leak_check);
    MPI_Finalize();
}

#else

bool mpi_world_join(struct mpi_world *world, struct error *error) {
    *world = (struct mpi_world){0};
    return count_launched() <= 1 ||
           fail(error, ERROR_UNSUPPORTED,
                "several were started together, but traind was built without Open MPI");
}

void mpi_world_leave(struct mpi_world *world) {
    (void)world;
}

#endif

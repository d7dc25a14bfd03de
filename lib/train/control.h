/* What a run shares with its owner while it goes on. The owner is whoever started the run: the
 * daemon, a worker process, or a program that uses the library. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    SPARED_MAX = 20
};

/* Zeroed, it asks for nothing. */
struct run_control {
    /* Written by the owner, from any thread. */
    atomic_bool stop;      /* save for recovery, then return with ERROR_STOPPED */
    atomic_size_t threads; /* how many to use, from the next step on; 0 for `max_threads` */
    /* Retention spares checkpoints from this step on, up to SPARED_MAX of them; 0 for none. */
    _Atomic uint64_t spare_from_step;

    /* Written by the run. */
    _Atomic uint64_t step;
    _Atomic uint64_t pulse;   /* rises with every batch, of training or of evaluation */
    atomic_size_t save_bytes; /* about what a save takes on the disk; 0 until the run is planned */
    atomic_bool saved;        /* it has published a checkpoint or a recovery save */
};

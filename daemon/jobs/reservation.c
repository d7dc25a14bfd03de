/* A reservation grows on the job's own thread. Memory that is free belongs to `serving`, which has
 * a lock, so the job borrows from there until the scheduler's next review takes the loan over. */
#include "daemon/jobs/reservation.h"

#include "base/memory.h"
#include "daemon/config.h"

enum {
    /* A run that resumes holds what it has read from its checkpoint, and must still fit wherever it
     * fitted at first. */
    TOLERANCE_BYTES = 3 << 20
};

void reservation_init(struct reservation *reservation, struct job *job) {
    struct job_services *services = job->services;
    *reservation = (struct reservation){
        .serving = services->serving,
        .review = &services->review,
        .budget = services->budget,
        .workers = cluster_local_workers(services->cluster, job_workers(&job->spec)),
        .bytes = (size_t)job->record.memory_bytes,
    };
}

/* Planning that has not finished will need more, and each new start repeats its work. */
static bool refuse(struct reservation *reservation, const struct run_need *need,
                   struct error *error) {
    size_t total = size_mul(need->bytes, reservation->workers);
    if (!(need->partial ? budget_check_planning : budget_check_memory)(reservation->budget, total,
                                                                       error))
        return false;
    reservation->wanted_bytes =
        need->partial ? size_min(2 * total, reservation->budget.memory_bytes) / reservation->workers
                      : need->bytes;
    return fail(error, ERROR_STOPPED, "stopped to wait for memory");
}

bool reservation_admit(void *context, const struct run_need *need, struct error *error) {
    struct reservation *reservation = context;
    size_t reserved = reservation->bytes;
    if (need->bytes - size_min(need->measured_bytes, TOLERANCE_BYTES) > reserved) {
        size_t more = size_mul(need->bytes - reserved, reservation->workers);
        if (!serving_try_borrow(reservation->serving, more, 0))
            return refuse(reservation, need, error);
        /* In this order, and the opposite one in reservation_collect, the loan is never
         * uncounted. */
        reservation->bytes = need->bytes;
        reservation->borrowed_bytes += more;
    } else if (!need->partial) {
        reservation->bytes = size_min(need->bytes, reserved);
    }
    if (!need->partial)
        uv_async_send(reservation->review);
    return true;
}

size_t reservation_collect(struct reservation *reservation) {
    size_t borrowed = atomic_exchange(&reservation->borrowed_bytes, 0);
    if (borrowed)
        serving_pass_to_jobs(reservation->serving, borrowed);
    return reservation->bytes;
}

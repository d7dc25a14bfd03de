/* Admitting a job's plan on its own thread. Memory that is free belongs to `serving`, which has a
 * lock, so the job borrows from there until the scheduler's next review takes the loan over. */
#include "daemon/jobs/reservation.h"

#include "base/memory.h"
#include "daemon/config.h"

enum {
    /* A run that resumes holds what it has read from its checkpoint, and must still fit wherever it
     * fitted at first. */
    TOLERANCE_BYTES = 3 << 20
};

void grant_init(struct grant *grant, struct job *job) {
    struct job_host *host = job->host;
    *grant = (struct grant){
        .serving = host->serving,
        .review = &host->review,
        .budget = host->budget,
        .workers = cluster_local_workers(host->cluster, job_workers(&job->spec)),
        .bytes = (size_t)job->record.memory_bytes,
    };
}

/* Planning that has not finished will need more, and each new start repeats its work. */
static bool refuse(struct grant *grant, const struct run_need *need, struct error *error) {
    size_t total = size_mul(need->bytes, grant->workers);
    if (!(need->partial ? budget_check_planning : budget_check_memory)(grant->budget, total, error))
        return false;
    grant->wanted_bytes = need->partial
                              ? size_min(2 * total, grant->budget.memory_bytes) / grant->workers
                              : need->bytes;
    return fail(error, ERROR_STOPPED, "stopped to wait for memory");
}

bool grant_admit(void *context, const struct run_need *need, struct error *error) {
    struct grant *grant = context;
    size_t granted = grant->bytes;
    if (need->bytes - size_min(need->measured_bytes, TOLERANCE_BYTES) > granted) {
        size_t more = size_mul(need->bytes - granted, grant->workers);
        if (!serving_try_borrow(grant->serving, more, 0))
            return refuse(grant, need, error);
        /* In this order, and the opposite one in grant_collect, the loan is never uncounted. */
        grant->bytes = need->bytes;
        grant->borrowed_bytes += more;
    } else if (!need->partial) {
        grant->bytes = size_min(need->bytes, granted);
    }
    if (!need->partial)
        uv_async_send(grant->review);
    return true;
}

size_t grant_collect(struct grant *grant) {
    size_t borrowed = atomic_exchange(&grant->borrowed_bytes, 0);
    if (borrowed)
        serving_pass_to_jobs(grant->serving, borrowed);
    return grant->bytes;
}

/* The search touches nothing of the scheduler's, so it may outlive that. */
#include "daemon/jobs/gpu_search.h"

#include <pthread.h>
#include <time.h>

#include "daemon/host/log.h"
#include "daemon/pool.h"

enum {
    PATIENCE_SECONDS = 5
};

static void warn(const struct error *error) {
    log_warning("jobs on a GPU wait for a later start: %s", error->message);
}

static void search_gpus(void *context) {
    (void)context;
    struct error error;
    if (!gpus_find(&error))
        warn(&error);
}

void gpu_search_start(struct gpu_search *search, const struct job_list *jobs) {
    const struct job *job = first_job(jobs);
    while (job && (job->spec.device != DEVICE_CUDA || job_done(job)))
        job = next_job(job);
    struct error error;
    search->is_running =
        job && thread_start(&search->thread, "traind-gpus", search_gpus, NULL, &error);
    if (job && !search->is_running)
        warn(&error);
}

void gpu_search_poll(struct gpu_search *search) {
    search->is_running = search->is_running && pthread_tryjoin_np(search->thread, NULL) != 0;
}

void gpu_search_stop(struct gpu_search *search) {
    const struct timespec deadline = {time(NULL) + PATIENCE_SECONDS};
    if (search->is_running && pthread_timedjoin_np(search->thread, NULL, &deadline) != 0)
        pthread_detach(search->thread);
    search->is_running = false;
}

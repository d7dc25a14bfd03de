/* The scheduler knows of the GPUs only once they have been looked for. A new job's plan does that.
 * For the jobs that a restart finds, a thread of its own does, since a broken driver may never
 * answer. The functions here are called on the loop thread. */
#pragma once

#include "daemon/jobs/job_list.h"

/* Zeroed, there is none. */
struct gpu_search {
    uv_thread_t thread;
    bool is_running;
};

/* Starts one if any of the jobs wants a GPU. If it finds none, it logs why, and they go on waiting.
 */
void gpu_search_start(struct gpu_search *search, const struct job_list *jobs);
/* Notes whether it has ended. */
void gpu_search_poll(struct gpu_search *search);
/* Waits a few seconds for it, and then leaves it behind. */
void gpu_search_stop(struct gpu_search *search);

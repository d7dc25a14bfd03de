/* Removing is harmless to repeat, so after a restart every loser is simply tidied again. */
#include "daemon/sweeps/tidier.h"

#include <stdlib.h>

#include "base/json.h"
#include "daemon/sweeps/trial_files.h"

static void remove_batch(uv_work_t *work) {
    struct tidier *tidier = work->data;
    const struct job *sweep = tidier->sweep; /* of which it reads only what never changes */
    struct error error;
    for (size_t i = 0; i < tidier->batch.count; i++)
        if (!trial_files_remove_weights(sweep->services->roots, sweep->record.model_dir,
                                        tidier->batch.items[i], &error))
            tidier->error = error;
}

static void on_removed(uv_work_t *work, int status) {
    (void)status;
    struct tidier *tidier = work->data;
    if (tidier->error.code != ERROR_NONE)
        job_warn_of(tidier->sweep, "the files of a losing trial are left: %s",
                    tidier->error.message);
    free(tidier->batch.items);
    tidier->busy = false;
    uv_async_send(&tidier->sweep->services->review);
}

void tidier_start(struct tidier *tidier) {
    *tidier =
        (struct tidier){tidier->sweep, true, .work = {.data = tidier}, .batch = tidier->losers};
    uv_queue_work(tidier->sweep->services->review.loop, &tidier->work, remove_batch, on_removed);
}

void tidier_done(struct tidier *tidier) {
    free(tidier->losers.items);
}

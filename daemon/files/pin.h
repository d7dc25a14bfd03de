/* The files that a job keeps from its submission until it is done, so that the originals may be
 * replaced or removed in the meantime. They are in STATE/pins:
 *
 *     ID                    a copy of its `init_from` file, or of the weights that it scores with
 *     ID.uploads/NAME       a link to each of its uploads
 *     ID.files/HASH         a copy of each file of its base, by the hash of its path
 *     ID.files/HASH.absent  says that planning looked for such a file and found none
 *
 * The base is the folder `model.pretrained`, and the file that has the frozen weights of the
 * `init_from` checkpoint. A sweep keeps these for all its trials. Since they may start from
 * different files, it keeps those by hash too. */
#pragma once

#include <uv.h>

#include "checkpoint/checkpoint.h"
#include "daemon/files/disk.h"
#include "daemon/files/roots.h"
#include "daemon/jobs/record.h"

enum pin_use {
    PIN_DRY_RUN, /* finds what a job would, and keeps nothing */
    PIN_SUBMISSION,
    PIN_RUN,
};

/* An opener that serves the kept files in place of their sources, and leaves all else to the roots.
 * An upload is linked before it is first opened, so a job reads the very file that was planned. */
struct pin {
    struct opener opener;
    const struct roots *roots;
    enum pin_use use;
    char job_id[JOB_ID_LENGTH + 1]; /* of the job that keeps the files */
    bool is_shared;                 /* that is a sweep */
    char *model_dir;
    char *init_path, *pretrained_path, *watched_path; /* or NULL */

    /* The files to copy, as a submission first opened them. */
    struct pin_source *sources;
    size_t source_count;
};

/* `record` has its id, its model directory and any parent. */
void pin_init(struct pin *pin, const struct roots *roots, const struct job_record *record,
              const json_t *spec, enum pin_use use);
void pin_done(struct pin *pin);

/* For a submission; both block. The first links those uploads named in `spec` that exist, even if
 * planning has no need of them. The second copies the files that planning read, but those of
 * `init_from` only for a job that `warm_starts`. */
bool pin_uploads(const struct pin *pin, const json_t *spec, struct error *error);
bool pin_copies(const struct pin *pin, bool warm_starts, const struct disk *disk,
                struct error *error);

/* For the submission of a job that scores: exports its weights to pin_weights_path. Blocks. */
bool pin_weights(const struct pin *pin, const struct checkpoint *weights, const struct disk *disk,
                 struct error *error);
struct path pin_weights_path(const struct pin *pin);

/* Removes what a job has kept, if anything, on libuv's pool. */
void pin_release(uv_loop_t *loop, const struct roots *roots, const char *job_id);

/* Removes what is kept for the jobs that `is_needed` does not know. Blocks. */
void pins_remove_orphans(const struct roots *roots,
                         bool (*is_needed)(void *context, const char *job_id), void *context);

/* Which checkpoints are a job's own, and finding the one that a request or a spec names. These
 * block, and any thread but the loop's may call them. */
#pragma once

#include "checkpoint/model_dir.h"
#include "daemon/files/roots.h"
#include "daemon/store/read.h"

struct checkpoint_query {
    struct database *database;
    const struct roots *roots;
    const char *job_id;
    bool of_any_job; /* all of its model directory's count, as for a job that evaluates them */
};

/* A job, and the checkpoints in its model directory that it wrote. For a sweep, the job is its best
 * trial. */
struct job_files {
    struct job_record record;
    struct checkpoint_list own; /* `unread_step` is set only if that file may be the job's too */
    bool wrote_last;            /* the directory's newest checkpoint is among them */
};

/* Leaves out the checkpoints past `last_step`, unless that is ANY_STEP. A job that is not there is
 * ERROR_NOT_FOUND. It needs job_files_done only if it succeeds. */
bool job_files_init(struct job_files *files, const struct checkpoint_query *query,
                    int64_t last_step, struct error *error);
void job_files_done(struct job_files *files);

struct found_checkpoint {
    int fd;             /* the caller's to close; the job can no longer take the file away */
    struct path path;   /* as in a spec */
    int64_t job;        /* its number */
    uint64_t best_step; /* the job's best step if the job is done, or else 0 */
    bool is_gone;       /* after ERROR_NOT_FOUND: the job has had such a checkpoint */
};

/* `choice` is a step, "latest", "best", or empty for the best or else the latest. */
bool job_checkpoint_find(struct found_checkpoint *found, const struct checkpoint_query *query,
                         const char *choice, struct error *error);

/* Reads the header of a file that is open, and that of any base. Takes `fd`. */
struct checkpoint *job_checkpoint_open(int fd, const char *path, const struct roots *roots,
                                       struct error *error);

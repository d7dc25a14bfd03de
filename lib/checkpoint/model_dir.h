/* The layout of a model directory, and what can be learnt from it without loading a model. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "base/error.h"
#include "base/file.h"
#include "checkpoint/step_set.h"

/* The folder to watch for checkpoints. marker.txt appears in the model directory itself. */
#define CHECKPOINTS_FOLDER "checkpoints"
#define BACKUP_FOLDER "backup"
#define EXPORTS_FOLDER "exports"
#define LOGS_FOLDER "logs"
#define DAMAGED_FOLDER "damaged"
#define PREDICTIONS_FOLDER "predictions"
#define PREDICTIONS_FILE "predictions.csv"
#define MARKER_FILE "marker.txt"
#define SPEC_FILE "experiment.json"
#define SUMMARY_FILE LOGS_FOLDER "/training_summary.json"
#define PROFILE_FILE LOGS_FOLDER "/profile.json"
#define LOCK_FILE ".lock"

struct path model_dir_checkpoint(const char *model_dir, uint64_t step);
struct path model_dir_best(const char *model_dir);

/* `folder`/`prefix`step-000001000.safetensors, the name of every file that belongs to a step. */
struct path model_dir_file(const char *model_dir, const char *folder, const char *prefix,
                           uint64_t step);
bool model_dir_is_step_file(const char *name, const char *prefix);
/* The same, and gives its step. */
bool model_dir_read_step(const char *name, const char *prefix, uint64_t *step);

/* The folder for the summaries of one evaluation job. `owner` may be NULL. */
struct path model_dir_eval_logs(const char *model_dir, const char *owner);

/* A file in the folder of one job in the mode `predict`; with an empty `name`, that folder. */
struct path model_dir_predictions(const char *model_dir, const char *owner, const char *name);

/* Adds the steps of a folder's step files to `steps`. */
bool model_dir_steps(const char *model_dir, const char *folder, const char *prefix,
                     struct step_set *steps, struct error *error);

/* Makes the directory and takes the lock that lets one run train in it, until `*fd` is closed.
 * ERROR_CONFLICT if another has it, in this process or any other. */
bool model_dir_lock(const char *model_dir, int *fd, struct error *error);
bool model_dir_is_locked(const char *model_dir);

/* What model_dir_is_locked and then model_dir_is_complete say, but fails where they cannot tell. */
bool model_dir_status(const char *model_dir, bool *locked, bool *complete, struct error *error);

/* Removes half-written files, for a caller that holds the lock. */
void model_dir_sweep(const char *model_dir);

/* Readies a locked directory for training: without a marker or half-written files, with its folders
 * and with `spec` as experiment.json. */
bool model_dir_begin(const char *model_dir, const json_t *spec, struct error *error);
/* Writes the training summary and, last of all, the marker. */
bool model_dir_complete(const char *model_dir, const json_t *summary, struct error *error);
bool model_dir_is_complete(const char *model_dir);
/* Takes `profile`. A failure to write it is ignored, since the job can do without it. */
void model_dir_write_profile(const char *model_dir, json_t *profile);

/* Removes all that training wrote there, and nothing else. */
bool model_dir_clear(const char *model_dir, struct error *error);
/* The same, but the spec and the logs stay. */
bool model_dir_remove_weights(const char *model_dir, struct error *error);

enum {
    OWNER_MAX = 64
};

struct checkpoint_entry {
    uint64_t step;
    uint64_t size_bytes;
    double time;    /* when it was written */
    bool permanent; /* retention keeps it for good */
    char owner[OWNER_MAX + 1];
};

struct checkpoint_list {
    struct checkpoint_entry *entries; /* oldest first; the caller frees them */
    size_t count;
    /* The newest file that was left out for a transient error, or 0, and that error. */
    uint64_t unread_step;
    struct error unread;
};

/* Lists the checkpoints up to `last_step` whose headers can be read and are sound. */
bool model_dir_list(const char *model_dir, uint64_t last_step, struct checkpoint_list *list,
                    struct error *error);

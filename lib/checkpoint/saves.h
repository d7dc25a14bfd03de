/* The saves that a run can resume from, which are the checkpoints and the recovery saves in its
 * model directory. Any thread that may block. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "checkpoint/model_dir.h"
#include "spec/trainer_spec.h"

struct save_file {
    struct path path;
    uint64_t step;
    bool is_backup;
};

struct save_list {
    const char *model_dir;
    struct step_set checkpoints, backups;
};

/* Borrows `model_dir`. The list needs save_list_done even if this fails. */
bool save_list_read(struct save_list *saves, const char *model_dir, struct error *error);
void save_list_done(struct save_list *saves);

/* Takes the newest save off the list. Returns false if none is left. */
bool save_list_pop(struct save_list *saves, struct save_file *next);

/* Opens a save, and verifies its checksum and that it is of the step in its name. */
struct checkpoint *save_file_open(const struct save_file *save, struct error *error);

/* Moves a damaged save to DAMAGED_FOLDER, and removes the sub-models that were exported with it. */
bool save_file_set_aside(const char *model_dir, const struct save_file *damaged,
                         const struct trainer_spec *trainer, struct error *error);

/* Moves the exports of steps after `step` there too, since the saves that they came from are lost.
 */
bool exports_set_aside(const char *model_dir, const struct trainer_spec *trainer, uint64_t step,
                       struct error *error);

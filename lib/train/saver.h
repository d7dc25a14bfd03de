/* Writing checkpoints and exports on a thread of their own, from a snapshot, while training goes
 * on. One save is in flight at a time. */
#pragma once

#include "train/setup.h"
#include "train/stage.h"

enum save_kind {
    SAVE_CHECKPOINT,
    SAVE_BACKUP, /* for recovery only */
};

struct save {
    enum save_kind kind;
    uint64_t step;
    bool on_disk; /* the file itself is there already; only what follows it is left to do */
    bool best;    /* these are the best weights so far */
    bool final;   /* these are the weights that the run ends with */
    json_t *model_metadata, *run_metadata; /* saver_start takes them, even if it fails */
};

struct saver;

/* Borrows `setup` and `trainer`. A snapshot may take `snapshot_bytes`, as arena_reserve counts. */
struct saver *saver_new(const struct run_setup *setup, const struct trainer_spec *trainer,
                        size_t snapshot_bytes, struct error *error);
/* Waits for the save in flight. */
void saver_free(struct saver *saver);

/* Takes a snapshot of the stage, and starts to save it. No save may be in flight. */
bool saver_start(struct saver *saver, struct save save, const struct stage *stage,
                 struct error *error);

/* Writes the stage's weights as the best export, on this thread. No save may be in flight. */
bool saver_export_best(struct saver *saver, const struct stage *stage, const json_t *metadata,
                       struct error *error);

bool saver_in_flight(const struct saver *saver);
/* Whether saver_finish would return at once. */
bool saver_has_finished(const struct saver *saver);
/* Waits for the save in flight and tells how it went. A snapshot that is not finite is
 * ERROR_DIVERGED, and nothing of it is written. */
bool saver_finish(struct saver *saver, uint64_t *size_bytes, struct error *error);

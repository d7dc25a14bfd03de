/* What the trainer's three files share. trainer.c begins and ends a run, trainer_loop.c takes its
 * steps, and trainer_saves.c decides when to save. The job's thread owns all of it.
 *
 * Every worker of a run has a trainer. They all see the same figures, and so take the same
 * branches. Only the leader has a saver, the directory's lock and a listener. */
#pragma once

#include "train/progress.h"
#include "train/reporter.h"
#include "train/saver.h"
#include "train/workers.h"

struct trainer {
    const struct run_setup *setup;
    struct experiment *experiment;
    const struct trainer_spec *settings;
    int lock_fd;
    struct exec_context exec;
    struct reporter reporter;
    json_t *fingerprints;

    size_t stage_index;
    struct stage *stage;
    const struct span *span;
    struct progress progress;
    bool abandoned; /* the step after `progress.step` was given up */

    uint64_t rung_steps[RUNGS_MAX];
    uint64_t loop_end;
    uint64_t timed_from_step; /* for the loop's speed, which leaves out what came before a resume */
    double timed_from;
    /* The step that it resumes from, if an earlier attempt has reported an epoch's end there. */
    uint64_t reported_epoch_end;

    struct saver *saver;       /* NULL in a worker that does not lead */
    struct event announcement; /* of the checkpoint in flight; without fields if there is none */
    struct checksum base;      /* of the stage; empty if it has none */
    uint64_t saved_step;
    enum save_kind saved_kind;
    double saved_at, profile_due, last_step_at; /* on the monotonic clock */
};

static inline bool trainer_leads(const struct trainer *trainer) {
    return collective_leads(trainer->exec.collective);
}

/* Reports an event at the current step. Takes `fields`, which may be NULL. */
static inline void trainer_send(struct trainer *trainer, enum event_type type, json_t *fields) {
    reporter_send(&trainer->reporter, type, trainer->progress.step, fields);
}

static inline bool trainer_check_weights(const struct trainer *trainer, struct error *error) {
    return workers_check_weights(trainer->exec.collective, trainer->stage->engine, error);
}

/* trainer_loop.c */

/* Makes that stage the current one, and allocates it. */
bool trainer_enter_stage(struct trainer *trainer, size_t index, struct error *error);
/* Gives its weights their first values, which a warm start may supply in the first stage. */
bool trainer_initialise(struct trainer *trainer, struct error *error);
/* Works out where the current loop ends, and starts its clock. */
void trainer_time_loop(struct trainer *trainer);
/* The fields of an EVENT_EPOCH_END, as a new reference. */
json_t *trainer_describe_epoch(const struct trainer *trainer);
void trainer_end_epoch_if_due(struct trainer *trainer);
/* Trains up to the last step or an early stop. */
bool trainer_train(struct trainer *trainer, struct error *error);

/* trainer_saves.c. In a worker that does not lead, these write nothing. */

/* Writes the base of a stage that has just got its weights. */
bool trainer_store_base(struct trainer *trainer, struct error *error);
/* Waits for the save in flight, and then starts one of the current step. */
bool trainer_start_save(struct trainer *trainer, struct save save, struct error *error);
/* The same for a recovery save. */
bool trainer_back_up(struct trainer *trainer, struct error *error);
/* Waits for the save in flight, if any, and reports it. */
bool trainer_await_save(struct trainer *trainer, struct error *error);
/* Returns once the owner has heard of all events so far. */
bool trainer_commit(struct trainer *trainer, struct error *error);
void trainer_write_profile(struct trainer *trainer);
/* Collects a finished save, writes the profile and a recovery save when they are due, and follows
 * the run's control. */
bool trainer_between_steps(struct trainer *trainer, struct error *error);

/* Reading the trials of a sweep. As in read.h, errors stay in the connection. */
#pragma once

#include "daemon/store/read.h"

/* What a sweep and its leaderboard need of a trial's record. It borrows from where it was read. */
struct trial_row {
    size_t trial;
    int64_t job; /* its number */
    const char *id;
    enum job_state state;
    const char *reason; /* or empty */
    int64_t step, total_steps;
    double value; /* of its best so far, or NaN */
    json_t *parameters;
    json_t *error; /* if it has failed */
};

/* Any thread. */
struct trial_row trial_row_of(const struct job_record *record);

/* In the order of their numbers. */
void read_trials(struct database *database, const char *sweep_id,
                 void (*visit)(void *context, const struct trial_row *trial), void *context);

/* The fields of all their `rung` events, those of each trial in order. */
void read_rungs(struct database *database, const char *sweep_id,
                void (*visit)(void *context, size_t trial, const json_t *fields), void *context);

/* If `record` is that of a sweep, this replaces it with that of its best trial so far. That is
 * ERROR_NOT_FOUND if there is none, and `record` is then done with. */
bool read_served_job(struct database *database, struct job_record *record, struct error *error);

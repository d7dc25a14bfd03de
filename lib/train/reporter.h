/* Passing a run's events to its listener, and its metrics to TensorBoard. */
#pragma once

#include "base/file.h"
#include "train/events.h"

struct reporter {
    const struct run_listener *listener;
    struct path logs_folder;
    struct board *boards;
    size_t board_count;
    bool without_boards, warned_of_boards;

    bool holding;
    struct event *held;
    size_t held_count;
};

/* Each split gets a folder under `logs_folder`, once it has something to show. */
void reporter_init(struct reporter *reporter, const struct run_listener *listener,
                   struct path logs_folder);
/* For a worker that does not lead: it tells nobody, and writes nothing. */
void reporter_init_silent(struct reporter *reporter);
/* Drops what is still held. */
void reporter_done(struct reporter *reporter);

/* Takes `fields`, which may be NULL. */
void reporter_send(struct reporter *reporter, enum event_type type, uint64_t step, json_t *fields);
void reporter_warn(struct reporter *reporter, uint64_t step, const char *format, ...)
    PRINTF_LIKE(3, 4);
/* Sends those of the array `warnings` that are not in the array `told`, and adds them to that. */
void reporter_warn_once(struct reporter *reporter, uint64_t step, const json_t *warnings,
                        json_t *told);
/* An EVENT_EVAL for each split of `results`. The first has the `samples`. Takes `best`. Both may be
 * NULL. */
void reporter_send_results(struct reporter *reporter, uint64_t step, json_t *results,
                           const json_t *samples, json_t *best);

/* Withdraws from TensorBoard what earlier attempts wrote past a step. EVENT_TRAIN_BEGIN does this
 * by itself. It sends no event. */
bool reporter_withdraw(struct reporter *reporter, uint64_t after_step, struct error *error);

/* Writes such `results` to TensorBoard alone, as after a withdrawal. */
bool reporter_chart(struct reporter *reporter, uint64_t step, double time, json_t *results,
                    struct error *error);

/* A checkpoint is written while training goes on, yet its event must come in its place and only
 * once the file is there. So later events are held back, and released behind it. */
void reporter_hold(struct reporter *reporter);
void reporter_release(struct reporter *reporter, struct event first);

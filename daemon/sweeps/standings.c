/* The arrays are made for all trials at once, so that they never move. */
#include "daemon/sweeps/standings.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"

enum {
    PAIRED_TRIALS_MAX = 200
};

void standings_init(struct standings *standings, const struct sweep_spec *spec) {
    *standings = (struct standings){
        .spec = spec,
        .best = NO_TRIAL,
        .first_failed = NO_TRIAL,
        .points = memory_new(spec->trials * spec->parameter_count + 1, sizeof *standings->points),
        .losses = memory_new(spec->trials + 1, sizeof *standings->losses),
        .rungs = memory_new(spec->trials + 1, sizeof *standings->rungs),
    };
    for (size_t i = 0; i <= spec->trials; i++)
        standings->losses[i] = NAN;
}

void standings_done(struct standings *standings) {
    free(standings->points);
    free(standings->losses);
    free(standings->rungs);
}

static double loss_from(const struct standings *standings, double value) {
    return isnan(value) ? INFINITY : standings->spec->maximizes ? -value : value;
}

double standings_loss_of(const struct standings *standings, const struct trial_row *trial) {
    const bool is_out = trial->state == JOB_FAILED || trial->state == JOB_CANCELLED;
    return is_out ? INFINITY : loss_from(standings, trial->value);
}

void standings_add(struct standings *standings, const struct trial_row *trial) {
    const struct sweep_spec *spec = standings->spec;
    if (trial->trial >= spec->trials)
        return;
    sweep_read_point(spec, trial->parameters,
                     standings->points + trial->trial * spec->parameter_count);
    standings->count = size_max(standings->count, trial->trial + 1);
}

void standings_note_rung(struct standings *standings, size_t trial, const json_t *event_fields) {
    const size_t rung = (size_t)json_integer_value(json_object_get(event_fields, "rung"));
    const double value = json_measure_value(json_object_get(event_fields, "value"));
    if (trial < standings->spec->trials && rung < RUNGS_MAX)
        halving_record(&standings->rungs[trial], rung, loss_from(standings, value));
}

/* Of two that are equal, the lower number wins. */
static size_t challenge_best(struct standings *standings, size_t trial) {
    const size_t best = standings->best;
    const double loss = standings->losses[trial];
    if (isinf(loss) || (best != NO_TRIAL && (loss > standings->losses[best] ||
                                             (loss == standings->losses[best] && trial > best))))
        return trial;
    standings->best = trial;
    return best;
}

size_t standings_end(struct standings *standings, const struct trial_row *trial) {
    const size_t number = trial->trial;
    if (number >= standings->spec->trials)
        return NO_TRIAL;
    const double loss = standings->losses[number] = standings_loss_of(standings, trial);
    /* A trial that has stopped improving would have shown the same at every later rung. */
    halving_close(&standings->rungs[number],
                  strcmp(trial->reason, "early_stopped") == 0 ? loss : NAN);
    standings->ended++;
    while (!isnan(standings->losses[standings->ended_in_order]))
        standings->ended_in_order++;
    if (trial->state == JOB_FAILED) {
        standings->failed++;
        standings->first_failed = size_min(standings->first_failed, number);
    }
    return challenge_best(standings, number);
}

static bool differ_only_in(const struct standings *standings, size_t a, size_t b,
                           size_t parameter) {
    const size_t width = standings->spec->parameter_count;
    for (size_t i = 0; i < width; i++)
        if ((standings->points[a * width + i] != standings->points[b * width + i]) !=
            (i == parameter))
            return false;
    return true;
}

bool standings_show_no_effect(const struct standings *standings, size_t parameter) {
    const double *losses = standings->losses;
    bool has_pair = false;
    for (size_t a = 0; a < standings->count && standings->count <= PAIRED_TRIALS_MAX; a++) {
        for (size_t b = 0; b < a; b++) {
            if (!differ_only_in(standings, a, b, parameter))
                continue;
            if (losses[a] != losses[b])
                return false;
            has_pair |= isfinite(losses[a]);
        }
    }
    return has_pair;
}

bool standings_allow_next(const struct standings *standings) {
    return standings->count < standings->spec->trials &&
           standings->ended_in_order >= search_trials_needed(standings->spec, standings->count);
}

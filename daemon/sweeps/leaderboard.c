/* It is made from the store alone, so it is the same for a sweep that is done. */
#include "daemon/sweeps/leaderboard.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "daemon/store/read_metrics.h"
#include "daemon/sweeps/standings.h"
#include "sweep/importance.h"

enum {
    CURVE_POINTS = 40
};

struct placed_trial {
    double loss;
    size_t trial;
    int64_t job;
    bool has_result; /* it has ended, and was not cancelled */
    json_t *row;
};

struct leaderboard {
    struct sweep_spec spec;
    struct standings standings;
    struct placed_trial *trials;
    size_t count;
};

static void add_trial(void *context, const struct trial_row *trial) {
    struct leaderboard *board = context;
    if (trial->trial >= board->spec.trials)
        return;
    standings_add(&board->standings, trial);
    board->trials = memory_grow(board->trials, board->count, sizeof *board->trials);
    board->trials[board->count++] = (struct placed_trial){
        standings_loss_of(&board->standings, trial),
        trial->trial,
        trial->job,
        trial->state == JOB_SUCCEEDED || trial->state == JOB_FAILED,
        json_pack("{s:o, s:o, s:s, s:o, s:o, s:I, s:o, s:O?, s:O?}", "trial",
                  json_size(trial->trial), "job", json_text(trial->id), "state",
                  job_state_name(trial->state), "reason",
                  json_text(*trial->reason ? trial->reason : NULL), "value",
                  json_measure(trial->value), "step", (json_int_t)trial->step, "total_steps",
                  trial->total_steps ? json_integer(trial->total_steps) : json_null(), "parameters",
                  trial->parameters, "error", trial->error),
    };
}

static int compare_trials(const void *a, const void *b) {
    const struct placed_trial *x = a, *y = b;
    return x->loss != y->loss ? (x->loss > y->loss) - (x->loss < y->loss)
                              : (x->trial > y->trial) - (x->trial < y->trial);
}

static const double *point_of(const struct leaderboard *board, size_t place) {
    return board->standings.points + board->trials[place].trial * board->spec.parameter_count;
}

static json_t *list_differing(const struct leaderboard *board) {
    json_t *paths = json_array();
    for (size_t i = 0; i < board->spec.parameter_count; i++) {
        size_t place = 1;
        while (place < board->count && point_of(board, place)[i] == point_of(board, 0)[i])
            place++;
        if (place < board->count)
            json_array_append_new(paths, json_string(board->spec.parameters[i].path));
    }
    return paths;
}

static json_t *describe_importance(const struct leaderboard *board) {
    const size_t width = board->spec.parameter_count;
    double *points = memory_new(board->count * width + 1, sizeof *points);
    double *losses = memory_new(board->count + 1, sizeof *losses), shares[SWEEP_PARAMETERS_MAX];
    size_t count = 0;
    for (size_t place = 0; place < board->count; place++) {
        if (board->trials[place].has_result) {
            memcpy(points + count * width, point_of(board, place), width * sizeof *points);
            losses[count++] = board->trials[place].loss;
        }
    }
    json_t *importance =
        importance_measure(shares, &board->spec, &(struct history){count, points, losses})
            ? json_object()
            : json_null();
    for (size_t i = 0; json_is_object(importance) && i < width; i++)
        json_object_set_new(importance, board->spec.parameters[i].path,
                            json_real(round(shares[i] * 1000) / 1000));
    free(losses);
    free(points);
    return importance;
}

struct aim_curve {
    const char *name;
    json_t *points;
};

static void add_curve_point(void *context, const struct metrics_row *row) {
    const struct aim_curve *curve = context;
    json_t *values = json_loads(row->values, 0, NULL),
           *value = json_object_get(values, curve->name);
    if (json_is_number(value))
        json_array_append_new(curve->points, json_pack("[I, O]", (json_int_t)row->step, value));
    json_decref(values);
}

/* `metric` is a split and a name, as in "val/loss". */
static json_t *read_curve(struct database *database, int64_t job, const char *metric) {
    const int length = (int)strcspn(metric, "/");
    struct aim_curve curve = {metric + length + (metric[length] != '\0'), json_array()};
    const struct key_path split = key_path("%.*s", length, metric);
    json_t *names = json_pack("[s]", curve.name);
    const struct metrics_filter filter = {job, .split = split.text, .names = names,
                                          .max_points = CURVE_POINTS};
    (void)read_metrics(database, &filter, add_curve_point, &curve);
    json_decref(names);
    return curve.points;
}

static json_t *describe(struct leaderboard *board, struct database *database, size_t first,
                        size_t limit) {
    const char *metric = board->spec.metric;
    if (board->count)
        qsort(board->trials, board->count, sizeof *board->trials, compare_trials);
    json_t *rows = json_array();
    for (size_t place = first; place < board->count && place - first < limit; place++) {
        const struct placed_trial *trial = &board->trials[place];
        json_object_set_new(trial->row, "curve", read_curve(database, trial->job, metric));
        json_array_append(rows, trial->row);
    }
    const size_t next = first + json_array_size(rows);
    return json_pack("{s:s, s:s, s:o, s:o, s:o, s:o, s:b}", "metric", metric, "goal",
                     board->spec.maximizes ? "max" : "min", "keys", list_differing(board),
                     "importance", describe_importance(board), "data", rows, "next",
                     json_size(next), "has_more", next < board->count);
}

json_t *leaderboard_read(struct database *database, const struct job_record *record, size_t first,
                         size_t limit, struct error *error) {
    if (!job_record_is_sweep(record)) {
        error_set(error, ERROR_NOT_FOUND, "job %s is not a sweep, so it has no trials", record->id);
        if (*record->parent)
            error_set_hint(error, "it is itself a trial of sweep %s", record->parent);
        return NULL;
    }
    struct leaderboard board = {0};
    json_t *answer = NULL;
    if (sweep_spec_read(&board.spec, record->spec, error)) {
        standings_init(&board.standings, &board.spec);
        read_trials(database, record->id, add_trial, &board);
        answer = describe(&board, database, first, limit);
    }
    for (size_t i = 0; i < board.count; i++)
        json_decref(board.trials[i].row);
    free(board.trials);
    standings_done(&board.standings);
    sweep_spec_done(&board.spec);
    return answer;
}

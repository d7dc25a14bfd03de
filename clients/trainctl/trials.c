/* The command `trials`, which shows the leaderboard of a sweep. The plot of parallel coordinates is
 * left to the dashboard. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "command.h"
#include "glyphs.h"

enum {
    TRIALS_DEFAULT = 50,
    PAGE_TRIALS = 1000,
    CURVE_CELLS = 18,
    BAR_CELLS = 20,
};

/* The first page, with the rows of those that follow. */
static json_t *fetch(struct invocation *call, size_t most, struct error *error) {
    json_t *board = NULL, *page = NULL;
    size_t count = 0;
    do {
        struct http_request request = {.url = job_url(call, "/trials")};
        url_add_parameter(&request.url, "limit",
                          phrase_format("%zu", size_min(most - count, PAGE_TRIALS)).text);
        url_add_cursor(&request.url, board);
        if (!client_send(&call->client, &request, &page, error)) {
            json_decref(board);
            return NULL;
        }
        if (board) {
            json_array_extend(json_object_get(board, "data"), json_object_get(page, "data"));
            json_object_set(page, "data", json_object_get(board, "data"));
        }
        json_decref(board);
        board = page;
        count = json_array_size(json_object_get(board, "data"));
    } while (count < most && member_is_true(board, "has_more"));
    return board;
}

static double point_part(const json_t *curve, size_t point, size_t part) {
    return json_measure_value(json_array_get(json_array_get(curve, point), part));
}

/* All curves have one scale, so that they can be compared. It reaches from the best value to where
 * the middle trial began, since one that diverges would flatten the others. */
struct curve_scale {
    double low, high;
};

static struct curve_scale find_scale(const json_t *trials) {
    const json_t *middle = json_array_get(trials, (json_array_size(trials) - 1) / 2);
    const double best = member_number(json_array_get(trials, 0), "value");
    const double first = point_part(json_object_get(middle, "curve"), 0, 1);
    return (struct curve_scale){fmin(best, first), fmax(best, first)};
}

/* A cell is a share of the trial's full length, so a pruned trial has a short curve. */
static json_t *draw_curve(const json_t *trial, struct curve_scale scale) {
    const struct glyphs *glyphs = glyphs_for_locale();
    const json_t *curve = json_object_get(trial, "curve");
    const size_t count = json_array_size(curve);
    const double total = member_number(trial, "total_steps");
    struct phrase drawn = {""};
    for (size_t cell = 0, point = 0; cell < CURVE_CELLS; cell++) {
        while (point < count && point_part(curve, point, 0) <= total * (double)cell / CURVE_CELLS)
            point++;
        if (point < count)
            text_append(drawn.text, sizeof drawn.text, "%s",
                        glyphs_level(glyphs, point_part(curve, point, 1), scale.low, scale.high));
    }
    return json_text(*drawn.text ? drawn.text : NULL);
}

static json_t *state_of(const json_t *trial) {
    const bool is_pruned = strcmp(member_text(trial, "reason"), "pruned") == 0;
    return json_text(is_pruned ? "pruned" : job_state(trial).text);
}

static json_t *spell(const json_t *value) {
    return json_is_string(value) ? json_deep_copy(value) : json_as_text(value);
}

static json_t *make_rows(const json_t *board, bool is_csv) {
    const json_t *trials = json_object_get(board, "data"), *keys = json_object_get(board, "keys");
    const struct curve_scale scale = find_scale(trials);
    json_t *rows = json_array(), *trial;
    size_t place;
    json_array_foreach(trials, place, trial) {
        json_t *row =
            json_pack("{s:O?, s:O?, s:o, s:O?, s:O?}", "trial", json_object_get(trial, "trial"),
                      "job", json_object_get(trial, "job"), "state", state_of(trial), "step",
                      json_object_get(trial, "step"), member_text(board, "metric"),
                      json_object_get(trial, "value"));
        for (size_t i = 0; row && i < json_array_size(keys); i++) {
            const char *key = json_string_value(json_array_get(keys, i));
            const json_t *value = json_object_get(json_object_get(trial, "parameters"), key);
            json_object_set_new(row, key, value ? spell(value) : json_null());
        }
        if (!is_csv)
            json_object_set_new(row, "curve", draw_curve(trial, scale));
        json_array_append_new(rows, row);
    }
    return rows;
}

static void show_importance(json_t *importance) {
    json_t *rows = json_array(), *share;
    const char *key;
    json_object_foreach(importance, key, share) {
        const double value = json_number_value(share);
        size_t at = json_array_size(rows);
        while (at > 0 && member_number(json_array_get(rows, at - 1), "importance") < value)
            at--;
        json_array_insert_new(
            rows, at,
            json_pack("{s:s, s:f, s:s}", "parameter", key, "importance", round(value * 100) / 100,
                      "share",
                      glyphs_bar(glyphs_for_locale(), value + 0.5 / BAR_CELLS, BAR_CELLS).text));
    }
    say_spaced_table(rows);
    json_decref(rows);
}

static void show_board(const struct invocation *call, const json_t *board) {
    const bool is_csv = call->options[OPTION_CSV];
    json_t *rows = make_rows(board, is_csv);
    if (is_csv) {
        say_csv(rows);
    } else if (json_array_size(rows) == 0) {
        note("no trials yet");
    } else {
        say_table(rows);
        show_importance(json_object_get(board, "importance"));
    }
    json_decref(rows);
}

static bool show_best_spec(struct invocation *call, struct error *error) {
    const json_t *best = json_object_get(call->job, "best");
    if (!*member_text(best, "job")) {
        call->client.status = STATUS_REFUSED;
        return fail(error, ERROR_NOT_FOUND, "job %s has no best trial",
                    member_text(call->job, "id"));
    }
    struct http_request request = {.url = {"/v1/jobs/"}};
    url_add(&request.url, member_text(best, "job"));
    return job_update(call, &request, error) && command_show(call, error);
}

bool command_trials(struct invocation *call, struct error *error) {
    if (call->options[OPTION_SPEC])
        return show_best_spec(call, error);
    const char *limit = call->options[OPTION_LIMIT];
    const size_t most = limit ? strtoull(limit, NULL, 10) : TRIALS_DEFAULT;
    json_t *board = fetch(call, most ? most : SIZE_MAX, error);
    if (!board)
        return false;
    if (call->json)
        say_json(board, true);
    else
        show_board(call, board);
    if (member_is_true(board, "has_more") && !limit)
        note("these are the best %zu; --limit 0 lists all", most);
    json_decref(board);
    return true;
}

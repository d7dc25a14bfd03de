/* The commands that follow a job: `watch`, `events` and `metrics`. The first two use long polls, so
 * after a restart of the daemon they only have to repeat their request. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "command.h"
#include "glyphs.h"
#include "samples.h"
#include "scores.h"

enum {
    RECONNECT_SECONDS = 300,
    BAR_CELLS = 30,
    CURVE_POINTS = 40,
    LINE_SECONDS = 5,  /* between plain lines, while only the step changes */
    CURVE_SECONDS = 5, /* between fetches of the curve, once it has all its points */
};

struct progress_view {
    const struct glyphs *glyphs; /* NULL unless on a terminal */
    bool ends_with_scores;
    size_t lines_drawn, warnings_shown;
    struct phrase state, curve;
    double step, shown_at, curve_due;
    struct sample_feed samples;
};

static double reconnect_seconds(const struct invocation *call) {
    const char *given = call->options[OPTION_RECONNECT];
    return given ? strtod(given, NULL) : RECONNECT_SECONDS;
}

static const struct glyphs *choose_glyphs(void) {
    const char *terminal = getenv("TERM");
    if (!isatty(STDOUT_FILENO) || (terminal && strcmp(terminal, "dumb") == 0))
        return NULL;
    return glyphs_for_locale();
}

static struct phrase draw_curve(const struct glyphs *glyphs, const json_t *rows) {
    double losses[CURVE_POINTS], low = INFINITY, high = -INFINITY;
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(rows) && count < CURVE_POINTS; i++) {
        double loss = member_number(json_object_get(json_array_get(rows, i), "values"), "loss");
        if (isfinite(loss))
            losses[count++] = loss;
        low = fmin(low, loss);
        high = fmax(high, loss);
    }
    if (count < 2)
        return (struct phrase){""};
    struct phrase curve = phrase_format("%.4g ", losses[0]);
    for (size_t i = 0; i < count; i++)
        text_append(curve.text, sizeof curve.text, "%s",
                    glyphs_level(glyphs, losses[i], low, high));
    text_append(curve.text, sizeof curve.text, " %.4g", losses[count - 1]);
    return curve;
}

/* A failure keeps the old curve and is not reported, since the next request for the job will fail
 * too. */
static void fetch_curve(struct invocation *call, struct progress_view *view) {
    if (clock_monotonic() < view->curve_due && !member_is_true(call->job, "done"))
        return;
    struct url url = job_url(call, "/metrics?split=train&names=loss");
    url_add_parameter(&url, "max_points", phrase_format("%d", CURVE_POINTS).text);
    json_t *rows = json_array();
    struct error ignored;
    if (client_list(&call->client, &url, CURVE_POINTS, rows, &ignored))
        view->curve = draw_curve(view->glyphs, rows);
    if (json_array_size(rows) > CURVE_POINTS / 2)
        view->curve_due = clock_monotonic() + CURVE_SECONDS;
    json_decref(rows);
}

static struct phrase progress(const json_t *job) {
    struct phrase text = phrase_format("%s %s", job_unit(job), phrase_member(job, "step").text);
    double total = member_number(job, "total_steps"), left = member_number(job, "eta_seconds");
    if (job_stopped_early(job))
        text_append(text.text, sizeof text.text, " (complete, as it had stopped improving)");
    else if (total > 0)
        text_append(text.text, sizeof text.text, "/%.0f (%.0f%%)", total,
                    floor(100 * member_number(job, "step") / total));
    if (!isnan(left) && !member_is_true(job, "done"))
        text_append(text.text, sizeof text.text, ", %s left", phrase_seconds(left).text);
    return text;
}

/* While a job runs, its last rows show how it goes. At its end, and in a sweep, only the best
 * counts. */
static bool shows_last_rows(const json_t *job) {
    return (!member_is_true(job, "done") && !job_is_sweep(job)) || !scores_has_best(job);
}

static void erase(struct progress_view *view) {
    if (view->lines_drawn)
        printf("\033[%zuF\033[J", view->lines_drawn);
    view->lines_drawn = 0;
}

static void draw(struct progress_view *view, const json_t *job) {
    double share =
        job_stopped_early(job) ? 1 : member_number(job, "step") / member_number(job, "total_steps");

    /* Without wrapping, each line takes one row of the screen, however narrow that is. */
    fputs("\033[?7l", stdout);
    say("%s  %s", phrase_member(job, *member_text(job, "name") ? "name" : "id").text,
        job_state(job).text);
    say("%s  %s", glyphs_bar(view->glyphs, share, BAR_CELLS).text, progress(job).text);
    say_field("loss", view->curve.text);
    view->lines_drawn = 2 + (*view->curve.text != '\0');
    const bool has_scores = view->ends_with_scores || !member_is_true(job, "done");
    if (has_scores)
        view->lines_drawn += scores_show_best(job);
    if (has_scores && shows_last_rows(job))
        view->lines_drawn += scores_show_splits(scores_has_best(job) ? "last " : "",
                                                json_object_get(job, "metrics"));
    fputs("\033[?7h", stdout);
}

/* They are printed where the frame was, so they stay on the screen above the next one. */
static void show_samples(struct invocation *call, struct progress_view *view) {
    json_t *events = sample_feed_fetch(&view->samples, call);
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        erase(view);
        say("samples at step %s", phrase_member(event, "step").text);
        sample_list_show(event, call->job);
    }
    json_decref(events);
}

static void show(struct invocation *call, struct progress_view *view) {
    const json_t *job = call->job;
    const struct phrase state = job_state(job);
    double step = member_number(job, "step"), now = clock_monotonic();
    bool due = call->json || now - view->shown_at >= LINE_SECONDS;
    if (!call->json)
        show_samples(call, view);
    if (view->glyphs) {
        fetch_curve(call, view);
        erase(view);
    }
    if (!call->json)
        job_warn(job, &view->warnings_shown);
    if (view->glyphs) {
        draw(view, job);
    } else if (strcmp(state.text, view->state.text) != 0 || (due && step != view->step)) {
        const struct phrase metrics =
            shows_last_rows(job) ? phrase_member(job, "metrics") : scores_of_best(job);
        if (call->json)
            say_json(job, false);
        else
            say("%s: %s%s%s", state.text, progress(job).text, *metrics.text ? ", " : "",
                metrics.text);
        view->state = state;
        view->step = step;
        view->shown_at = now;
    }
    fflush(stdout);
}

static void report_end(struct invocation *call) {
    if (strcmp(member_text(call->job, "state"), "succeeded") == 0)
        return;
    call->status = STATUS_JOB_FAILED;
    const json_t *failure = json_object_get(call->job, "error");
    if (*member_text(failure, "message"))
        note("the job failed: %s", member_text(failure, "message"));
    if (*member_text(failure, "hint"))
        note("hint: %s", member_text(failure, "hint"));
}

bool job_follow(struct invocation *call, bool ends_with_scores, struct error *error) {
    struct progress_view view = {call->json ? NULL : choose_glyphs(), ends_with_scores};
    view.samples.skips_backlog = member_number(call->job, "step") > 0;
    struct http_request request = {.url = job_url(call, "?wait=1")};
    for (show(call, &view); !member_is_true(call->job, "done"); show(call, &view)) {
        request.reconnect_seconds = 0;
        if (job_update(call, &request, error))
            continue;
        /* A retry prints a note, which the next frame would erase if the old one were still
         * there. */
        erase(&view);
        request.reconnect_seconds = reconnect_seconds(call);
        if (!job_update(call, &request, error))
            return false;
    }
    report_end(call);
    return true;
}

bool command_watch(struct invocation *call, struct error *error) {
    return job_follow(call, true, error);
}

static void show_event(const struct invocation *call, const json_t *event) {
    static const char *const shown[] = {"seq", "time", "type", "step", "samples"};
    const char *type = member_text(event, "type"), *wanted = call->options[OPTION_TYPE];
    if (wanted && strcmp(type, wanted) != 0)
        return;
    if (call->json) {
        say_json(event, false);
        return;
    }
    json_t *rest = json_deep_copy(event);
    for (size_t i = 0; i < COUNT_OF(shown); i++)
        json_object_del(rest, shown[i]);
    /* These are too long for a line, and `show` has tables of them. */
    json_object_del(json_object_get(rest, "best"), "folds");
    json_object_del(json_object_get(rest, "best"), "members");
    if (!call->job) {
        say("%s  %s  %s  %s", phrase_time(member_number(event, "time")).text,
            member_text(event, "job"), job_state(event).text, member_text(event, "name"));
        json_decref(rest);
        return;
    }
    /* A lone field needs no name. */
    const json_t *lone =
        json_object_size(rest) == 1 ? json_object_iter_value(json_object_iter(rest)) : NULL;
    const struct phrase detail =
        strcmp(type, "state") == 0 ? job_state(event) : phrase_of(lone ? lone : rest);
    say("%s %9s  %s%s%s", phrase_time(member_number(event, "time")).text,
        phrase_member(event, "step").text, type, json_object_size(rest) ? ": " : "", detail.text);
    sample_list_show(event, call->job);
    json_decref(rest);
}

bool command_events(struct invocation *call, struct error *error) {
    bool follow = call->options[OPTION_FOLLOW], ok = true, more = true;
    double retry_seconds = follow ? reconnect_seconds(call) : 0;
    const struct url job = call->job ? job_url(call, "") : (struct url){"/v1"};
    const struct http_request get_job = {.url = job, .reconnect_seconds = retry_seconds};
    json_t *page = NULL;
    while (ok && more) {
        /* If the job was done before this request, all its events have been stored. */
        bool last = !follow || member_is_true(call->job, "done");
        struct http_request request = get_job;
        text_append(request.url.text, sizeof request.url.text, "/events%s", last ? "" : "?wait=10");
        url_add_cursor(&request.url, page);
        json_decref(page);
        if (!client_send(&call->client, &request, &page, error))
            return false;
        const json_t *events = json_object_get(page, "data");
        for (size_t i = 0; i < json_array_size(events); i++)
            show_event(call, json_array_get(events, i));
        fflush(stdout);
        more = !last || member_is_true(page, "has_more");
        ok = last || !call->job || json_array_size(events) > 0 || job_update(call, &get_job, error);
    }
    json_decref(page);
    if (ok && follow)
        report_end(call);
    return ok;
}

bool command_metrics(struct invocation *call, struct error *error) {
    struct url url = job_url(call, "/metrics");
    url_add_parameter(&url, "split", call->options[OPTION_SPLIT]);
    url_add_parameter(&url, "names", call->options[OPTION_NAMES]);
    url_add_parameter(&url, "max_points", call->options[OPTION_POINTS]);
    json_t *rows = json_array();
    bool ok = client_list(&call->client, &url, SIZE_MAX, rows, error);
    if (ok && call->json) {
        say_json(rows, true);
    } else if (ok && call->options[OPTION_CSV]) {
        say_csv(rows);
    } else if (ok && json_array_size(rows) == 0) {
        note("no metrics");
    } else if (ok) {
        for (size_t i = 0; i < json_array_size(rows); i++) {
            json_object_del(json_array_get(rows, i), "seq");
            json_object_del(json_array_get(rows, i), "time");
        }
        say_table(rows);
    }
    json_decref(rows);
    return ok;
}

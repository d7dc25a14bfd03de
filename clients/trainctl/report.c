/* The command `report`. Curves are left to the dashboard and to --json. */
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "command.h"

enum {
    MATRIX_CLASSES_MAX = 12,
    ROWS_MAX = 15, /* of a table */
    WORST_MAX = 5,
};

/* Takes `rows`, and shows the first `most`. */
static void show_section(const char *title, json_t *rows, size_t most) {
    const size_t count = json_array_size(rows);
    while (json_array_size(rows) > most)
        json_array_remove(rows, json_array_size(rows) - 1);
    if (count) {
        putchar('\n');
        say("%s%s", title, count > most ? phrase_format(" (%zu of %zu)", most, count).text : "");
        say_table(rows);
    }
    json_decref(rows);
}

static void show_confusion(const json_t *confusion) {
    const json_t *labels = json_object_get(confusion, "labels");
    const size_t count = json_array_size(labels);
    json_t *rows = json_array();
    for (size_t i = 0; count <= MATRIX_CLASSES_MAX && i < count; i++) {
        const json_t *counts = json_array_get(json_object_get(confusion, "counts"), i);
        json_t *row = json_pack("{s:O}", "actual", json_array_get(labels, i));
        for (size_t j = 0; j < count; j++)
            json_object_set(
                row, phrase_format("as %.40s", phrase_of(json_array_get(labels, j)).text).text,
                json_array_get(counts, j));
        json_array_append_new(rows, row);
    }
    show_section("Confusion", rows, SIZE_MAX);
}

/* Where they are too many to show, the weakest come first. */
static void show_classes(json_t *classes) {
    const bool are_many = json_array_size(classes) > ROWS_MAX;
    json_t *rows = json_array();
    for (size_t i = 0; i < json_array_size(classes); i++) {
        json_t *row = json_array_get(classes, i);
        size_t at = json_array_size(rows);
        while (are_many && at > 0 &&
               member_number(json_array_get(rows, at - 1), "f1") > member_number(row, "f1"))
            at--;
        if (!are_many || member_number(row, "support") > 0)
            json_array_insert(rows, at, row);
    }
    show_section(are_many ? "Weakest classes" : "Classes", rows, ROWS_MAX);
}

static void show_thresholds(const json_t *report) {
    const json_t *thresholds = json_object_get(report, "thresholds");
    json_t *rows = json_array();
    for (size_t i = 0; i < json_array_size(thresholds); i++)
        if ((int)(member_number(json_array_get(thresholds, i), "threshold") * 100 + 0.5) % 10 == 0)
            json_array_append(rows, json_array_get(thresholds, i));
    const struct phrase positive = phrase_member(json_object_get(report, "curves"), "positive");
    show_section(phrase_format("Thresholds on p(%s)", positive.text).text, rows, SIZE_MAX);
}

static void show_worst(const json_t *worst) {
    json_t *rows = json_deep_copy(worst);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i);
        json_object_del(row, "cells");
        if (json_object_get(row, "location"))
            json_object_del(row, "example");
    }
    show_section("Worst examples", rows, WORST_MAX);
}

static void show_report(const json_t *report) {
    say("Report of step %s on %s examples of %s: %s", phrase_member(report, "step").text,
        phrase_member(report, "examples").text, member_text(report, "split"),
        phrase_member(report, "metrics").text);
    show_confusion(json_object_get(report, "confusion"));
    show_classes(json_object_get(report, "classes"));
    show_thresholds(report);
    show_section("Residuals, actual less predicted",
                 json_deep_copy(json_object_get(json_object_get(report, "residuals"), "quantiles")),
                 SIZE_MAX);
    show_section(phrase_format("Importance: how much worse the %s gets when a column is shuffled",
                               member_text(json_object_get(report, "importance_method"), "metric"))
                     .text,
                 json_deep_copy(json_object_get(report, "importance")), ROWS_MAX);
    show_worst(json_object_get(report, "worst"));
}

bool command_report(struct invocation *call, struct error *error) {
    struct http_request request = {.url = job_url(call, "/report")};
    url_add_parameter(&request.url, "split", call->options[OPTION_SPLIT]);
    url_add_parameter(&request.url, "checkpoint", call->options[OPTION_CHECKPOINT]);
    json_t *report;
    if (!client_send(&call->client, &request, &report, error))
        return false;
    if (call->json)
        say_json(report, true);
    else
        show_report(report);
    job_warn(report, &(size_t){0});
    json_decref(report);
    return true;
}

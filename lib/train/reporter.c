/* Events and summaries. Owned by the job's thread. */
#include "train/reporter.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/keys.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/warnings.h"
#include "train/tensorboard.h"

struct board {
    struct key_path split;
    struct tensorboard *writer;
};

void reporter_init(struct reporter *reporter, const struct run_listener *listener,
                   struct path logs_folder) {
    *reporter = (struct reporter){.listener = listener, .logs_folder = logs_folder};
}

void reporter_init_silent(struct reporter *reporter) {
    static const struct run_listener nobody;
    *reporter = (struct reporter){.listener = &nobody, .without_boards = true};
}

void reporter_done(struct reporter *reporter) {
    for (size_t i = 0; i < reporter->board_count; i++)
        tensorboard_close(reporter->boards[i].writer);
    for (size_t i = 0; i < reporter->held_count; i++)
        json_decref(reporter->held[i].fields);
    free(reporter->boards);
    free(reporter->held);
}

static struct tensorboard *board_for(struct reporter *reporter, const char *split,
                                     struct error *error) {
    for (size_t i = 0; i < reporter->board_count; i++)
        if (strcmp(reporter->boards[i].split.text, split) == 0)
            return reporter->boards[i].writer;
    struct tensorboard *writer =
        tensorboard_open(path_format("%s/%s", reporter->logs_folder.text, split).text, error);
    if (!writer)
        return NULL;
    reporter->boards = memory_grow(reporter->boards, reporter->board_count, sizeof(struct board));
    reporter->boards[reporter->board_count++] = (struct board){key_path("%s", split), writer};
    return writer;
}

static void add_if_split(void *splits, const char *name) {
    if (strcmp(name, "train") == 0 || strcmp(name, "val") == 0 || text_after(name, "val_"))
        json_array_append_new(splits, json_string(name));
}

bool reporter_withdraw(struct reporter *reporter, uint64_t after_step, struct error *error) {
    json_t *splits = json_array();
    bool ok = folder_list(reporter->logs_folder.text, add_if_split, splits, error);
    for (size_t i = 0; ok && i < json_array_size(splits); i++) {
        struct tensorboard *writer =
            board_for(reporter, json_string_value(json_array_get(splits, i)), error);
        ok = writer && tensorboard_withdraw(writer, after_step, error);
    }
    json_decref(splits);
    return ok;
}

bool reporter_chart(struct reporter *reporter, uint64_t step, double time, json_t *results,
                    struct error *error) {
    const char *split;
    json_t *metrics;
    json_object_foreach(results, split, metrics) {
        struct tensorboard *writer = board_for(reporter, split, error);
        if (!writer || !tensorboard_write(writer, step, time, metrics, error))
            return false;
    }
    return true;
}

static bool chart(struct reporter *reporter, const struct event *event, struct error *error) {
    if (reporter->without_boards)
        return true;
    if (event->type == EVENT_TRAIN_BEGIN)
        return reporter_withdraw(reporter, event->step, error);
    if (event->type != EVENT_LOOP_END && event->type != EVENT_EVAL)
        return true;
    const char *split = json_string_value(json_object_get(event->fields, "split"));
    struct tensorboard *writer = board_for(reporter, split ? split : "train", error);
    return writer && tensorboard_write(writer, event->step, event->time,
                                       json_object_get(event->fields, "metrics"), error);
}

static void tell(const struct reporter *reporter, struct event event) {
    if (reporter->listener->on_event)
        reporter->listener->on_event(reporter->listener->context, &event);
    json_decref(event.fields);
}

static void deliver(struct reporter *reporter, struct event event) {
    struct error error;
    bool charted = chart(reporter, &event, &error);
    tell(reporter, event);
    if (charted)
        return;
    /* The summaries only copy the metrics, so a failure to write them does not fail the job. */
    reporter->without_boards = !error.transient;
    if (error.transient && reporter->warned_of_boards)
        return;
    reporter->warned_of_boards = true;
    error_set(&error, error.code, "%s TensorBoard summaries are written: %s",
              error.transient ? "not all" : "no more", error.message);
    tell(reporter, (struct event){EVENT_WARNING, event.step, event.time,
                                  json_pack("{s:o}", "message", json_text(error.message))});
}

void reporter_send(struct reporter *reporter, enum event_type type, uint64_t step, json_t *fields) {
    struct event event = {type, step, clock_unix(), fields ? fields : json_object()};
    if (!reporter->holding) {
        deliver(reporter, event);
        return;
    }
    reporter->held = memory_grow(reporter->held, reporter->held_count, sizeof event);
    reporter->held[reporter->held_count++] = event;
}

void reporter_warn(struct reporter *reporter, uint64_t step, const char *format, ...) {
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    reporter_send(reporter, EVENT_WARNING, step, json_pack("{s:o}", "message", json_text(message)));
}

void reporter_warn_once(struct reporter *reporter, uint64_t step, const json_t *warnings,
                        json_t *told) {
    for (size_t i = 0; i < json_array_size(warnings); i++) {
        json_t *message = json_array_get(warnings, i);
        if (warnings_have(told, message))
            continue;
        json_array_append(told, message);
        reporter_warn(reporter, step, "%s", json_string_value(message));
    }
}

void reporter_send_results(struct reporter *reporter, uint64_t step, json_t *results,
                           const json_t *samples, json_t *best) {
    const char *split;
    json_t *metrics;
    json_object_foreach(results, split, metrics) {
        reporter_send(reporter, EVENT_EVAL, step,
                      json_pack("{s:s, s:O, s:O*, s:o*}", "split", split, "metrics", metrics,
                                "best", best, "samples", json_deep_copy(samples)));
        samples = NULL;
    }
    json_decref(best);
}

void reporter_hold(struct reporter *reporter) {
    reporter->holding = true;
}

void reporter_release(struct reporter *reporter, struct event first) {
    deliver(reporter, first);
    for (size_t i = 0; i < reporter->held_count; i++)
        deliver(reporter, reporter->held[i]);
    reporter->held_count = 0;
    reporter->holding = false;
}

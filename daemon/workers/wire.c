/* The messages between the daemon and a worker. Any thread. */
#include "daemon/workers/wire.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"

/* A login script or the MPI library may write to the same stream. */
#define TAG "@traind "

enum {
    READ_BYTES = 1 << 16
};

char *wire_line(const char *kind, json_t *body) {
    json_t *message = json_pack("{s:o?}", kind, body);
    char *text = json_dumps(message, JSON_COMPACT), *line = text_new(TAG "%s\n", text);
    free(text);
    json_decref(message);
    return line;
}

json_t *wire_parse(const char *line) {
    const char *tag = strstr(line, TAG);
    return tag ? json_loads(tag + strlen(TAG), 0, NULL) : NULL;
}

static uint64_t count_at(const json_t *body, const char *key) {
    return (uint64_t)json_integer_value(json_object_get(body, key));
}

json_t *wire_start_message(const struct run_setup *setup, const struct roots *roots,
                           const char *parent, size_t max_threads) {
    return json_pack("{s:o, s:o, s:s, s:b, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:s, s:o}", "spec",
                     json_deep_copy(setup->spec), "model_dir", json_text(setup->model_dir), "owner",
                     setup->owner, "has_saved", setup->has_saved, "started_at",
                     json_measure(setup->started_at), "checkpoint",
                     json_size(setup->announced.checkpoint), "epoch_end",
                     json_size(setup->announced.epoch_end), "max_threads", json_size(max_threads),
                     "memory_budget", json_size(setup->memory_budget), "status",
                     wire_status(setup->control), "roots", roots_describe(roots), "parent", parent,
                     "rungs", json_size(setup->trial.rung_count));
}

bool wire_read_start_message(json_t *body, struct run_setup *setup, struct roots **roots,
                             const char **parent) {
    *parent = json_member_text(body, "parent");
    setup->trial =
        (struct run_trial){**parent != '\0', size_min(count_at(body, "rungs"), RUNGS_MAX)};
    setup->spec = json_object_get(body, "spec");
    setup->model_dir = json_member_text(body, "model_dir");
    setup->owner = json_member_text(body, "owner");
    setup->has_saved = json_is_true(json_object_get(body, "has_saved"));
    setup->started_at = json_measure_value(json_object_get(body, "started_at"));
    setup->announced =
        (struct announced){count_at(body, "checkpoint"), count_at(body, "epoch_end")};
    setup->max_threads = count_at(body, "max_threads");
    setup->memory_budget = count_at(body, "memory_budget");
    wire_read_status(json_object_get(body, "status"), setup->control);
    *roots = roots_adopt(json_object_get(body, "roots"));
    return *roots != NULL;
}

json_t *wire_control_message(const struct run_control *control, size_t threads) {
    return json_pack("{s:b, s:o, s:o}", "stop", (bool)control->stop, "threads", json_size(threads),
                     "spare_from_step", json_size(control->spare_from_step));
}

void wire_read_control_message(const json_t *body, struct run_control *control) {
    control->threads = count_at(body, "threads");
    control->spare_from_step = count_at(body, "spare_from_step");
    if (json_is_true(json_object_get(body, "stop")))
        control->stop = true;
}

json_t *wire_status(const struct run_control *control) {
    return json_pack("{s:o, s:o, s:o, s:b}", "step", json_size(control->step), "pulse",
                     json_size(control->pulse), "save_bytes", json_size(control->save_bytes),
                     "saved", (bool)control->saved);
}

void wire_read_status(const json_t *body, struct run_control *control) {
    control->step = count_at(body, "step");
    control->pulse = count_at(body, "pulse");
    control->save_bytes = count_at(body, "save_bytes");
    control->saved = json_is_true(json_object_get(body, "saved"));
}

json_t *wire_event(const struct event *event) {
    return json_pack("{s:i, s:o, s:f, s:O}", "type", event->type, "step", json_size(event->step),
                     "time", event->time, "fields", event->fields);
}

bool wire_read_event(json_t *body, struct event *event) {
    uint64_t type = count_at(body, "type");
    *event = (struct event){(enum event_type)type, count_at(body, "step"),
                            json_measure_value(json_object_get(body, "time")),
                            json_object_get(body, "fields")};
    return type <= EVENT_RUNG && json_is_object(event->fields);
}

json_t *wire_error(const struct error *error) {
    json_t *body = json_error(error);
    json_object_set_new(body, "code", json_integer(error->code));
    json_object_set_new(body, "room_bytes", json_size(error->room_bytes));
    return body;
}

void wire_read_error(const json_t *body, struct error *error) {
    uint64_t code = count_at(body, "code");
    error_set(error, code <= ERROR_STOPPED ? (enum error_code)code : ERROR_IO, "%s",
              json_member_text(body, "message"));
    error_set_hint(error, "%s", json_member_text(body, "hint"));
    text_format(error->param, sizeof error->param, "%s", json_member_text(body, "param"));
    error->room_bytes = count_at(body, "room_bytes");
}

bool line_reader_pump(struct line_reader *reader, void (*on_line)(void *context, const char *line),
                      void *context) {
    if (reader->fd < 0)
        return false;
    char *text = realloc(reader->text, reader->size + READ_BYTES);
    if (!text)
        abort();
    reader->text = text;
    ssize_t count = read(reader->fd, text + reader->size, READ_BYTES);
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR))
        line_reader_done(reader);
    if (count <= 0)
        return false;
    char *line = text, *end = text + reader->size + count;
    for (char *stop; (stop = memchr(line, '\n', (size_t)(end - line))); line = stop + 1) {
        *stop = '\0';
        on_line(context, line);
    }
    reader->size = (size_t)(end - line);
    memmove(text, line, reader->size);
    return true;
}

void line_reader_done(struct line_reader *reader) {
    if (reader->fd >= 0)
        close(reader->fd);
    free(reader->text);
    *reader = (struct line_reader){.fd = -1};
}

/* The messages between the daemon and a job's leading worker, which pass through mpirun's standard
 * input and output. Each is a line of tagged JSON: an object with one member, named for its kind.
 *
 *   to the worker   "orders"            the start message, sent first
 *                   "wishes"            the control message, sent whenever it changes
 *                   "committed"         the answer to each "commit"
 *   to the daemon   "event", "commit"   the calls of the run's listener
 *                   "status"            what the run writes in its control, whenever that changes
 *                   "result", "error"   one of them, sent last
 *
 * The format is internal, but hosts may run different builds during an upgrade, so keep the
 * keys. */
#pragma once

#include "daemon/files/roots.h"
#include "train/setup.h"

/* The line for a message, which the caller frees. Takes `body`. */
char *wire_line(const char *kind, json_t *body);
/* The message in a line as a new reference, or NULL if the line is something else. */
json_t *wire_parse(const char *line);

/* Each of these gives a new reference, and what is read back borrows from it. */

/* The start message has `setup`'s spec, owner and history, and where its files are. */
json_t *wire_start_message(const struct run_setup *setup, const struct roots *roots,
                           const char *parent, size_t max_threads);
bool wire_read_start_message(json_t *body, struct run_setup *setup, struct roots **roots,
                             const char **parent);

/* The control message has the part of `control` that the owner writes. */
json_t *wire_control_message(const struct run_control *control, size_t threads);
void wire_read_control_message(const json_t *body, struct run_control *control);

json_t *wire_status(const struct run_control *control);
void wire_read_status(const json_t *body, struct run_control *control);

json_t *wire_event(const struct event *event);
bool wire_read_event(json_t *body, struct event *event);

json_t *wire_error(const struct error *error);
void wire_read_error(const json_t *body, struct error *error);

/* Cuts what comes from a descriptor into lines. Start with only `fd` set. */
struct line_reader {
    int fd; /* closed, and -1, once it has ended */
    char *text;
    size_t size;
};

/* Reads once, and passes on each line that is now whole. Returns whether there was anything. */
bool line_reader_pump(struct line_reader *reader, void (*on_line)(void *context, const char *line),
                      void *context);
void line_reader_done(struct line_reader *reader);

/* The private members of a task, for the files of the public API and for traind-worker. */
#pragma once

#include <traind/traind.h>

#include "base/extension.h"
#include "base/keys.h"
#include "base/shape.h"
#include "run/run.h"

/* The first member of every layer, loss, metric or dataset that a program adds. Each of those is
 * one allocation. */
struct addition {
    struct extension extension;
    char name[NAME_MAX_BYTES + 1];
    void *context;
};

struct traind_task {
    json_t *spec;
    char *data_root, *runs_root; /* NULL for the working directory */
    struct extension *extensions;
    traind_event_fn *on_event;
    void *event_context;
    /* Set only by traind-worker, under a launcher. */
    struct collective *collective;
    size_t default_threads;

    struct run_control control;
    json_t *logs;
    char *logs_text;
    struct error error;
    char error_text[sizeof(struct error)];
};

/* The status for `task->error`, which the caller has just set. */
traind_status task_fail(traind_task *task);

/* Allocates `size` zeroed bytes that start with a struct addition, and lists them as an extension
 * whose type lies at `type_offset`. NULL, with `task->error` set, if the name is bad or taken or
 * the functions are not `complete`. */
void *task_add(traind_task *task, enum extension_kind kind, const char *name, bool complete,
               void *context, size_t size, size_t type_offset);

/* Checks a shape that a program gave. */
bool shape_from_dims(struct shape *shape, size_t rank, const size_t *dims);

/* The threads that a task may use if its spec does not say. */
size_t usable_processors(void);

/* The public API for tasks. A task holds a spec and runs it on the caller's thread. */
#include "public/task.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/team.h"
#include "base/text.h"
#include "spec/job_spec.h"

struct traind_event {
    const struct event *event;
    char *json;
};

const char *traind_version(void) {
    return TRAIND_VERSION;
}

static json_t *empty_logs(void) {
    return json_pack("{s:i, s:n, s:n, s:{}, s:n, s:{}, s:[]}", "step", 0, "total_steps", "reason",
                     "metrics", "best", "post_eval", "warnings");
}

traind_task *traind_task_new(void) {
    traind_task *task = memory_new(1, sizeof *task);
    task->spec = json_object();
    task->logs = empty_logs();
    return task;
}

void traind_task_free(traind_task *task) {
    if (!task)
        return;
    for (struct extension *next; task->extensions; task->extensions = next) {
        next = task->extensions->next;
        free(task->extensions);
    }
    json_decref(task->spec);
    json_decref(task->logs);
    free(task->logs_text);
    free(task->data_root);
    free(task->runs_root);
    free(task);
}

traind_status task_fail(traind_task *task) {
    const struct error *error = &task->error;
    text_format(task->error_text, sizeof task->error_text, "%s%s%s", error->message,
                *error->hint ? "; " : "", error->hint);
    switch (error->code) {
    case ERROR_STOPPED:
        return TRAIND_STOPPED;
    case ERROR_BAD_SPEC:
    case ERROR_BAD_DATA:
    case ERROR_NOT_FOUND:
        return TRAIND_INVALID;
    case ERROR_CONFLICT:
    case ERROR_DATA_CHANGED:
        return TRAIND_CONFLICT;
    case ERROR_DIVERGED:
        return TRAIND_DIVERGED;
    default:
        return TRAIND_FAILED;
    }
}

const char *traind_task_error(const traind_task *task) {
    return task->error_text;
}

const char *traind_task_error_field(const traind_task *task) {
    return task->error.param;
}

void *task_add(traind_task *task, enum extension_kind kind, const char *name, bool complete,
               void *context, size_t size, size_t type_offset) {
    if (!keys_check_name(name, "", &task->error))
        return NULL;
    json_t *wanted = json_string(name);
    bool taken = extension_find(task->extensions, kind, wanted, "");
    json_decref(wanted);
    if (taken || !complete) {
        error_set(&task->error, ERROR_BAD_SPEC,
                  taken ? "\"%s\" has been added already" : "\"%s\" has a bad or missing argument",
                  name);
        return NULL;
    }
    struct addition *addition = memory_new(1, size);
    text_format(addition->name, sizeof addition->name, "%s", name);
    addition->context = context;
    addition->extension =
        (struct extension){kind, addition->name, (char *)addition + type_offset, task->extensions};
    task->extensions = &addition->extension;
    return addition;
}

bool shape_from_dims(struct shape *shape, size_t rank, const size_t *dims) {
    if (rank == 0 || rank > RANK_MAX || !dims)
        return false;
    *shape = (struct shape){rank};
    memcpy(shape->dims, dims, rank * sizeof *dims);
    return shape_size(shape) > 0;
}

/* The spec */

static traind_status take_spec(traind_task *task, json_t *spec, const json_error_t *why,
                               const char *name) {
    if (json_is_object(spec)) {
        json_decref(task->spec);
        task->spec = spec;
        return TRAIND_OK;
    }
    if (spec)
        error_set(&task->error, ERROR_BAD_SPEC, "%s is not a JSON object", name);
    else if (why->line < 1)
        error_set(&task->error, ERROR_BAD_SPEC, "%s", why->text);
    else
        error_set(&task->error, ERROR_BAD_SPEC, "%s, line %d, column %d: %s", name, why->line,
                  why->column, why->text);
    json_decref(spec);
    return task_fail(task);
}

traind_status traind_task_load(traind_task *task, const char *json) {
    json_error_t why;
    return take_spec(task, json_parse(json, strlen(json), JSON_SETTINGS, &why), &why, "the spec");
}

traind_status traind_task_load_file(traind_task *task, const char *path) {
    FILE *file = fopen(path, "re");
    if (!file) {
        error_set_errno(&task->error, errno, "unable to open %s", path);
        task->error.code = ERROR_BAD_SPEC;
        return task_fail(task);
    }
    json_error_t why;
    json_t *spec = json_parse_file(file, &why);
    fclose(file);
    return take_spec(task, spec, &why, path);
}

traind_status traind_task_set(traind_task *task, const char *key, const char *value) {
    json_t *holder = task->spec;
    const char *part = key;
    for (size_t length; holder && part[length = strcspn(part, ".")]; part += length + 1) {
        if (!json_object_getn(holder, part, length))
            json_object_setn_new(holder, part, length, json_object());
        holder = json_object_getn(holder, part, length);
    }
    json_t *parsed = json_loads(value, JSON_DECODE_ANY, NULL);
    if (json_object_set_new(holder, part, parsed ? parsed : json_text(value)) == 0)
        return TRAIND_OK;
    error_set_key(&task->error, "", key, "cannot be set: what holds it is not an object");
    return task_fail(task);
}

void traind_task_set_roots(traind_task *task, const char *data_root, const char *runs_root) {
    free(task->data_root);
    free(task->runs_root);
    task->data_root = data_root ? text_new("%s", data_root) : NULL;
    task->runs_root = runs_root ? text_new("%s", runs_root) : NULL;
}

/* Events and logs */

void traind_task_on_event(traind_task *task, traind_event_fn *callback, void *context) {
    task->on_event = callback;
    task->event_context = context;
}

const char *traind_event_type(const traind_event *event) {
    return event_type_name(event->event->type);
}

uint64_t traind_event_step(const traind_event *event) {
    return event->event->step;
}

uint64_t traind_event_epoch(const traind_event *event) {
    return (uint64_t)json_integer_value(json_object_get(event->event->fields, "epoch"));
}

double traind_event_metric(const traind_event *event, const char *name) {
    return json_measure_value(
        json_object_get(json_object_get(event->event->fields, "metrics"), name));
}

const char *traind_event_json(traind_event *event) {
    if (event->json)
        return event->json;
    json_t *object = json_pack("{s:f, s:s, s:o}", "time", event->event->time, "type",
                               traind_event_type(event), "step", json_size(event->event->step));
    json_object_update(object, event->event->fields);
    event->json = json_print(object, false);
    json_decref(object);
    return event->json;
}

static void log_event(json_t *logs, const struct event *event) {
    static const char *const copied[] = {"total_steps", "best"};
    for (size_t i = 0; i < COUNT_OF(copied); i++)
        if (json_object_get(event->fields, copied[i]))
            json_object_set(logs, copied[i], json_object_get(event->fields, copied[i]));
    const char *split = json_string_value(json_object_get(event->fields, "split"));
    if (event->type == EVENT_LOOP_END || event->type == EVENT_EVAL)
        json_object_set(json_object_get(logs, "metrics"), split ? split : "train",
                        json_object_get(event->fields, "metrics"));
    if (event->type == EVENT_WARNING)
        json_array_append(json_object_get(logs, "warnings"),
                          json_object_get(event->fields, "message"));
}

static void on_event(void *context, const struct event *event) {
    traind_task *task = context;
    log_event(task->logs, event);
    traind_event wrapped = {event};
    if (task->on_event)
        task->on_event(task->event_context, &wrapped);
    free(wrapped.json);
}

static void warn(traind_task *task, const char *message) {
    json_t *fields = json_pack("{s:s}", "message", message);
    on_event(task, &(struct event){EVENT_WARNING, .time = clock_unix(), .fields = fields});
    json_decref(fields);
}

const char *traind_task_logs(traind_task *task) {
    json_object_set_new(task->logs, "step", json_size(atomic_load(&task->control.step)));
    free(task->logs_text);
    task->logs_text = json_print(task->logs, false);
    return task->logs_text;
}

double traind_task_metric(const traind_task *task, const char *split, const char *name) {
    const json_t *metrics = json_object_get(json_object_get(task->logs, "metrics"), split);
    return json_measure_value(json_object_get(metrics, name));
}

/* Running */

size_t usable_processors(void) {
    cpu_set_t set;
    return sched_getaffinity(0, sizeof set, &set) == 0 ? size_min((size_t)CPU_COUNT(&set), TEAM_MAX)
                                                       : 1;
}

static struct path under(const char *root, const char *path) {
    return root && *path != '/' ? path_format("%s/%s", root, path) : path_format("%s", path);
}

static struct path under_roots(const traind_task *task, const char *path) {
    const char *in_runs = text_after(path, "run:");
    return in_runs ? under(task->runs_root, in_runs) : under(task->data_root, path);
}

static bool open_under_roots(void *task, const char *path, int *fd, struct error *error) {
    return file_open(under_roots(task, path).text, fd, error);
}

static bool open_folder_under_roots(void *task, const char *path, int *fd, struct error *error) {
    return folder_open(under_roots(task, path).text, fd, error);
}

/* Planning first means that a spec which cannot run changes nothing on disk. */
static bool check_plan(const struct run_setup *setup, struct error *error) {
    struct run_plan plan;
    if (!run_plan(setup, &plan, error))
        return false;
    run_plan_done(&plan);
    return true;
}

static bool read_job(const traind_task *task, struct job_spec *job, json_t *spec,
                     struct error *error) {
    if (task->collective && !json_is_integer(json_object_get(spec, "workers")))
        json_object_set_new(spec, "workers", json_size(collective_size(task->collective)));
    return job_spec_read(job, spec, error) &&
           (job->model_dir || fail_key(error, "", "model_dir", "is required outside the daemon"));
}

static bool run(traind_task *task, json_t *spec, struct error *error) {
    struct job_spec job = {0};
    if (!collective_agree(task->collective, read_job(task, &job, spec, error), error))
        return false;
    bool leads = collective_leads(task->collective);
    size_t threads = job.threads ? job.threads : task->default_threads;
    struct path model_dir = under(task->runs_root, job.model_dir);
    struct run_setup setup = {
        .spec = spec,
        .model_dir = model_dir.text,
        .opener = &(struct opener){open_under_roots, task, .open_folder = open_folder_under_roots},
        .extensions = task->extensions,
        .max_threads = threads ? size_min(threads, TEAM_MAX) : usable_processors(),
        .control = &task->control,
        .listener = {.on_event = on_event, .context = task, .prompt = task->on_event != NULL},
    };
    if (!collective_agree(task->collective, !leads || check_plan(&setup, error), error))
        return false;
    if (mode_trains(job.mode))
        setup.collective = task->collective;
    else if (!leads)
        return true;
    struct run_result result;
    if (job.timeout_seconds > 0)
        warn(task, "timeout_seconds is ignored: only the daemon limits a job's run time");
    if (job.publish.model)
        warn(task, "publish is ignored: only the daemon has named models");
    if (!run_execute(&setup, &result, error))
        return false;
    json_object_set_new(task->logs, "reason", json_text(result.reason));
    json_object_set_new(task->logs, "post_eval", result.post_eval);
    return true;
}

traind_status traind_task_run(traind_task *task, const char *mode) {
    json_t *spec = json_deep_copy(task->spec);
    if (mode)
        json_object_set_new(spec, "mode", json_text(mode));
    json_decref(task->logs);
    task->logs = empty_logs();
    atomic_store(&task->control.step, 0);
    bool ok = run(task, spec, &task->error);
    atomic_store(&task->control.stop, false);
    json_decref(spec);
    return ok ? TRAIND_OK : task_fail(task);
}

void traind_task_stop(traind_task *task) {
    atomic_store(&task->control.stop, true);
}

/* Job records and the table of states. Any thread. */
#include "daemon/jobs/record.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"

#define TO(state) (1U << JOB_##state)
#define DONE (TO(SUCCEEDED) | TO(FAILED) | TO(CANCELLED))

/* A state that leads nowhere is done. A job stays queued or paused when only its reason changes.
 * Only a trial that is pruned while it waits succeeds without running. */
static const struct {
    const char *name;
    unsigned next;
} states[JOB_STATE_COUNT] = {
    [JOB_QUEUED] = {"queued", TO(QUEUED) | TO(RUNNING) | TO(PAUSED) | DONE},
    [JOB_RUNNING] = {"running", TO(QUEUED) | TO(PAUSED) | DONE},
    [JOB_PAUSED] = {"paused", TO(QUEUED) | TO(PAUSED) | DONE},
    [JOB_SUCCEEDED] = {"succeeded", 0},
    [JOB_FAILED] = {"failed", 0},
    [JOB_CANCELLED] = {"cancelled", 0},
};

const char *job_state_name(enum job_state state) {
    return states[state].name;
}

bool job_state_find(const char *name, enum job_state *state) {
    for (enum job_state each = 0; each < JOB_STATE_COUNT; each++) {
        if (strcmp(states[each].name, name) == 0) {
            *state = each;
            return true;
        }
    }
    return false;
}

bool job_state_done(enum job_state state) {
    return states[state].next == 0;
}

bool job_state_may_become(enum job_state from, enum job_state to) {
    return states[from].next & 1U << to;
}

struct job_record job_record_copy(const struct job_record *record, bool with_spec) {
    struct job_record copy = *record;
    copy.model_dir = text_new("%s", record->model_dir);
    copy.spec = with_spec ? json_deep_copy(record->spec) : NULL;
    copy.labels = json_deep_copy(record->labels);
    copy.results = json_deep_copy(record->results);
    return copy;
}

void job_record_done(struct job_record *record) {
    free(record->model_dir);
    json_decref(record->spec);
    json_decref(record->labels);
    json_decref(record->results);
    *record = (struct job_record){0};
}

size_t job_record_device_bytes(const struct job_record *record) {
    return (size_t)json_integer_value(json_object_get(record->results, DEVICE_BYTES));
}

/* The steps of a sweep are its trials. */
static double steps_per_second(const struct job_record *record) {
    const json_t *train = json_object_get(json_object_get(record->results, "metrics"), "train");
    if (job_record_is_sweep(record))
        return record->run_seconds > 0 ? (double)record->step / record->run_seconds : 0;
    return json_number_value(json_object_get(train, "steps_per_second"));
}

static json_t *eta_seconds(const struct job_record *record) {
    double speed = steps_per_second(record);
    if (record->status.state != JOB_RUNNING || speed <= 0 || record->step > record->total_steps)
        return json_null();
    return json_measure((double)(record->total_steps - record->step) / speed);
}

/* A run reports these with its best, since they are of the weights that are served. */
static void lift_breakdown(json_t *job) {
    static const char *const names[] = {"folds", "members"};
    json_t *best = json_copy(json_object_get(job, "best"));
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        json_t *list = json_object_get(best, names[i]);
        json_object_set_new(job, names[i], list ? json_incref(list) : json_array());
        json_object_del(best, names[i]);
    }
    if (best)
        json_object_set_new(job, "best", best);
}

json_t *job_record_describe(const struct job_record *record) {
    const struct job_status *status = &record->status;
    const char *name = json_string_value(json_object_get(record->spec, "name"));
    json_t *job = json_object();
    json_object_set_new(job, "id", json_string(record->id));
    json_object_set_new(job, "name", json_text(name));
    json_object_set_new(job, "state", json_string(job_state_name(status->state)));
    json_object_set_new(job, "reason", json_text(*status->reason ? status->reason : NULL));
    json_object_set_new(job, "done", json_boolean(job_state_done(status->state)));
    json_object_set_new(job, "queue_position", json_null());
    json_object_set_new(job, "attempt", json_integer(status->attempt));
    json_object_set_new(job, "step", json_integer(record->step));
    json_object_set_new(job, "total_steps",
                        record->total_steps ? json_integer(record->total_steps) : json_null());
    json_object_set_new(job, "stage", json_integer(record->stage));
    json_object_set_new(job, "eta_seconds", eta_seconds(record));
    json_object_set_new(job, "model_dir", json_text(record->model_dir));
    json_object_update(job, record->results);
    json_object_update_missing_new(job, json_pack("{s:n, s:n}", "published", "parameters"));
    json_object_set_new(job, "parent", json_text(*record->parent ? record->parent : NULL));
    json_object_set_new(job, "trial", *record->parent ? json_size(record->trial) : json_null());
    json_object_del(job, DATA_HASHES);
    json_object_del(job, WORKER_LOSSES);
    json_object_del(job, DEVICE_BYTES);
    lift_breakdown(job);
    if (status->state != JOB_FAILED)
        json_object_set_new(job, "error", json_null());
    json_object_set_new(job, "priority", json_integer(record->priority));
    json_object_set(job, "labels", record->labels);
    json_object_set_new(job, "created_at", json_measure(record->created_at));
    json_object_set_new(job, "started_at", json_measure(status->started_at));
    json_object_set_new(job, "finished_at", json_measure(status->finished_at));
    json_object_set(job, "spec", record->spec);
    return job;
}

bool results_set_best(json_t *results, json_t *best) {
    const json_t *held = json_object_get(results, "best");
    /* A run that goes on from a save without the best's metrics knows less than the store. */
    bool known = best && !json_object_get(best, "metrics") &&
                 json_equal(json_object_get(best, "step"), json_object_get(held, "step"));
    best = best ? best : json_null();
    if (known || json_equal(best, held))
        return false;
    json_object_set(results, "best", best);
    return true;
}

void results_add_row(json_t *results, const char *split, json_t *values, json_t *best) {
    json_object_set(json_object_get(results, "metrics"), split, values);
    if (json_is_object(best))
        (void)results_set_best(results, best);
}

/* /metrics, in Prometheus's text format. A reader's thread writes what concerns jobs, and the loop
 * adds the daemon's own figures. The values of a label either come from a fixed set, or are limited
 * here in number and length. */
#include "api/prometheus.h"

#include <stdlib.h>
#include <string.h>

#include "api/routes.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "daemon/store/read_overview.h"
#include "kernels/kernels.h"

#define PROMETHEUS_TEXT "text/plain; version=0.0.4; charset=utf-8"

enum {
    JOBS_MAX = 500,
    RECENT_SECONDS = 15 * 60,
    LABEL_MAX_BYTES = 128,
};

static void write_family(FILE *out, const char *name, const char *type, const char *help) {
    fprintf(out, "# HELP traind_%s %s\n# TYPE traind_%s %s\n", name, help, name, type);
}

/* `text` is UTF-8, and is cut between characters. */
static void write_label(FILE *out, char before, const char *name, const char *text) {
    size_t length = strnlen(text, LABEL_MAX_BYTES);
    while (length > 0 && (text[length] & 0xc0) == 0x80)
        length--;
    fprintf(out, "%c%s=\"", before, name);
    for (const char *at = text; at < text + length; at++) {
        if (*at == '\\' || *at == '"' || *at == '\n')
            fputc('\\', out);
        fputc(*at == '\n' ? 'n' : (unsigned char)*at < ' ' ? '?' : *at, out);
    }
    fputc('"', out);
}

static void write_value(FILE *out, const json_t *value) {
    char *text = json_is_number(value) ? json_print(value, false) : NULL;
    fprintf(out, "} %s\n", text ? text : "NaN");
    free(text);
}

/* Jobs */

struct overview {
    int64_t counts[JOB_STATE_COUNT];
    json_t *running; /* the loop's descriptions of the running jobs, by id */
    json_t *jobs;    /* as the API shows them; it lasts only as long as the read */
};

static void overview_done(void *state) {
    struct overview *overview = state;
    json_decref(overview->running);
}

static const struct state_type overview_type = {sizeof(struct overview), overview_done};

static void begin_job_sample(FILE *out, const char *family, const json_t *job) {
    const char *name = json_string_value(json_object_get(job, "name"));
    fprintf(out, "traind_%s", family);
    write_label(out, '{', "job_id", json_string_value(json_object_get(job, "id")));
    write_label(out, ',', "name", name ? name : "");
}

static void write_job_field(FILE *out, const json_t *jobs, const char *field, const char *help) {
    char family[32];
    text_format(family, sizeof family, "job_%s", field);
    write_family(out, family, "gauge", help);
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        const json_t *job = json_array_get(jobs, i), *value = json_object_get(job, field);
        if (json_is_number(value)) {
            begin_job_sample(out, family, job);
            write_value(out, value);
        }
    }
}

static void write_job_metrics(FILE *out, const char *family, const json_t *job,
                              const json_t *holder) {
    const char *split, *metric;
    json_t *values, *value;
    json_object_foreach(json_object_get(holder, "metrics"), split, values) {
        json_object_foreach(values, metric, value) {
            begin_job_sample(out, family, job);
            write_label(out, ',', "split", split);
            write_label(out, ',', "metric", metric);
            write_value(out, value);
        }
    }
}

static void write_bests(FILE *out, const json_t *jobs) {
    size_t i;
    const json_t *job;
    write_family(out, "job_best_step", "gauge", "The step of a job's best weights.");
    json_array_foreach(jobs, i, job) {
        const json_t *step = json_object_get(json_object_get(job, "best"), "step");
        if (step) {
            begin_job_sample(out, "job_best_step", job);
            write_value(out, step);
        }
    }
    write_family(out, "job_best_metric", "gauge",
                 "Each metric of a job's best weights, which are those that it serves.");
    json_array_foreach(jobs, i, job) {
        write_job_metrics(out, "job_best_metric", job, json_object_get(job, "best"));
    }
}

static void write_jobs(FILE *out, void *context) {
    const struct overview *overview = context;
    write_family(out, "jobs", "gauge", "Stored jobs, by state.");
    for (enum job_state state = 0; state < JOB_STATE_COUNT; state++)
        fprintf(out, "traind_jobs{state=\"%s\"} %jd\n", job_state_name(state),
                (intmax_t)overview->counts[state]);
    write_job_field(out, overview->jobs, "step", "Updates that a job has finished.");
    write_job_field(out, overview->jobs, "total_steps", "Updates that a job is to make.");
    write_job_field(out, overview->jobs, "progress_ratio", "How far a job has come, from 0 to 1.");
    write_family(out, "job_metric", "gauge", "The last value of each of a job's metrics.");
    size_t i;
    const json_t *job;
    json_array_foreach(overview->jobs, i, job) {
        write_job_metrics(out, "job_metric", job, job);
    }
    write_bests(out, overview->jobs);
}

/* Returns null for a job without total steps. A job that stopped early counts as complete. */
static json_t *progress_of(const json_t *job, const char *reason) {
    double step = json_measure_value(json_object_get(job, "step"));
    double total = json_measure_value(json_object_get(job, "total_steps"));
    return json_measure(strcmp(reason, "early_stopped") == 0 ? 1 : step / total);
}

static void add_job(void *context, struct job_record *record) {
    struct overview *overview = context;
    json_t *live = json_object_get(overview->running, record->id);
    json_t *job = live && record->status.state == JOB_RUNNING ? json_incref(live)
                                                              : job_record_describe(record);
    json_object_set_new(job, "progress_ratio", progress_of(job, record->status.reason));
    json_object_del(job, "spec"); /* or hundreds would be held at once */
    json_array_append_new(overview->jobs, job);
    job_record_done(record);
}

static void read_overview(struct request *request) {
    struct overview *overview = request->state;
    overview->jobs = json_array();
    read_job_counts(request->database, overview->counts);
    read_current_jobs(request->database, clock_unix() - RECENT_SECONDS, JOBS_MAX, add_job,
                      overview);
    (void)reply_write(&request->reply, PROMETHEUS_TEXT, write_jobs, overview);
    json_decref(overview->jobs);
}

/* The daemon */

void prometheus_count(const struct request *request, unsigned status) {
    char labels[160];
    text_format(labels, sizeof labels, "method=\"%s\",route=\"%s\",status=\"%u\"",
                request->route->method, request->route->pattern, status);
    json_t *count = json_object_get(request->api->response_counts, labels);
    if (count)
        json_integer_set(count, json_integer_value(count) + 1);
    else
        json_object_set_new(request->api->response_counts, labels, json_integer(1));
}

static void write_daemon(FILE *out, const struct api *api) {
    const struct daemon *daemon = api->daemon;
    const struct {
        const char *name, *help;
        size_t value;
    } gauges[] = {
        {"threads_budget", "Threads for all jobs together.", daemon->threads},
        {"threads_in_use", "Threads that jobs hold.", scheduler_in_use(daemon->scheduler).threads},
        {"memory_budget_bytes", "Memory for all jobs together.", daemon->memory_bytes},
        {"memory_in_use_bytes", "Memory that the plans of working jobs take.",
         scheduler_in_use(daemon->scheduler).memory_bytes},
        {"http_long_polls", "Requests that wait for a job.", api->polls},
        {"http_streams", "Open event streams.", api->streams},
    };
    for (size_t i = 0; i < COUNT_OF(gauges); i++) {
        write_family(out, gauges[i].name, "gauge", gauges[i].help);
        fprintf(out, "traind_%s %zu\n", gauges[i].name, gauges[i].value);
    }

    write_family(out, "http_requests_total", "counter", "Answered requests.");
    const char *labels;
    json_t *count;
    json_object_foreach(api->response_counts, labels, count) {
        fprintf(out, "traind_http_requests_total{%s", labels);
        write_value(out, count);
    }

    write_family(out, "build_info", "gauge", "The release, and the kernels that it chose.");
    fprintf(out, "traind_build_info{version=\"%s\",kernels=\"%s\"} 1\n", TRAIND_VERSION,
            kernels_best()->name);
}

static void write_all(FILE *out, void *context) {
    const struct request *request = context;
    fwrite(request->reply.body, 1, request->reply.size_bytes, out);
    write_daemon(out, request->api);
}

static void add_daemon(struct request *request) {
    if (request->reply.status == MHD_HTTP_OK)
        (void)reply_write(&request->reply, PROMETHEUS_TEXT, write_all, request);
}

void prometheus_get(struct request *request) {
    struct overview *overview = request_new_state(request, &overview_type);
    overview->running = scheduler_describe_running(request->api->daemon->scheduler);
    request_read(request, read_overview, add_daemon);
}

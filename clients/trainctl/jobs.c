/* Finding a job, and the commands `list`, `show`, `cancel`, `pause`, `resume` and `delete`. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "command.h"
#include "scores.h"

enum {
    ID_LENGTH = 12,
    LIST_DEFAULT = 50,
    HTTP_NOT_FOUND = 404,
};

struct url job_url(const struct invocation *call, const char *rest) {
    struct url url = {"/v1/jobs/"};
    url_add(&url, member_text(call->job, "id"));
    text_append(url.text, sizeof url.text, "%s", rest);
    return url;
}

bool job_update(struct invocation *call, const struct http_request *request, struct error *error) {
    json_t *job;
    if (!client_send(&call->client, request, &job, error))
        return false;
    json_decref(call->job);
    call->job = job;
    return true;
}

/* `jobs` are newest first. */
static bool choose(struct invocation *call, const json_t *jobs, const char *id_or_name,
                   struct error *error) {
    json_t *prefixed = NULL;
    size_t count = 0;
    for (size_t i = 0; *id_or_name && i < json_array_size(jobs); i++) {
        json_t *job = json_array_get(jobs, i);
        if (strcmp(member_text(job, "name"), id_or_name) == 0) {
            call->job = json_incref(job);
            return true;
        }
        if (text_after(member_text(job, "id"), id_or_name)) {
            prefixed = job;
            count++;
        }
    }
    if (count == 1) {
        call->job = json_incref(prefixed);
        return true;
    }
    call->client.status = STATUS_REFUSED;
    if (count)
        error_set(error, ERROR_CONFLICT, "%zu jobs' ids start with \"%s\"", count, id_or_name);
    else
        error_set(error, ERROR_NOT_FOUND, "no job has the id or name \"%s\"", id_or_name);
    return fail_hint(error, "`trainctl list` shows the jobs");
}

static bool find_among(struct invocation *call, const struct url *list, const char *id_or_name,
                       struct error *error) {
    json_t *jobs = json_array();
    bool ok = client_list(&call->client, list, SIZE_MAX, jobs, error) &&
              choose(call, jobs, id_or_name, error);
    json_decref(jobs);
    return ok;
}

bool job_find(struct invocation *call, const char *id_or_name, struct error *error) {
    if (strlen(id_or_name) == ID_LENGTH &&
        strspn(id_or_name, "0123456789abcdefghijklmnopqrstuvwxyz") == ID_LENGTH) {
        struct http_request request = {.url = {"/v1/jobs/"}};
        url_add(&request.url, id_or_name);
        if (job_update(call, &request, error))
            return true;
        if (call->client.http_status != HTTP_NOT_FOUND)
            return false;
    }
    /* Trials can be very many, so they are read only if no other job matches. */
    return find_among(call, &(struct url){"/v1/jobs?limit=1000&parent=none"}, id_or_name, error) ||
           (error->code == ERROR_NOT_FOUND &&
            find_among(call, &(struct url){"/v1/jobs?limit=1000"}, id_or_name, error));
}

struct phrase job_state(const json_t *job) {
    const char *state = member_text(job, "state"), *reason = member_text(job, "reason");
    return *reason ? phrase_format("%s (%s)", state, reason) : phrase_format("%s", state);
}

void job_warn(const json_t *job, size_t *shown) {
    const json_t *warnings = json_object_get(job, "warnings");
    for (; *shown < json_array_size(warnings); ++*shown) {
        const char *warning = json_string_value(json_array_get(warnings, *shown));
        note("warning: %s", warning ? warning : "");
    }
}

bool job_is_sweep(const json_t *job) {
    return json_object_get(json_object_get(job, "spec"), "sweep") != NULL;
}

const char *job_unit(const json_t *job) {
    return job_is_sweep(job) ? "trial" : "step";
}

bool job_stopped_early(const json_t *job) {
    return strcmp(member_text(job, "state"), "succeeded") == 0 &&
           strcmp(member_text(job, "reason"), "early_stopped") == 0;
}

static struct phrase steps(const json_t *job) {
    if (job_stopped_early(job))
        return phrase_member(job, "step");
    return phrase_format("%s/%s", phrase_member(job, "step").text,
                         phrase_member(job, "total_steps").text);
}

static void show_list(const json_t *jobs) {
    json_t *rows = json_array();
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        const json_t *job = json_array_get(jobs, i);
        const struct phrase left = phrase_seconds(member_number(job, "eta_seconds")),
                            created = phrase_time(member_number(job, "created_at"));
        json_array_append_new(
            rows,
            json_pack("{s:s, s:O?, s:o, s:o, s:s, s:s, s:o}", "id", member_text(job, "id"), "name",
                      json_object_get(job, "name"), "state", json_text(job_state(job).text), "step",
                      json_text(steps(job).text), "left", left.text, "created", created.text,
                      "scores", json_text(scores_in_brief(job).text)));
    }
    say_table(rows);
    json_decref(rows);
}

bool command_list(struct invocation *call, struct error *error) {
    const char *limit = call->options[OPTION_LIMIT];
    size_t most = limit ? strtoull(limit, NULL, 10) : LIST_DEFAULT;
    most = most ? most : SIZE_MAX - 1;
    struct url url = {"/v1/jobs"};
    url_add_parameter(&url, "state", call->options[OPTION_STATE]);
    url_add_parameter(&url, "name", call->options[OPTION_NAME]);
    url_add_parameter(&url, "parent",
                      call->options[OPTION_PARENT] ? call->options[OPTION_PARENT] : "none");
    url_add_parameter(&url, "sort", call->options[OPTION_SORT]);
    for (size_t i = 0; i < call->repeat_count; i++)
        url_add_parameter(&url, "label", call->repeats[i]);

    /* One more than is shown tells whether there are more. */
    json_t *jobs = json_array();
    bool ok = client_list(&call->client, &url, most + 1, jobs, error);
    bool more = json_array_remove(jobs, most) == 0;
    if (ok && call->json)
        say_json(jobs, true);
    else if (ok && json_array_size(jobs) == 0)
        note("no jobs");
    else if (ok)
        show_list(jobs);
    if (ok && more && !limit)
        note("these are the %s %zu; --limit 0 lists all",
             call->options[OPTION_SORT] ? "best" : "newest", most);
    json_decref(jobs);
    return ok;
}

void job_show_published(const json_t *job) {
    const json_t *published = json_object_get(job, "published");
    if (member_number(published, "version") > 0)
        say_field("published",
                  phrase_format("as version %s of %s", phrase_member(published, "version").text,
                                member_text(published, "model"))
                      .text);
}

static void show_job(const json_t *job) {
    const json_t *failure = json_object_get(job, "error");
    double started = member_number(job, "started_at");
    say_field("id", member_text(job, "id"));
    say_field("name", member_text(job, "name"));
    say_field("state", job_state(job).text);
    say_field("in queue", phrase_member(job, "queue_position").text);
    say_field("error", member_text(failure, "message"));
    say_field("hint", member_text(failure, "hint"));
    if (*member_text(job, "parent"))
        say("%-12s %s of sweep %s, with %s", "trial", phrase_member(job, "trial").text,
            member_text(job, "parent"), phrase_exact(json_object_get(job, "parameters")).text);
    say_field(job_unit(job), steps(job).text);
    say_field("time left", phrase_seconds(member_number(job, "eta_seconds")).text);
    scores_show_best(job);
    if (!job_is_sweep(job))
        scores_show_splits(scores_has_best(job) ? "last " : "", json_object_get(job, "metrics"));
    scores_show_splits("post ", json_object_get(job, "post_eval"));
    job_show_published(job);
    say_field("model_dir", member_text(job, "model_dir"));
    say_field("labels", phrase_member(job, "labels").text);
    if (fabs(member_number(job, "priority")) > 0)
        say_field("priority", phrase_member(job, "priority").text);
    if (member_number(job, "attempt") > 1)
        say_field("attempt", phrase_member(job, "attempt").text);
    say_field("created", phrase_time(member_number(job, "created_at")).text);
    say_field("started", phrase_time(started).text);
    say_field("took", phrase_seconds(member_number(job, "finished_at") - started).text);
    scores_show_breakdown(job);
    job_warn(job, &(size_t){0});
}

bool command_show(struct invocation *call, struct error *error) {
    const json_t *spec = json_object_get(call->job, "spec");
    if (call->options[OPTION_SPEC] && !spec)
        return fail(error, ERROR_NOT_FOUND, "the daemon sent no spec");
    if (call->options[OPTION_SPEC])
        say_json(spec, true);
    else if (call->json)
        say_json(call->job, true);
    else
        show_job(call->job);
    return true;
}

bool command_control(struct invocation *call, struct error *error) {
    const struct http_request request = {"POST",
                                         job_url(call, phrase_format("/%s", call->command).text)};
    if (!job_update(call, &request, error))
        return false;
    if (call->json)
        say_json(call->job, true);
    else
        say("%s %s at %s %s", member_text(call->job, "id"), job_state(call->job).text,
            job_unit(call->job), phrase_member(call->job, "step").text);
    return true;
}

bool command_delete(struct invocation *call, struct error *error) {
    struct http_request request = {"DELETE", weights_url(call, "")};
    url_add_parameter(&request.url, "purge",
                      call->job && call->options[OPTION_PURGE] ? "true" : NULL);
    json_t *deleted;
    if (!client_send(&call->client, &request, &deleted, error))
        return false;
    if (call->json)
        say_json(deleted, true);
    else
        say("%s deleted", call->job ? member_text(call->job, "id") : call->arguments[0]);
    json_decref(deleted);
    return true;
}

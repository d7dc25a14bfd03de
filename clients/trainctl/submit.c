/* The command `submit`, and the steps of it that `train` shares. */
#include "submit.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/json.h"
#include "setting.h"

enum {
    RECONNECT_SECONDS = 3
};

static bool read_spec(const char *path, json_t **spec, struct error *error) {
    FILE *file;
    if (!input_open(path, &file, error))
        return false;
    json_error_t why;
    *spec = json_parse_file(file, &why);
    input_close(file);
    if (json_is_object(*spec))
        return true;
    if (*spec)
        return fail(error, ERROR_BAD_SPEC, "%s is not a JSON object", path);
    error_set(error, ERROR_BAD_SPEC, "%s, line %d, column %d: %s", path, why.line, why.column,
              why.text);
    return fail_hint(error, "a spec is JSON; `trainctl submit --help` has examples");
}

bool submit_apply_settings(const struct invocation *call, json_t *spec, struct error *error) {
    for (size_t i = 0; i < call->repeat_count; i++)
        if (!setting_apply(spec, call->repeats[i], error))
            return false;
    return true;
}

bool submit_dry_run(struct invocation *call, const json_t *spec, json_t **response,
                    struct error *error) {
    char *body = json_print(spec, false);
    const struct http_request request = {
        "POST", {"/v1/jobs?dry_run=true"}, body, .content_type = "application/json"};
    const bool ok = client_send(&call->client, &request, response, error);
    free(body);
    return ok;
}

bool submit_show_plan(struct invocation *call, const json_t *spec, struct error *error) {
    json_t *response;
    if (!submit_dry_run(call, spec, &response, error))
        return false;
    if (call->json)
        say_json(response, true);
    else
        plan_show(json_object_get(response, "plan"), json_object_get(response, "spec"));
    json_decref(response);
    return true;
}

static bool choose_key(const char *given, struct phrase *key, struct error *error) {
    unsigned long long random[2];
    if (given && (!*given || strpbrk(given, "\r\n")))
        return fail(error, ERROR_BAD_SPEC, "--idempotency-key takes one line of text");
    if (getrandom(random, sizeof random, 0) < 0)
        return fail_errno(error, errno, "cannot draw an idempotency key");
    *key = given ? phrase_format("%s", given)
                 : phrase_format("trainctl-%016llx%016llx", random[0], random[1]);
    return true;
}

bool submit_start(struct invocation *call, const json_t *spec, struct error *error) {
    struct phrase key;
    if (!choose_key(call->options[OPTION_IDEMPOTENCY_KEY], &key, error))
        return false;
    char *body = json_print(spec, false);
    const struct http_request request = {"POST",
                                         {"/v1/jobs"},
                                         body,
                                         .content_type = "application/json",
                                         .idempotency_key = key.text,
                                         .reconnect_seconds = RECONNECT_SECONDS};
    const bool ok = job_update(call, &request, error);
    free(body);
    if (ok && !call->json)
        say("%s", member_text(call->job, "id"));
    return ok;
}

static bool submit(struct invocation *call, const json_t *spec, struct error *error) {
    if (call->options[OPTION_DRY_RUN])
        return submit_show_plan(call, spec, error);
    if (!submit_start(call, spec, error))
        return false;
    if (call->options[OPTION_FOLLOW])
        return command_watch(call, error);
    if (call->json)
        say_json(call->job, true);
    else
        job_warn(call->job, &(size_t){0});
    return true;
}

bool command_submit(struct invocation *call, struct error *error) {
    const char *path = call->arguments[0];
    if (!path && call->repeat_count == 0) {
        error_set(error, ERROR_BAD_SPEC, "submit needs a FILE, or --set");
        return fail_hint(error, "see `trainctl submit --help`");
    }
    json_t *spec = path ? NULL : json_object();
    const bool ok = (!path || read_spec(path, &spec, error)) &&
                    submit_apply_settings(call, spec, error) && submit(call, spec, error);
    json_decref(spec);
    return ok;
}

/* The command `submit`. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/json.h"
#include "command.h"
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

/* The caller frees `*body`. */
static bool write_body(const struct invocation *call, char **body, struct error *error) {
    const char *path = call->arguments[0];
    if (!path && call->repeat_count == 0) {
        error_set(error, ERROR_BAD_SPEC, "submit needs a FILE, or --set");
        return fail_hint(error, "see `trainctl submit --help`");
    }
    json_t *spec = path ? NULL : json_object();
    bool ok = !path || read_spec(path, &spec, error);
    for (size_t i = 0; ok && i < call->repeat_count; i++)
        ok = setting_apply(spec, call->repeats[i], error);
    if (ok)
        *body = json_print(spec, false);
    json_decref(spec);
    return ok;
}

static bool dry_run(struct invocation *call, struct http_request *request, struct error *error) {
    json_t *response;
    url_add_parameter(&request->url, "dry_run", "true");
    if (!client_send(&call->client, request, &response, error))
        return false;
    if (call->json)
        say_json(response, true);
    else
        plan_show(json_object_get(response, "plan"));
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

static bool submit(struct invocation *call, struct http_request request, struct error *error) {
    struct phrase key;
    if (!choose_key(call->options[OPTION_IDEMPOTENCY_KEY], &key, error))
        return false;
    request.idempotency_key = key.text;
    request.reconnect_seconds = RECONNECT_SECONDS;
    if (!job_update(call, &request, error))
        return false;
    if (!call->json)
        say("%s", member_text(call->job, "id"));
    if (call->options[OPTION_FOLLOW])
        return command_watch(call, error);
    if (call->json)
        say_json(call->job, true);
    else
        job_warn(call->job, &(size_t){0});
    return true;
}

bool command_submit(struct invocation *call, struct error *error) {
    char *body;
    if (!write_body(call, &body, error))
        return false;
    struct http_request request = {"POST", {"/v1/jobs"}, body, .content_type = "application/json"};
    bool ok = call->options[OPTION_DRY_RUN] ? dry_run(call, &request, error)
                                            : submit(call, request, error);
    free(body);
    return ok;
}

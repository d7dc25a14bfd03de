/* The command `score`, which uploads a file, runs a job in the mode `predict` on it, and saves the
 * predictions. */
#include <errno.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "base/json.h"
#include "submit.h"
#include "upload.h"

static json_t *draft_spec(const struct invocation *call, const char *path) {
    json_t *kept = json_array();
    for (const char *rest = call->options[OPTION_KEEP]; rest && *rest; rest += *rest == ',') {
        const size_t length = strcspn(rest, ",");
        json_array_append_new(kept, json_text(phrase_format("%.*s", (int)length, rest).text));
        rest += length;
    }
    const char *threshold = call->options[OPTION_THRESHOLD], *name = call->options[OPTION_NAME];
    json_t *number = threshold ? json_loads(threshold, JSON_DECODE_ANY, NULL) : NULL;
    return json_pack("{s:o*, s:s, s:o, s:{s:{s:s}, s:o}, s:o*}", "name",
                     name ? json_text(name) : NULL, "mode", "predict", "from",
                     weights_reference(call), "data", "predict", "path", path, "keep_columns", kept,
                     "threshold", number || !threshold ? number : json_text(threshold));
}

static bool check_files(const char *input, const char *output, struct error *error) {
    struct stat in, out;
    if (strcmp(input, "-") == 0 || (output && strcmp(output, "-") == 0))
        return fail(error, ERROR_BAD_SPEC, "score reads and writes files, not \"-\"");
    const bool is_same = output && stat(input, &in) == 0 && stat(output, &out) == 0 &&
                         in.st_dev == out.st_dev && in.st_ino == out.st_ino;
    return !is_same || fail(error, ERROR_BAD_SPEC, "the predictions would overwrite %s", input);
}

/* Two commands that score files of one name must not get each other's. */
static bool upload_alone(struct invocation *call, json_t **upload, struct error *error) {
    const char *file = call->arguments[1];
    unsigned random;
    if (getrandom(&random, sizeof random, 0) < 0)
        return fail_errno(error, errno, "cannot draw a name for the upload");
    const struct path name = path_format("%08x-%s", random, upload_name_of(file).text);
    return upload_path(call, file, upload_safe_name(name.text).text, upload, error);
}

/* The job keeps it for as long as it needs it. */
static void remove_upload(struct invocation *call, const json_t *upload) {
    const enum status status = call->client.status;
    struct http_request request = {"DELETE", {"/v1/uploads/"}};
    url_add(&request.url, member_text(upload, "name"));
    json_t *removed = NULL;
    (void)client_send(&call->client, &request, &removed, &(struct error){0});
    call->client.status = status;
    json_decref(removed);
}

static bool start(struct invocation *call, struct error *error) {
    json_t *upload;
    if (!upload_alone(call, &upload, error))
        return false;
    json_t *spec = draft_spec(call, member_text(upload, "path"));
    const bool ok = submit_apply_settings(call, spec, error) && submit_start(call, spec, error);
    remove_upload(call, upload);
    json_decref(spec);
    json_decref(upload);
    return ok;
}

bool command_score(struct invocation *call, struct error *error) {
    if (!check_files(call->arguments[1], call->options[OPTION_OUTPUT], error) ||
        !start(call, error) || !job_follow(call, false, error))
        return false;
    return call->status != STATUS_OK || command_predictions(call, error) ||
           fail_hint(error, "`trainctl predictions %s` saves them again",
                     member_text(call->job, "id"));
}

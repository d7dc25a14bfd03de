/* The command `score`, which uploads a file, runs a job in the mode `predict` on it, and saves the
 * predictions. */
#include <string.h>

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

bool command_score(struct invocation *call, struct error *error) {
    const char *file = call->arguments[1], *output = call->options[OPTION_OUTPUT];
    if (strcmp(file, "-") == 0 || (output && strcmp(output, "-") == 0))
        return fail(error, ERROR_BAD_SPEC, "score reads and writes files, not \"-\"");
    json_t *upload;
    if (!upload_path(call, file, upload_safe_name(upload_name_of(file).text).text, &upload, error))
        return false;
    json_t *spec = draft_spec(call, member_text(upload, "path"));
    const bool ok = submit_apply_settings(call, spec, error) && submit_start(call, spec, error) &&
                    job_follow(call, false, error);
    json_decref(spec);
    json_decref(upload);
    return ok && (call->status != STATUS_OK || command_predictions(call, error));
}

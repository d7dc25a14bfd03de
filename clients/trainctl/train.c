/* The command `train`, which uploads a file, trains the preset `auto` on it, and prints its report.
 */
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "scores.h"
#include "submit.h"
#include "upload.h"

static bool check_arguments(const struct invocation *call, struct error *error) {
    const char *effort = call->options[OPTION_EFFORT];
    if (strcmp(call->arguments[0], "-") == 0)
        return fail(error, ERROR_BAD_SPEC, "train needs a file or a folder, not standard input");
    if (effort && strcmp(effort, "quick") != 0 && strcmp(effort, "normal") != 0 &&
        strcmp(effort, "thorough") != 0)
        return fail(error, ERROR_BAD_SPEC, "--effort takes quick, normal or thorough, not \"%s\"",
                    effort);
    return true;
}

/* Returns a new reference. `path` is that of the upload. */
static json_t *draft_spec(const struct invocation *call, const char *file_name, const char *path) {
    const char *name = call->options[OPTION_NAME], *target = call->options[OPTION_TARGET];
    const struct phrase stem = phrase_format("%.*s", (int)strcspn(file_name, "."), file_name);
    return json_pack("{s:o, s:{s:{s:s}, s:o*}, s:{s:s, s:s*}}", "name",
                     json_text(name         ? name
                               : *stem.text ? stem.text
                                            : file_name),
                     "data", "train", "path", path, "target", target ? json_text(target) : NULL,
                     "model", "preset", "auto", "effort", call->options[OPTION_EFFORT]);
}

/* Only a plan says which model `auto` picked, since a job has that model in its place. */
static bool tell_choice(struct invocation *call, const json_t *spec, struct error *error) {
    json_t *response;
    if (!submit_dry_run(call, spec, &response, error))
        return false;
    const json_t *warnings = json_object_get(json_object_get(response, "plan"), "warnings");
    for (size_t i = 0; i < json_array_size(warnings); i++) {
        const char *warning = json_string_value(json_array_get(warnings, i));
        if (warning && text_after(warning, "model: "))
            note("%s", warning);
    }
    json_decref(response);
    return true;
}

/* A model of tokens has no report, and a job without one has still succeeded. */
static void show_report(struct invocation *call) {
    const json_t *data = json_object_get(json_object_get(call->job, "spec"), "data");
    struct error error;
    if (!*member_text(data, "target") &&
        strcmp(member_text(json_object_get(data, "train"), "format"), "images") != 0)
        return;
    putchar('\n');
    fflush(stdout);
    if (!command_report(call, &error))
        note("there is no report: %s", error.message);
}

static void show_result(struct invocation *call) {
    const json_t *job = call->job;
    const json_t *data = json_object_get(json_object_get(job, "spec"), "data");
    const char *id = member_text(job, "id"),
               *format = member_text(json_object_get(data, "train"), "format");
    const char *examples = strcmp(format, "images") == 0  ? "IMAGE"
                           : *member_text(data, "target") ? "NEW.csv --csv"
                                                          : "REQUEST.json";
    putchar('\n');
    if (!scores_show_best(job))
        scores_show_splits("", json_object_get(job, "metrics"));
    job_show_published(job);
    scores_show_breakdown(job);
    show_report(call);
    putchar('\n');
    if (job_is_sweep(job))
        say("%-12s trainctl trials %s", "all trials", id);
    say("%-12s trainctl predict %s %s", "to predict", id, examples);
    say("%-12s trainctl export %s -o model.%s", "to export", id,
        strcmp(format, "chat") == 0 ? "zip" : "onnx");
}

static bool train(struct invocation *call, const json_t *spec, struct error *error) {
    if (call->options[OPTION_DRY_RUN])
        return submit_show_plan(call, spec, error);
    /* A table always gets an ensemble, and may be too large to plan twice. */
    if (!call->json && !call->options[OPTION_TARGET] && !tell_choice(call, spec, error))
        return false;
    if (!submit_start(call, spec, error) || !job_follow(call, false, error))
        return false;
    if (!call->json && call->status == STATUS_OK)
        show_result(call);
    return true;
}

/* Finds a mistake in --set before a long upload. */
static bool check_settings(const struct invocation *call, struct error *error) {
    json_t *spec = draft_spec(call, "", "");
    const bool ok = submit_apply_settings(call, spec, error);
    json_decref(spec);
    return ok;
}

bool command_train(struct invocation *call, struct error *error) {
    const struct path file_name = upload_name_of(call->arguments[0]);
    json_t *upload;
    if (!check_arguments(call, error) || !check_settings(call, error) ||
        !upload_path(call, call->arguments[0], upload_safe_name(file_name.text).text, &upload,
                     error))
        return false;
    json_t *spec = draft_spec(call, file_name.text, member_text(upload, "path"));
    const bool ok = submit_apply_settings(call, spec, error) && train(call, spec, error);
    json_decref(spec);
    json_decref(upload);
    if (!ok && !call->options[OPTION_TARGET] &&
        strcmp(member_text(call->client.refusal, "param"), "data.target") == 0)
        return fail_hint(error, "name the column to predict with --target COLUMN; for plain text, "
                                "give --set data.train.format=text; for conversations, give "
                                "--set model.pretrained=PATH");
    return ok;
}

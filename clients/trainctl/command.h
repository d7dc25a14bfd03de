/* The commands, and the parsed command line that main.c passes to them. */
#pragma once

#include "client.h"

enum option_id {
    OPTION_TARGET,
    OPTION_EFFORT,
    OPTION_NAME,
    OPTION_SET,
    OPTION_DRY_RUN,
    OPTION_FOLLOW,
    OPTION_IDEMPOTENCY_KEY,
    OPTION_RECONNECT,
    OPTION_STATE,
    OPTION_LABEL,
    OPTION_PARENT,
    OPTION_SORT,
    OPTION_LIMIT,
    OPTION_PURGE,
    OPTION_SPEC,
    OPTION_SPLIT,
    OPTION_NAMES,
    OPTION_POINTS,
    OPTION_TYPE,
    OPTION_CHECKPOINT,
    OPTION_THRESHOLD,
    OPTION_KEEP,
    OPTION_CSV,
    OPTION_EMBEDDING,
    OPTION_FORMAT,
    OPTION_OUTPUT,
    OPTION_ALL,
    OPTION_URL,
    OPTION_TOKEN,
    OPTION_SOCKET,
    OPTION_STATE_DIR,
    OPTION_CA_FILE,
    OPTION_JSON,
    OPTION_HELP,
    OPTION_COUNT,
};

struct invocation {
    const char *command;
    const char *arguments[2];          /* NULL where left out */
    const char *options[OPTION_COUNT]; /* the last value of each; "" for a switch; or NULL */
    /* Every value of the command's one repeatable option, which is --set or --label. */
    const char **repeats;
    size_t repeat_count;
    bool json;
    struct daemon_client client;
    json_t *job;         /* the one that the first argument names, for the commands that take one */
    struct phrase model; /* in place of that, where the command takes "model:NAME@VERSION" too */
    const char *model_version; /* or NULL */
    enum status status;        /* of a command that returns true */
};

bool command_train(struct invocation *call, struct error *error);
bool command_submit(struct invocation *call, struct error *error);
bool command_list(struct invocation *call, struct error *error);
bool command_show(struct invocation *call, struct error *error);
bool command_control(struct invocation *call, struct error *error); /* cancel, pause and resume */
bool command_watch(struct invocation *call, struct error *error);
bool command_metrics(struct invocation *call, struct error *error);
bool command_events(struct invocation *call, struct error *error);
bool command_profile(struct invocation *call, struct error *error);
bool command_upload(struct invocation *call, struct error *error);
bool command_pull(struct invocation *call, struct error *error);
bool command_predict(struct invocation *call, struct error *error);
bool command_export(struct invocation *call, struct error *error);
bool command_delete(struct invocation *call, struct error *error);
bool command_report(struct invocation *call, struct error *error);
bool command_trials(struct invocation *call, struct error *error);
bool command_score(struct invocation *call, struct error *error);
bool command_predictions(struct invocation *call, struct error *error);
bool command_models(struct invocation *call, struct error *error);
bool command_publish(struct invocation *call, struct error *error);
bool command_rollback(struct invocation *call, struct error *error);
bool command_inspect(struct invocation *call, struct error *error);
bool command_diff(struct invocation *call, struct error *error);

/* Sets `call->model` if the argument names one, and returns whether it does. */
bool model_take(struct invocation *call, const char *argument);
/* For the job or the model of the first argument: its URL followed by `rest`, and a new object that
 * names it as a spec's `from` does. */
struct url weights_url(const struct invocation *call, const char *rest);
json_t *weights_reference(const struct invocation *call);

/* Sets `call->job` from an id, a name or the start of an id. */
bool job_find(struct invocation *call, const char *id_or_name, struct error *error);
/* Returns "/v1/jobs/ID" followed by `rest`. */
struct url job_url(const struct invocation *call, const char *rest);
/* Replaces `call->job` with the response to `request`. */
bool job_update(struct invocation *call, const struct http_request *request, struct error *error);
/* Prints a line if the job has published a version of a model. */
void job_show_published(const json_t *job);
/* The state with its reason, as in "queued (waiting_for_threads)". */
struct phrase job_state(const json_t *job);
bool job_is_sweep(const json_t *job);
/* What its `step` counts: "step", or "trial". */
const char *job_unit(const json_t *job);
/* Whether the job succeeded before its total steps, because it had stopped improving. */
bool job_stopped_early(const json_t *job);
/* Prints the job's warnings after the first `*shown` on standard error, and adds them to that
 * count. */
void job_warn(const json_t *job, size_t *shown);
/* Shows the progress of `call->job` until it is done, and sets `call->status`. A caller that prints
 * the scores itself asks for a last frame without them. */
bool job_follow(struct invocation *call, bool ends_with_scores, struct error *error);

/* Prints a dry run's `plan` for a person. `spec` is the resolved one. */
void plan_show(const json_t *plan, const json_t *spec);

/* Opens a file to send, or gives standard input for "-". */
bool input_open(const char *path, FILE **file, struct error *error);
void input_close(FILE *file);

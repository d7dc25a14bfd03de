/* GET /v1/jobs/{id}/report. It is made on first request, from the checkpoint and the job's data,
 * and is then kept in the cache. So it usually outlasts an export that the next one replaces. */
#include "api/routes.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "api/checkpoints.h"
#include "base/text.h"
#include "base/warnings.h"
#include "daemon/files/pin.h"
#include "eval/report.h"

#define JSON_TYPE "application/json"
#define CACHE_LABEL "report"

struct report_state {
    struct job_record record;
    struct requested_checkpoint checkpoint;
    json_t *report;
};

static void report_state_done(void *context) {
    struct report_state *state = context;
    json_decref(state->report);
    requested_checkpoint_done(&state->checkpoint);
    job_record_done(&state->record);
}

static const struct state_type report_state_type = {sizeof(struct report_state), report_state_done,
                                                    .blocks = true};

/* The cache */

static struct cache_key key_of(const struct request *request) {
    const struct report_state *state = request->state;
    const char *split = json_string_value(request->query.split);
    char *text = text_new(CACHE_LABEL " " TRAIND_VERSION " %s %s %s", request->id,
                          safetensors_metadata(state->checkpoint.opened->file, "checksum"),
                          split ? split : "");
    const XXH128_hash_t hash = XXH3_128bits(text, strlen(text));
    free(text);
    return (struct cache_key){hash.high64, hash.low64};
}

static bool is_report(void *context, const char *label) {
    (void)context;
    return strcmp(label, CACHE_LABEL) == 0;
}

static bool reply_from_cache(struct request *request) {
    struct cache_entry entry;
    if (!cache_find(&request->api->daemon->roots->cache,
                    &(struct cache_search){key_of(request), is_report}, &entry))
        return false;
    reply_text(&request->reply, JSON_TYPE,
               memcpy(memory_new(entry.size_bytes, 1), entry.body, entry.size_bytes),
               entry.size_bytes);
    cache_entry_close(&entry);
    return true;
}

static void keep_reply(const struct request *request) {
    const struct reply *reply = &request->reply;
    struct cache_draft *draft =
        cache_copy_new(&request->api->daemon->roots->cache, reply->size_bytes);
    struct cache_entry entry;
    struct error ignored;
    if (draft && cache_draft_write(draft, reply->body, reply->size_bytes, &ignored) &&
        cache_draft_finish(draft, key_of(request), CACHE_LABEL, &entry, &ignored))
        cache_entry_close(&entry);
    cache_draft_free(draft);
}

/* Making it */

static json_t *make(struct request *request, struct error *error) {
    const struct daemon *daemon = request->api->daemon;
    const struct report_state *state = request->state;
    struct pin pin;
    pin_init(&pin, daemon->roots, &state->record, state->record.spec, PIN_DRY_RUN);
    const struct run_setup setup = {.spec = state->record.spec,
                                    .model_dir = pin.model_dir,
                                    .opener = &pin.opener,
                                    .control = &request->control};
    struct loan loan = {daemon->serving, "the report"};
    serving_start_loan(&loan);
    json_t *report = report_make(&setup, state->checkpoint.opened,
                                 json_string_value(request->query.split), error);
    struct error refusal;
    if (!serving_end_loan(&loan, &refusal) && !report)
        *error = refusal;
    pin_done(&pin);
    memory_trim();
    return report;
}

static void make_or_find(struct request *request) {
    struct report_state *state = request->state;
    struct error error;
    if (!requested_checkpoint_open(&state->checkpoint, request, &error) ||
        (!reply_from_cache(request) && !(state->report = make(request, &error))))
        reply_error(&request->reply, &error);
}

/* Whether the report is of the examples that the job has scored, as far as its row can tell.
 * Another device or precision moves the loss a little. */
static bool check_against_row(json_t *report, const json_t *row) {
    const double recorded = json_measure_value(json_object_get(row, "loss"));
    const double found =
        json_measure_value(json_object_get(json_object_get(report, "metrics"), "loss"));
    const json_t *examples = json_object_get(report, "examples"),
                 *all = json_object_get(report, "split_examples");
    const bool is_whole = json_equal(examples, all);
    if (!row || (json_equal(all, json_object_get(row, "examples")) &&
                 !(is_whole && fabs(found - recorded) > 1e-4 * fabs(recorded))))
        return true;
    warnings_add(
        json_object_get(report, "warnings"),
        "the job recorded a loss of %.6g on %.0f examples, and this report finds %.6g on %.0f. "
        "Unless it was trained on a GPU, its data has changed since, and the model may have "
        "trained on some of these examples",
        recorded, json_number_value(json_object_get(row, "examples")), found,
        json_number_value(all));
    return false;
}

static void check_and_reply(struct request *request) {
    struct report_state *state = request->state;
    json_t *rows = read_metrics_of_step(request->database, state->record.number,
                                        (int64_t)state->checkpoint.opened->step);
    const char *split = json_string_value(json_object_get(state->report, "split"));
    const bool is_of_same_data = check_against_row(state->report, json_object_get(rows, split));
    json_decref(rows);
    reply_json(&request->reply, MHD_HTTP_OK, json_incref(state->report));
    if (is_of_same_data && request->reply.status == MHD_HTTP_OK)
        keep_reply(request);
}

/* Finding the checkpoint */

/* A job that only evaluates has scored another job's checkpoints. */
static void choose_scored(struct query *query, const struct job_record *record) {
    const json_t *asked = json_object_get(json_object_get(record->spec, "trainer"), "checkpoint");
    const json_t *best = json_object_get(json_object_get(record->results, "best"), "step");
    const int64_t step = best ? json_integer_value(best) : record->step;
    if (json_is_string(asked) && strcmp(json_string_value(asked), "best") == 0)
        text_format(query->checkpoint, sizeof query->checkpoint, "best");
    else if (step > 0)
        text_format(query->checkpoint, sizeof query->checkpoint, "%" PRId64, step);
}

static void find_checkpoint(struct request *request) {
    struct report_state *state = request->state;
    if (!request_read_served_job(request, &state->record))
        return;
    const struct job_kind *kind = job_kind_of_record(&state->record);
    state->checkpoint.of_any_job = !kind->saves && !kind->scores;
    if (state->checkpoint.of_any_job && !*request->query.checkpoint)
        choose_scored(&request->query, &state->record);
    requested_checkpoint_find(&state->checkpoint, request);
}

static void after_making(struct request *request) {
    if (!request->reply.status)
        request_read(request, check_and_reply, NULL);
}

static void after_finding(struct request *request) {
    if (!request->reply.status)
        request_work(request, POOL_REPORTS, make_or_find, after_making);
}

void report_get(struct request *request) {
    request_new_state(request, &report_state_type);
    request_read(request, find_checkpoint, after_finding);
}

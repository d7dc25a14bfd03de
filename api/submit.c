/* POST /v1/jobs. The daemon's admission does the work, and this file translates between it and
 * HTTP. Loop thread. */
#include "api/routes.h"

#include <string.h>

#include "daemon/jobs/admission.h"

#define KEY_HEADER "Idempotency-Key"

enum {
    /* For an earlier job with the same key. The wait ends as soon as that job is on disk. */
    PENDING_WAIT_SECONDS = 3600
};

struct submit_state {
    struct admission *admission;
};

static void submit_state_done(void *context) {
    struct submit_state *state = context;
    admission_free(state->admission);
}

static const struct state_type submit_state_type = {sizeof(struct submit_state), submit_state_done};

static struct admission *admission_of(const struct request *request) {
    const struct submit_state *state = request->state;
    return state->admission;
}

static void reply_job(struct reply *reply, unsigned status, const struct admission_result *result) {
    reply_json(reply, status, json_incref(result->job));
    reply_header(reply, MHD_HTTP_HEADER_LOCATION, "jobs/%s", result->job_id);
}

static request_step run_admission;

static void handle_result(struct request *request) {
    struct admission_result *result = admission_result(admission_of(request));
    struct reply *reply = &request->reply;
    switch (result->status) {
    case ADMISSION_CREATED:
        reply_job(reply, MHD_HTTP_CREATED, result);
        break;
    case ADMISSION_REPEATED:
        reply_job(reply, MHD_HTTP_OK, result);
        break;
    case ADMISSION_PLANNED:
        reply_text(reply, "application/json", result->plan, strlen(result->plan));
        result->plan = NULL;
        break;
    case ADMISSION_KEY_PENDING:
        if (!request_wait(request, &result->pending->waitlist, PENDING_WAIT_SECONDS, run_admission))
            reply_refuse(reply, REFUSE_UNAVAILABLE, "the job is not yet on disk");
        break;
    case ADMISSION_KEY_REUSED:
        reply_refuse(reply, REFUSE_WRONG_STATE,
                     "job %s was submitted with this " KEY_HEADER " and another body",
                     result->job_id);
        break;
    case ADMISSION_BAD_JSON:
        reply_bad_json(reply, &result->syntax);
        break;
    case ADMISSION_BUSY:
        reply_refuse_with(reply, REFUSE_BUSY, &result->error);
        break;
    case ADMISSION_FAILED:
        reply_error(reply, &result->error);
        break;
    }
}

static void on_admission_done(void *request) {
    request_continue(request, handle_result);
}

static bool is_planning(const struct request *request) {
    return admission_is_planning(admission_of(request));
}

static void run_admission(struct request *request) {
    if (admission_run(admission_of(request))) {
        handle_result(request);
    } else {
        request_park(request);
        request_watch_client(request, is_planning);
    }
}

void jobs_submit(struct request *request) {
    bool dry_run = request->query.dry_run;
    const char *key = dry_run ? NULL : request_header(request, KEY_HEADER);
    if (key && !admission_key_is_valid(key)) {
        reply_refuse(&request->reply, REFUSE_BAD_PARAMETER,
                     KEY_HEADER " has 1 to %d printable ASCII characters", IDEMPOTENCY_KEY_MAX);
        return;
    }
    const struct admission_setup setup = {.spec = request->body,
                                          .spec_bytes = request->body_bytes,
                                          .dry_run = dry_run,
                                          .idempotency_key = key,
                                          .abandoned = &request->control.stop,
                                          .on_done = on_admission_done,
                                          .context = request};
    struct submit_state *state = request_new_state(request, &submit_state_type);
    state->admission = admission_new(request->api->daemon, &setup);
    run_admission(request);
}

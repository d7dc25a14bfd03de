/* POST /v1/jobs/{id}/predict, and a named model's. The body is parsed first, since it may name the
 * checkpoint. Then the checkpoint is found, and its model predicts. A long response is written to a
 * file, so that it holds no memory while the client reads it. */
#include "api/routes.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "api/checkpoints.h"
#include "base/json.h"
#include "predict/predict_response.h"

#define JSON_TYPE "application/json"

enum {
    IN_MEMORY_MAX_BYTES = 1 << 20,
    RESPONSE_MAX_BYTES = 1 << 30,
};

struct predict_state {
    const char *media_type; /* of the body, or NULL */
    json_t *parsed;         /* the body, if it is JSON */
    struct requested_checkpoint checkpoint;
    size_t free_threads; /* that no job held when it was queued */
};

static void predict_state_done(void *context) {
    struct predict_state *state = context;
    json_decref(state->parsed);
    requested_checkpoint_done(&state->checkpoint);
}

static const struct state_type predict_state_type = {sizeof(struct predict_state),
                                                     predict_state_done, .blocks = true};

static bool lend(void *request, size_t bytes, const char *what, struct error *error) {
    return request_borrow(request, bytes, what, error);
}

static struct request_body body_of(struct request *request) {
    const struct predict_state *state = request->state;
    return (struct request_body){state->media_type,
                                 request->body,
                                 request->body_bytes,
                                 state->parsed,
                                 {lend, request},
                                 request->query.embedding,
                                 request->query.given & QUERY_THRESHOLD ? &request->query.threshold
                                                                        : NULL,
                                 state->free_threads};
}

/* Moves the body's `checkpoint` to the query, which checks it. */
static void take_checkpoint(struct request *request, json_t *parsed) {
    const json_t *choice = json_object_get(parsed, "checkpoint");
    if (choice && !json_is_null(choice)) {
        struct error error;
        char *printed = json_print(choice, false);
        bool is_text = json_is_string(choice) &&
                       strlen(json_string_value(choice)) == json_string_length(choice);
        if (!query_add(&request->query, request->route->parameters, "checkpoint",
                       is_text ? json_string_value(choice) : printed, &error))
            reply_refuse_with(&request->reply, REFUSE_BAD_PARAMETER, &error);
        free(printed);
    }
    json_object_del(parsed, "checkpoint");
}

/* Replaces a gzip body by its contents. It is measured first, so that the limit and the memory
 * budget hold for what it grows to. */
static void unpack(struct request *request) {
    struct request_body body = body_of(request);
    struct error error;
    size_t size;
    if (!request_body_unpack(&body, NULL, LARGE_MAX_BYTES, &size, &error) ||
        (size <= LARGE_MAX_BYTES && !request_borrow(request, size, "unpacking the body", &error))) {
        reply_error(&request->reply, &error);
    } else if (size > LARGE_MAX_BYTES) {
        reply_refuse(&request->reply, REFUSE_TOO_LARGE,
                     "the body is larger than %d bytes once it is unpacked", LARGE_MAX_BYTES);
    } else {
        char *contents = memory_new(size + 1, 1);
        if (!request_body_unpack(&body, contents, size, &size, &error))
            reply_error(&request->reply, &error);
        free(request->body);
        request->body = contents;
        request->body_bytes = request->body_capacity = size;
    }
}

static void read_body(struct request *request) {
    struct predict_state *state = request->state;
    struct request_body body = body_of(request);
    struct error error;
    if (!request_borrow(request, request_body_memory_bytes(&body), "reading the body", &error))
        reply_error(&request->reply, &error);
    else if (request_body_is_json(&body))
        state->parsed = request_parse_body(request, JSON_DATA);
    if (state->parsed)
        take_checkpoint(request, state->parsed);
}

static void parse(struct request *request) {
    struct request_body body = body_of(request);
    if (request_body_is_gzip(&body))
        unpack(request);
    if (!request->reply.status)
        read_body(request);
    if (request->reply.status)
        request_release(request);
}

struct response_writing {
    struct request *request;
    const struct predict_request *examples;
    struct error *error;
    bool ok;
};

static void write_response(FILE *out, void *context) {
    struct response_writing *writing = context;
    struct request *request = writing->request;
    writing->ok =
        predict_response_write(out, writing->examples, &request->control.stop, writing->error);
}

static bool reply_from_disk(struct response_writing *writing) {
    struct request *request = writing->request;
    int fd;
    if (!state_dir_scratch(request->api->daemon->state, &fd, writing->error))
        return false;
    FILE *out = fdopen(fd, "w");
    if (out)
        write_response(out, writing);
    int kept = out && fflush(out) == 0 && !ferror(out) ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1;
    if (kept >= 0)
        reply_file(&request->reply, JSON_TYPE, kept);
    else
        writing->ok = fail_errno(writing->error, errno, "cannot write the answer");
    (void)(out ? fclose(out) : close(fd));
    return writing->ok;
}

/* Returns false if the caller has to reply with `error`. */
static bool reply_with_predictions(struct request *request, const struct predict_request *examples,
                                   struct error *error) {
    struct response_writing writing = {request, examples, error, true};
    size_t bytes = predict_response_most_bytes(examples);
    if (bytes > RESPONSE_MAX_BYTES)
        reply_refuse(&request->reply, REFUSE_TOO_LARGE,
                     "the answer for %zu examples could be over %d bytes; send at most %zu at once",
                     examples->examples, RESPONSE_MAX_BYTES,
                     RESPONSE_MAX_BYTES / size_div_up(bytes, examples->examples));
    else if (bytes > IN_MEMORY_MAX_BYTES)
        return disk_check_room(request->api->daemon->disk, bytes, "the answer", error) &&
               reply_from_disk(&writing);
    else
        (void)reply_write(&request->reply, JSON_TYPE, write_response, &writing);
    return writing.ok;
}

/* The best weights can be missing: a later job in the same directory replaces them, and a kill can
 * come between an evaluation and its save. */
static void warn_if_not_best(const struct requested_checkpoint *checkpoint, json_t *warnings) {
    if (checkpoint->expected_step && checkpoint->expected_step != checkpoint->opened->step)
        json_array_append_new(
            warnings,
            json_sprintf("the job's best scores are of step %" PRIu64 ", which it no longer has as "
                         "its best checkpoint, so this answer is from step %" PRIu64
                         "; `checkpoint` chooses the step",
                         checkpoint->expected_step, checkpoint->opened->step));
}

static void predict(struct request *request) {
    const struct daemon *daemon = request->api->daemon;
    struct request_body body = body_of(request);
    struct predict_state *state = request->state;
    struct predict_request examples = {0};
    struct error error;
    struct predictor *predictor =
        requested_checkpoint_open(&state->checkpoint, request, &error)
            ? serving_take(daemon->serving, state->checkpoint.opened, &error)
            : NULL;
    bool valid = predictor &&
                 predict_request_read(&examples, &body, predictor, &request->control.stop, &error);
    examples.version = state->checkpoint.version;
    if (valid)
        warn_if_not_best(&state->checkpoint, examples.warnings);
    if (!valid || !reply_with_predictions(request, &examples, &error))
        reply_error(&request->reply, &error);
    predict_request_done(&examples);
    request_release(request);
    if (predictor)
        serving_put_back(daemon->serving, predictor);
}

static void find_checkpoint(struct request *request) {
    struct predict_state *state = request->state;
    requested_checkpoint_find(&state->checkpoint, request);
}

static void after_finding(struct request *request) {
    struct predict_state *state = request->state;
    const struct daemon *daemon = request->api->daemon;
    const size_t threads = daemon->threads;
    state->free_threads = threads - size_min(scheduler_in_use(daemon->scheduler).threads, threads);
    if (!request->reply.status)
        request_work(request, POOL_PREDICTIONS, predict, NULL);
}

static void after_parsing(struct request *request) {
    if (!request->reply.status)
        request_read(request, find_checkpoint, after_finding);
}

void predict_post(struct request *request) {
    struct predict_state *state = request_new_state(request, &predict_state_type);
    state->media_type = request_header(request, MHD_HTTP_HEADER_CONTENT_TYPE);
    request_work(request, POOL_PREDICTIONS, parse, after_parsing);
}

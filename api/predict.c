/* POST /v1/jobs/{id}/predict: the body is parsed, since it may name the checkpoint; that is found;
 * and its model answers. A long answer waits for its client on the disk rather than in memory. */
#include "api/routes.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/json.h"
#include "predict/predict_response.h"

#define JSON_TYPE "application/json"

enum {
    IN_MEMORY_MAX_BYTES = 1 << 20,
    ANSWER_MAX_BYTES = 1 << 30,
};

static bool lend(void *context, size_t bytes, const char *what, struct error *error) {
    struct request *request = context;
    if (request_borrow(request, bytes, what))
        return true;
    *error = request->error;
    return false;
}

static struct request_body body_of(struct request *request) {
    return (struct request_body){
        request->media_type, request->body, request->body_bytes, request->parsed, {lend, request}};
}

/* Moves the body's `checkpoint` to the query, which checks it. */
static void take_checkpoint(struct request *request) {
    const json_t *choice = json_object_get(request->parsed, "checkpoint");
    if (choice && !json_is_null(choice)) {
        char *printed = json_print(choice, false);
        bool is_text = json_is_string(choice) &&
                       strlen(json_string_value(choice)) == json_string_length(choice);
        if (!query_add(&request->query, QUERY_CHECKPOINT, "checkpoint",
                       is_text ? json_string_value(choice) : printed, &request->error))
            reply_refuse_with(&request->reply, REFUSE_BAD_PARAMETER, &request->error);
        free(printed);
    }
    json_object_del(request->parsed, "checkpoint");
}

/* Replaces a gzip body by its contents. It is measured first, so that the limit and the memory
 * budget hold for what it grows to. */
static void unpack(struct request *request) {
    struct request_body body = body_of(request);
    struct error *error = &request->error;
    size_t size;
    if (!request_body_unpack(&body, NULL, LARGE_MAX_BYTES, &size, error) ||
        (size <= LARGE_MAX_BYTES && !request_borrow(request, size, "unpacking the body"))) {
        reply_error(&request->reply, error);
    } else if (size > LARGE_MAX_BYTES) {
        reply_refuse(&request->reply, REFUSE_TOO_LARGE,
                     "the body is larger than %d bytes once it is unpacked", LARGE_MAX_BYTES);
    } else {
        char *contents = memory_new(size + 1, 1);
        if (!request_body_unpack(&body, contents, size, &size, error))
            reply_error(&request->reply, error);
        free(request->body);
        request->body = contents;
        request->body_bytes = request->body_capacity = size;
    }
}

static void read_body(struct request *request) {
    struct request_body body = body_of(request);
    if (!request_borrow(request, request_body_memory_bytes(&body), "reading the body"))
        reply_error(&request->reply, &request->error);
    else if (request_body_is_json(&body) && (request->parsed = request_parse_body(request)))
        take_checkpoint(request);
}

static void parse(struct request *request) {
    struct request_body body = body_of(request);
    if (request_body_is_gzip(&body))
        unpack(request);
    if (!request->reply.status)
        read_body(request);
    if (request->reply.status)
        request_let_go(request);
}

struct answering {
    struct request *request;
    const struct predict_request *examples;
    bool ok;
};

static void write_answer(FILE *out, void *context) {
    struct answering *answering = context;
    struct request *request = answering->request;
    answering->ok =
        predict_response_write(out, answering->examples, &request->control.stop, &request->error);
}

static bool reply_from_disk(struct answering *answering) {
    struct request *request = answering->request;
    int fd;
    if (!state_dir_scratch(request->api->daemon->state, &fd, &request->error))
        return false;
    FILE *out = fdopen(fd, "w");
    if (out)
        write_answer(out, answering);
    int kept = out && fflush(out) == 0 && !ferror(out) ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1;
    if (kept >= 0)
        reply_file(&request->reply, JSON_TYPE, kept);
    else
        answering->ok = fail_errno(&request->error, errno, "cannot write the answer");
    (void)(out ? fclose(out) : close(fd));
    return answering->ok;
}

/* Returns false if it leaves the reply to the request's error. */
static bool reply_to(struct request *request, const struct predict_request *examples) {
    struct answering answering = {request, examples, true};
    size_t bytes = predict_response_most_bytes(examples);
    if (bytes > ANSWER_MAX_BYTES)
        reply_refuse(&request->reply, REFUSE_TOO_LARGE,
                     "the answer for %zu examples could be over %d bytes; send at most %zu at once",
                     examples->examples, ANSWER_MAX_BYTES,
                     ANSWER_MAX_BYTES / size_div_up(bytes, examples->examples));
    else if (bytes > IN_MEMORY_MAX_BYTES)
        return disk_check_room(request->api->daemon->disk, bytes, "the answer", &request->error) &&
               reply_from_disk(&answering);
    else
        (void)reply_write(&request->reply, JSON_TYPE, write_answer, &answering);
    return answering.ok;
}

/* A later job in the same directory takes the best weights over, and a kill can come between an
 * evaluation and its save. */
static void warn_if_not_best(const struct request *request, json_t *warnings) {
    if (request->expected_step && request->expected_step != request->opened->step)
        json_array_append_new(
            warnings,
            json_sprintf("the job's best scores are of step %" PRIu64 ", which it no longer has as "
                         "its best checkpoint, so this answer is from step %" PRIu64
                         "; `checkpoint` chooses the step",
                         request->expected_step, request->opened->step));
}

static void answer(struct request *request) {
    const struct daemon *daemon = request->api->daemon;
    struct request_body body = body_of(request);
    struct predict_request examples = {0};
    struct predictor *predictor =
        checkpoints_open_found(request)
            ? serving_take(daemon->serving, request->opened, &request->error)
            : NULL;
    bool asked = predictor && predict_request_read(&examples, &body, predictor,
                                                   &request->control.stop, &request->error);
    if (asked)
        warn_if_not_best(request, examples.warnings);
    if (!asked || !reply_to(request, &examples))
        reply_error(&request->reply, &request->error);
    predict_request_done(&examples);
    request_let_go(request);
    if (predictor)
        serving_put_back(daemon->serving, predictor);
}

static void after_finding(struct request *request) {
    if (!request->reply.status)
        request_work(request, POOL_PREDICTIONS, answer, NULL);
}

static void after_parsing(struct request *request) {
    if (!request->reply.status)
        request_read(request, checkpoints_find_chosen, after_finding);
}

void predict_post(struct request *request) {
    request->media_type = request_header(request, MHD_HTTP_HEADER_CONTENT_TYPE);
    request_work(request, POOL_PREDICTIONS, parse, after_parsing);
}

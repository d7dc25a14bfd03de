/* The body of a request for predictions, plain or gzip, put to a model of arrays. */
#include "predict/predict_response.h"
#include "support.h"

enum {
    UNPACKED_MAX_BYTES = 1 << 16
};

static struct predictor *load_model(void) {
    struct error error = {0};
    struct checkpoint *checkpoint = checkpoint_open("model.safetensors", &error);
    assert(checkpoint);
    struct predictor *predictor = predictor_new(checkpoint, NULL, 1, &error);
    assert(predictor && predictor_load(predictor, checkpoint, &error));
    checkpoint_close(checkpoint);
    return predictor;
}

static void check_answer(const struct predict_request *request) {
    struct error error = {0};
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    assert(out && predict_response_write(out, request, NULL, &error) && fclose(out) == 0);
    assert(size <= predict_response_most_bytes(request));
    json_t *answer = json_loadb(text, size, 0, NULL);
    assert(answer && json_array_size(json_object_get(answer, "predictions")) == request->examples);
    json_decref(answer);
    free(text);
}

static void ask(struct request_body body) {
    static struct predictor *predictor;
    if (!predictor)
        predictor = load_model();
    assert(request_body_memory_bytes(&body) >= body.size);
    if (request_body_is_json(&body) && !(body.json = json_loadb(body.bytes, body.size, 0, NULL)))
        return;
    struct error error = {0};
    struct predict_request request;
    if (predict_request_read(&request, &body, predictor, NULL, &error))
        check_answer(&request);
    else
        fuzz_check_error(&error);
    predict_request_done(&request);
    json_decref((json_t *)body.json);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static char unpacked[UNPACKED_MAX_BYTES];
    struct request_body body = {.bytes = (const char *)data, .size = size};
    struct error error = {0};
    if (!request_body_is_gzip(&body))
        ask(body);
    else if (!request_body_unpack(&body, unpacked, sizeof unpacked, &size, &error))
        fuzz_check_error(&error);
    else if (size <= sizeof unpacked)
        ask((struct request_body){.bytes = unpacked, .size = size});
    return 0;
}

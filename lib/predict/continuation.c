/* A request has a decoder and a team of its own, of the size that its prompts call for. One thread
 * at a time. */
#include "predict/continuation.h"

enum {
    /* With fewer weights to read for a token, a thread costs more than it saves. */
    THREAD_WEIGHTS_MIN = 1 << 21,
    THREADS_MAX = 16,
};

bool continuation_suits(const struct predictor *predictor) {
    const struct prompt_codec *codec = predictor_codec(predictor);
    return codec && codec->mask == NO_ID;
}

bool conversations_suit(const struct predictor *predictor) {
    return continuation_suits(predictor) && predictor_codec(predictor)->context;
}

static void write_result(FILE *out, const struct predict_request *request, size_t index,
                         const atomic_bool *stop) {
    struct continuation *continuation = request->state;
    continuation->means.stop = stop;
    if (index == json_array_size(continuation->results))
        generation_run(continuation->results, &continuation->generation, &continuation->means);
    const char *name, *joint = "";
    json_t *value;
    json_object_foreach(json_array_get(continuation->results, index), name, value) {
        fputs(joint, out);
        prediction_write_member(out, name, json_incref(value));
        joint = ",";
    }
}

static void release(void *state) {
    struct continuation *continuation = state;
    if (continuation->means.decoder)
        continuation->means.decoder->destroy(continuation->means.decoder);
    team_free(continuation->means.team);
    json_decref(continuation->results);
    generation_done(&continuation->generation);
}

static bool prepare(const struct request_reader *reader, struct error *error) {
    struct predict_request *request = reader->request;
    struct continuation *continuation = request->state;
    const struct memory_budget *budget = &reader->body->budget;
    const size_t useful = predictor_parameters(request->predictor) / THREAD_WEIGHTS_MIN;
    const size_t threads =
        size_max(size_min(size_min(reader->body->threads, useful), THREADS_MAX), 1);
    const struct decoder_size size = generation_decoder_size(&continuation->generation, threads);
    struct generation_means *means = &continuation->means;
    means->decoder = predictor_new_decoder(request->predictor, &size);
    const size_t bytes = generation_memory_bytes(&continuation->generation, means->decoder);
    if ((budget->reserve && !budget->reserve(budget->context, bytes, "generating", error)) ||
        !arena_init(&request->scratch, bytes, "generating", error))
        return false;
    means->memory = request->scratch.base;
    means->team = team_new(threads);
    team_resize(means->team, threads);
    continuation->results = json_array();
    return true;
}

static bool read_prompts(const struct request_reader *reader, bool are_conversations,
                         struct error *error) {
    struct predict_request *request = reader->request;
    struct continuation *continuation = request->state;
    const struct generating_model model = {predictor_codec(request->predictor),
                                           shape_size(predictor_input_shape(request->predictor)),
                                           predictor_loss(request->predictor)->vocabulary};
    request->write = write_result;
    request->release = release;
    if (!generation_read(&continuation->generation, &continuation->settings, &model,
                         reader->examples, are_conversations, "", error))
        return false;
    request->examples = continuation->generation.count;
    request->prediction_bytes = generation_result_bytes(&continuation->generation);
    return request->examples == 0 || prepare(reader, error);
}

bool continuation_read(const struct request_reader *reader, struct error *error) {
    return read_prompts(reader, false, error);
}

bool conversations_read(const struct request_reader *reader, struct error *error) {
    return read_prompts(reader, true, error);
}

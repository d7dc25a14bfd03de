/* Writing predictions, a batch at a time. */
#include "predict/predict_response.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/abandon.h"
#include "base/json.h"
#include "base/text.h"
#include "metrics/probabilities.h"
#include "predict/request_format.h"

enum {
    NUMBER_MAX = 32,  /* bytes, with the marks around it */
    FRAMING_MAX = 64, /* likewise for the keys of a prediction, or of the response */
};

struct writer {
    FILE *out;
    size_t outputs; /* of one example */
    void (*write)(const struct writer *writer, const float *outputs);
    struct prediction_format format;
    char **labels; /* as JSON strings; a class without a name is a number, except as a key */
    double *probabilities;
};

static void write_label(const struct writer *writer, size_t index) {
    if (index == NO_CLASS)
        fputs("null", writer->out);
    else if (writer->format.names)
        fputs(writer->labels[index], writer->out);
    else
        fprintf(writer->out, "%zu", index);
}

static void write_positive_labels(const struct writer *writer, const float *logits) {
    fputc('[', writer->out);
    for (size_t i = 0, listed = 0; i < writer->outputs; i++) {
        if (logits[i] > 0) {
            fputs(listed++ ? "," : "", writer->out);
            write_label(writer, i);
        }
    }
    fputc(']', writer->out);
}

static void write_classes(const struct writer *writer, const float *logits) {
    const size_t best = prediction_classify(writer->probabilities, logits, &writer->format);
    fputs("\"label\":", writer->out);
    if (loss_is_multilabel(writer->format.loss))
        write_positive_labels(writer, logits);
    else
        write_label(writer, best);
    for (size_t i = 0; i < writer->format.classes; i++) {
        char text[NUMBER_TEXT_BYTES];
        fputs(i ? "," : ",\"probabilities\":{", writer->out);
        fputs(writer->labels[i], writer->out);
        fputc(':', writer->out);
        fputs(prediction_print_probability(text, writer->probabilities[i]) ? text : "null",
              writer->out);
    }
    fputc('}', writer->out);
}

static void write_numbers(const struct writer *writer, const float *values) {
    for (size_t i = 0; i < writer->outputs; i++) {
        char text[NUMBER_TEXT_BYTES];
        fputs(i ? "," : "", writer->out);
        fputs(prediction_print_value(text, values[i], writer->format.offset) ? text : "null",
              writer->out);
    }
}

static void write_values(const struct writer *writer, const float *values) {
    fputs(writer->outputs > 1 ? "\"value\":[" : "\"value\":", writer->out);
    write_numbers(writer, values);
    fputs(writer->outputs > 1 ? "]" : "", writer->out);
}

static void write_embedding(const struct writer *writer, const float *values) {
    fputs("\"embedding\":[", writer->out);
    write_numbers(writer, values);
    fputc(']', writer->out);
}

static struct writer writer_for(const struct predict_request *request, FILE *out) {
    const struct prediction_format *format = &request->format;
    if (request->wants_embeddings)
        return (struct writer){out, predictor_embedding_size(request->predictor), write_embedding};
    struct writer writer = {out,
                            format->loss->outputs,
                            format->classes ? write_classes : write_values,
                            *format,
                            memory_new(format->classes + 1, sizeof *writer.labels),
                            memory_new(format->classes + 1, sizeof *writer.probabilities)};
    for (size_t i = 0; i < format->classes; i++)
        writer.labels[i] = format->names ? json_print(json_array_get(format->names, i), false)
                                         : text_new("\"%zu\"", i);
    return writer;
}

static void writer_done(struct writer *writer) {
    for (size_t i = 0; i < writer->format.classes; i++)
        free(writer->labels[i]);
    free(writer->labels);
    free(writer->probabilities);
}

static size_t prediction_most_bytes(const struct predict_request *request) {
    if (request->write)
        return size_add(FRAMING_MAX, request->prediction_bytes);
    struct writer writer = writer_for(request, NULL);
    size_t each = FRAMING_MAX + size_max(writer.outputs, writer.format.classes) * NUMBER_MAX;
    for (size_t i = 0; i < writer.format.classes; i++)
        each += 2 * strlen(writer.labels[i]);
    writer_done(&writer);
    return each;
}

size_t predict_response_most_bytes(const struct predict_request *request) {
    char *warnings = json_print(request->warnings, false);
    size_t framing = FRAMING_MAX + NUMBER_MAX + strlen(warnings);
    free(warnings);
    return size_add(framing, size_mul(request->examples, prediction_most_bytes(request)));
}

static bool check_predicting_stop(const atomic_bool *stop, struct error *error) {
    return !stop || !atomic_load(stop) || fail(error, ERROR_STOPPED, "stopped while predicting");
}

static bool write_outputs(FILE *out, const struct predict_request *request, const atomic_bool *stop,
                          struct error *error) {
    struct writer writer = writer_for(request, out);
    float *outputs = memory_new(PREDICTOR_ROWS * writer.outputs, sizeof *outputs);
    bool ok = true;
    for (size_t first = 0; ok && first < request->examples && !ferror(out);
         first += PREDICTOR_ROWS) {
        size_t count = size_min(request->examples - first, PREDICTOR_ROWS);
        (request->wants_embeddings ? predictor_embed_examples : predictor_run_examples)(
            request->predictor, outputs, &request->encoded.feed, first, count);
        for (size_t i = 0; i < count; i++) {
            fputs(first + i ? ",{" : "{", out);
            writer.write(&writer, outputs + i * writer.outputs);
            fputc('}', out);
        }
        ok = check_predicting_stop(stop, error);
    }
    free(outputs);
    writer_done(&writer);
    return ok;
}

void prediction_write_member(FILE *out, const char *name, json_t *value) {
    char *text = json_print(value, false);
    fprintf(out, "\"%s\":%s", name, text);
    free(text);
    json_decref(value);
}

static bool write_own(FILE *out, const struct predict_request *request, const atomic_bool *stop,
                      struct error *error) {
    for (size_t i = 0; i < request->examples && !ferror(out); i++) {
        fputs(i ? ",{" : "{", out);
        request->write(out, request, i, stop);
        fputc('}', out);
        if (!check_predicting_stop(stop, error))
            return false;
    }
    return true;
}

bool predict_response_write(FILE *out, const struct predict_request *request,
                            const atomic_bool *stop, struct error *error) {
    fputc('{', out);
    if (request->version)
        fprintf(out, "\"version\":%zu,", request->version);
    fprintf(out, "\"step\":%" PRIu64 ",\"predictions\":[", predictor_step(request->predictor));
    struct abandon_scope scope;
    abandon_scope_begin(&scope, stop);
    bool ok = (request->write ? write_own : write_outputs)(out, request, stop, error);
    if (!abandon_scope_end(&scope))
        ok = fail(error, ERROR_STOPPED, "stopped while predicting");
    char *warnings = json_print(request->warnings, false);
    fprintf(out, "],\"warnings\":%s}\n", warnings);
    free(warnings);
    return ok;
}

/* Writing predictions, a batch at a time. Probabilities are worked out and printed as doubles: in
 * float32, all logits past 17 would tie at 1, and lose the ranking that metrics see. */
#include "predict/predict_response.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/abandon.h"
#include "base/json.h"
#include "base/text.h"
#include "predict/request_format.h"

enum {
    NUMBER_MAX = 32,  /* bytes, with the marks around it */
    FRAMING_MAX = 64, /* likewise for the keys of a prediction, or of the response */
};

struct writer {
    FILE *out;
    size_t outputs; /* of one example */
    void (*write)(const struct writer *writer, const float *outputs);
    char **labels; /* as JSON strings */
    size_t label_count;
    bool named;    /* or else a label is a number, except as a key */
    double offset; /* which the model's values lack */
};

static void write_number(FILE *out, const char *format, double value) {
    char text[NUMBER_MAX] = "null";
    if (isfinite(value))
        strfromd(text, sizeof text, format, value);
    char *comma = strchr(text, ','); /* the program's locale may have it for a point */
    if (comma)
        *comma = '.';
    fputs(text, out);
}

static void write_label(const struct writer *writer, size_t index) {
    if (writer->named)
        fputs(writer->labels[index], writer->out);
    else
        fprintf(writer->out, "%zu", index);
}

static void write_probability(const struct writer *writer, size_t index, double probability) {
    fputs(index ? "," : ",\"probabilities\":{", writer->out);
    fputs(writer->labels[index], writer->out);
    fputc(':', writer->out);
    write_number(writer->out, "%.17g", probability);
    fputs(index + 1 == writer->label_count ? "}" : "", writer->out);
}

static void write_softmax(const struct writer *writer, const float *logits, size_t count) {
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        best = logits[i] > logits[best] ? i : best;
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += exp((double)logits[i] - logits[best]);
    fputs("\"label\":", writer->out);
    if (isnan(sum))
        fputs("null", writer->out);
    else
        write_label(writer, best);
    for (size_t i = 0; i < count; i++)
        write_probability(writer, i, exp((double)logits[i] - logits[best]) / sum);
}

static void write_classes(const struct writer *writer, const float *logits) {
    write_softmax(writer, logits, writer->outputs);
}

/* A single output stands for two classes. With several, `label` lists those that are positive. */
static void write_binary(const struct writer *writer, const float *logits) {
    if (writer->outputs == 1) {
        write_softmax(writer, (float[]){0, *logits}, 2);
        return;
    }
    fputs("\"label\":[", writer->out);
    for (size_t i = 0, listed = 0; i < writer->outputs; i++) {
        if (logits[i] > 0) {
            fputs(listed++ ? "," : "", writer->out);
            write_label(writer, i);
        }
    }
    fputc(']', writer->out);
    for (size_t i = 0; i < writer->outputs; i++)
        write_probability(writer, i, 1 / (1 + exp(-(double)logits[i])));
}

static void write_numbers(const struct writer *writer, const float *values) {
    for (size_t i = 0; i < writer->outputs; i++) {
        fputs(i ? "," : "", writer->out);
        if (writer->offset != 0)
            write_number(writer->out, "%.17g", writer->offset + values[i]);
        else
            write_number(writer->out, "%.9g", values[i]);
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

static void (*const prediction_writers[])(const struct writer *writer, const float *outputs) = {
    [OUTPUT_CLASSES] = write_classes,
    [OUTPUT_BINARY] = write_binary,
    [OUTPUT_VALUES] = write_values,
};

static struct writer writer_for(const struct predict_request *request, FILE *out) {
    const struct predictor *predictor = request->predictor;
    if (request->wants_embeddings)
        return (struct writer){out, predictor_embedding_size(predictor), write_embedding};
    const struct loss *loss = predictor_loss(predictor);
    const struct label_names *labels = &predictor_preprocessor(predictor)->labels;
    struct writer writer = {out, loss->outputs, prediction_writers[loss->type->kind],
                            .offset = labels->offset};
    if (loss->type->kind != OUTPUT_VALUES)
        writer.label_count = size_max(loss->outputs, loss->type->kind == OUTPUT_BINARY ? 2 : 1);
    writer.named = json_array_size(labels->names) == writer.label_count;
    writer.labels = memory_new(writer.label_count + 1, sizeof *writer.labels);
    for (size_t i = 0; i < writer.label_count; i++)
        writer.labels[i] = writer.named ? json_print(json_array_get(labels->names, i), false)
                                        : text_new("\"%zu\"", i);
    return writer;
}

static void writer_done(struct writer *writer) {
    for (size_t i = 0; i < writer->label_count; i++)
        free(writer->labels[i]);
    free(writer->labels);
}

static size_t prediction_most_bytes(const struct predict_request *request) {
    if (request->write)
        return size_add(FRAMING_MAX, request->prediction_bytes);
    struct writer writer = writer_for(request, NULL);
    size_t each = FRAMING_MAX + size_max(writer.outputs, writer.label_count) * NUMBER_MAX;
    for (size_t i = 0; i < writer.label_count; i++)
        each += 2 * strlen(writer.labels[i]);
    writer_done(&writer);
    return each;
}

size_t predict_response_most_bytes(const struct predict_request *request) {
    char *warnings = json_print(request->warnings, false);
    size_t framing = FRAMING_MAX + strlen(warnings);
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
    fprintf(out, "{\"step\":%" PRIu64 ",\"predictions\":[", predictor_step(request->predictor));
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

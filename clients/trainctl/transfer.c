/* The commands `predict`, `predictions` and `export`. All stream their files. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/json.h"
#include "base/text.h"
#include "command.h"

enum {
    CLASSES_SHOWN_MAX = 10
};

bool input_open(const char *path, FILE **file, struct error *error) {
    struct stat status;
    if (strcmp(path, "-") != 0 && stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return fail(error, ERROR_BAD_DATA, "%s is a folder, not a file", path);
    *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");
    return *file || fail_errno(error, errno, "cannot open %s", path);
}

void input_close(FILE *file) {
    if (file != stdin)
        fclose(file);
}

static bool send_file(struct invocation *call, struct http_request *request, const char *path,
                      json_t **response, struct error *error) {
    if (!input_open(path, &request->source, error))
        return false;
    bool ok = client_send(&call->client, request, response, error);
    input_close(request->source);
    return ok;
}

/* Gives each class the column "p(LABEL)". With more than `most` classes, only the predicted class's
 * probability is kept. */
static void name_probabilities(json_t *prediction, size_t most) {
    json_t *classes = json_object_get(prediction, "probabilities"), *value;
    const char *label;
    if (json_object_size(classes) > most) {
        json_object_set(prediction, "probability",
                        json_object_get(classes, phrase_member(prediction, "label").text));
    } else {
        json_object_foreach(classes, label, value) {
            char *column = text_new("p(%s)", label);
            json_object_set(prediction, column, value);
            free(column);
        }
    }
    json_object_del(prediction, "probabilities");
}

/* Only the texts go to standard output, so that a script can take them as they are. */
static void show_texts(const json_t *predictions) {
    size_t count = json_array_size(predictions), cut = 0;
    for (size_t i = 0; i < count; i++) {
        const json_t *prediction = json_array_get(predictions, i);
        fputs(i ? "\n" : "", stdout);
        say_lines("", member_text(prediction, "text"));
        cut += strcmp(member_text(prediction, "finish_reason"), "length") == 0;
    }
    if (cut)
        note("%zu of %zu cut off, at max_tokens or at the end of the model's context", cut, count);
}

static void show_predictions(json_t *predictions, bool csv) {
    size_t count = json_array_size(predictions);
    for (size_t i = 0; i < count; i++)
        name_probabilities(json_array_get(predictions, i), csv ? SIZE_MAX : CLASSES_SHOWN_MAX);
    if (csv) {
        say_csv(predictions);
    } else if (json_object_get(json_array_get(predictions, 0), "text")) {
        show_texts(predictions);
    } else {
        say_table(predictions);
    }
}

/* A table would be too wide, so each value has a column of a CSV file. */
static void show_embeddings(const json_t *predictions) {
    for (size_t line = 0; json_array_size(predictions) && line <= json_array_size(predictions);
         line++) {
        const json_t *values =
            json_object_get(json_array_get(predictions, line ? line - 1 : 0), "embedding");
        for (size_t i = 0; i < json_array_size(values); i++) {
            if (line == 0)
                printf("embedding_%zu", i);
            else
                printf("%.9g", json_measure_value(json_array_get(values, i)));
            putchar(i + 1 < json_array_size(values) ? ',' : '\n');
        }
    }
}

bool command_predict(struct invocation *call, struct error *error) {
    const char *path = call->arguments[1];
    struct http_request request = {"POST", weights_url(call, "/predict")};
    url_add_parameter(&request.url, "checkpoint", call->options[OPTION_CHECKPOINT]);
    url_add_parameter(&request.url, "threshold", call->options[OPTION_THRESHOLD]);
    url_add_parameter(&request.url, "output", call->options[OPTION_EMBEDDING] ? "embedding" : NULL);
    /* The daemon recognises all other formats by their first bytes. */
    if (text_ends_with(path, ".csv"))
        request.content_type = "text/csv";
    if (text_ends_with(path, ".tsv") || text_ends_with(path, ".tsv.gz"))
        request.content_type = "text/tab-separated-values";
    if (text_ends_with(path, ".jsonl") || text_ends_with(path, ".ndjson"))
        request.content_type = "application/x-ndjson";
    json_t *response;
    if (!send_file(call, &request, path, &response, error))
        return false;
    if (call->json)
        say_json(response, true);
    else if (call->options[OPTION_EMBEDDING])
        show_embeddings(json_object_get(response, "predictions"));
    else
        show_predictions(json_object_get(response, "predictions"), call->options[OPTION_CSV]);
    job_warn(response, &(size_t){0});
    json_decref(response);
    return true;
}

/* A file is replaced only by a complete response. A device or a pipe is written to directly. */
static bool download(struct invocation *call, struct http_request *request, const char *path,
                     struct error *error) {
    struct stat status;
    bool direct = stat(path, &status) == 0 && !S_ISREG(status.st_mode);
    const struct path partial = path_format("%s.%ld.part", path, (long)getpid());
    request->sink = direct ? fopen(path, "we") : fopen(partial.text, "wxe");
    if (!request->sink)
        return fail_errno(error, errno, "cannot write %s", path);
    bool ok = client_send(&call->client, request, NULL, error);
    if (fclose(request->sink) != 0 && ok)
        ok = fail_errno(error, errno, "cannot write %s", path);
    if (ok && !direct && rename(partial.text, path) != 0)
        ok = fail_errno(error, errno, "cannot write %s", path);
    if (!ok && !direct)
        unlink(partial.text);
    return ok;
}

static const char *format_for_path(const char *path) {
    if (path && text_ends_with(path, ".zip"))
        return text_ends_with(path, ".peft.zip") ? "peft" : "huggingface";
    return path && text_ends_with(path, ".onnx") ? "onnx" : "safetensors";
}

static bool is_archive(const char *format) {
    return strcmp(format, "huggingface") == 0 || strcmp(format, "peft") == 0;
}

/* Saves the response where -o says, or under the name of the job or the model. */
static bool save(struct invocation *call, struct http_request *request, const char *format,
                 struct error *error) {
    const char *path = call->options[OPTION_OUTPUT];
    if (path && strcmp(path, "-") == 0) {
        request->sink = stdout;
        return client_send(&call->client, request, NULL, error);
    }
    struct url name = {""}; /* escaped, so that it stays in this folder */
    url_add(&name,
            phrase_format("%s.%s%s", call->job ? member_text(call->job, "id") : call->model.text,
                          format, is_archive(format) ? ".zip" : "")
                .text);
    path = path ? path : name.text;
    if (!download(call, request, path, error))
        return false;
    json_t *saved = json_pack("{s:o, s:o}", "path", json_text(path), "format", json_text(format));
    if (call->json)
        say_json(saved, true);
    else
        say("%s", path);
    json_decref(saved);
    return true;
}

bool command_export(struct invocation *call, struct error *error) {
    const char *path = call->options[OPTION_OUTPUT], *format = call->options[OPTION_FORMAT];
    if (!format)
        format = format_for_path(path);
    struct http_request request = {.url = weights_url(call, "/export")};
    url_add_parameter(&request.url, "format", format);
    url_add_parameter(&request.url, "checkpoint", call->options[OPTION_CHECKPOINT]);

    if (path && strcmp(path, "-") == 0 && isatty(STDOUT_FILENO))
        return fail(error, ERROR_BAD_SPEC, "a model is not for a terminal; give -o a file");
    return save(call, &request, format, error);
}

bool command_predictions(struct invocation *call, struct error *error) {
    return save(call, &(struct http_request){.url = job_url(call, "/predictions")}, "csv", error);
}

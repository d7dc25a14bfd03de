/* /v1/models: named models and their versions. Their predictions and exports are those of predict.c
 * and export.c. */
#include "api/routes.h"

#include <string.h>

#include "daemon/models/weights_source.h"

enum {
    MODELS_DEFAULT = 100,
    MODELS_MAX = 1000,
};

static struct registry *registry_of(const struct request *request) {
    return request->api->daemon->registry;
}

bool models_check_name(struct request *request) {
    struct error error;
    if (keys_check_name(request->model, "", &error))
        return true;
    error_set_key(&error, "", "name", "a model's has 1 to %d letters, digits, \"_\" and \"-\"",
                  NAME_MAX_BYTES);
    reply_refuse_with(&request->reply, REFUSE_BAD_PARAMETER, &error);
    return false;
}

/* Takes `model`, which is NULL after `error`. */
static void reply_with_model(struct request *request, json_t *model, const struct error *error) {
    if (model)
        reply_json(&request->reply, MHD_HTTP_OK, model);
    else
        reply_lookup_error(&request->reply, error);
}

/* Reading */

/* A model that cannot be read must not hide the others. */
static json_t *describe_listed(const struct request *request, const char *name) {
    struct error error;
    json_t *model = registry_describe(registry_of(request), name, &error);
    return model || error.code == ERROR_NOT_FOUND
               ? model
               : json_pack("{s:s, s:o}", "name", name, "error", json_error(&error));
}

static void read_index(struct request *request) {
    struct error error;
    json_t *names = registry_list(registry_of(request), &error);
    if (!names) {
        reply_error(&request->reply, &error);
        return;
    }
    const size_t limit = query_limit(&request->query, MODELS_DEFAULT, MODELS_MAX);
    json_t *rows = json_array();
    const char *next =
        request->query.after_name ? json_string_value(request->query.after_name) : "";
    size_t i = 0;
    for (; i < json_array_size(names) && json_array_size(rows) < limit; i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (strcmp(name, next) <= 0)
            continue;
        next = name;
        json_array_append_new(rows, describe_listed(request, name));
    }
    reply_json(&request->reply, MHD_HTTP_OK,
               json_pack("{s:o, s:s, s:b}", "data", rows, "next", next, "has_more",
                         i < json_array_size(names)));
    json_decref(names);
}

void models_index(struct request *request) {
    request_read(request, read_index, NULL);
}

static void read_model(struct request *request) {
    struct error error;
    reply_with_model(request, registry_describe(registry_of(request), request->model, &error),
                     &error);
}

void models_get(struct request *request) {
    if (models_check_name(request))
        request_read(request, read_model, NULL);
}

/* Changing */

static json_t *add_version(struct request *request, const struct model_reference *reference,
                           struct error *error) {
    const struct daemon *daemon = request->api->daemon;
    struct weights_source source = {0};
    struct loan loan = {daemon->serving, "the version"};
    serving_start_loan(&loan);
    json_t *model = NULL;
    if (weights_source_open(&source, reference, daemon->roots, daemon->registry, error))
        model = registry_add(daemon->registry, request->model,
                             &(struct new_version){source.checkpoint, reference->job,
                                                   source.metrics, .replaces = ANY_VERSION},
                             error);
    weights_source_close(&source);
    struct error refusal;
    if (!serving_end_loan(&loan, &refusal) && !model)
        *error = refusal;
    return model;
}

static json_t *apply_put(struct request *request, json_t *body, struct error *error) {
    struct model_reference reference = {0};
    if (json_is_object(body) && !model_reference_read(&reference, body, "", error))
        return NULL;
    if (reference.job)
        return add_version(request, &reference, error);
    if (reference.version && !reference.model)
        return registry_restore(registry_of(request), request->model, reference.version, error);
    error_set(error, ERROR_BAD_SPEC, "expected an object with a \"job\" or a \"version\"");
    error_set_hint(error, "{\"job\": ID} adds a version, and {\"version\": N} goes back to one");
    return NULL;
}

static void put(struct request *request) {
    json_t *body = request_parse_body(request, JSON_SETTINGS);
    struct error error;
    if (body)
        reply_with_model(request, apply_put(request, body, &error), &error);
    json_decref(body);
}

void models_put(struct request *request) {
    if (models_check_name(request))
        request_work(request, POOL_FILES, put, NULL);
}

static void remove_model(struct request *request) {
    struct error error;
    reply_with_model(request,
                     registry_delete(registry_of(request), request->model,
                                     (size_t)request->query.version, &error),
                     &error);
}

void models_delete(struct request *request) {
    if (models_check_name(request))
        request_work(request, POOL_FILES, remove_model, NULL);
}

/* Named models: finding one that an argument names, and the commands `models`, `publish` and
 * `rollback`. */
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "command.h"

#define MODEL_PREFIX "model:"

static const char *without_prefix(const char *name) {
    return text_after(name, MODEL_PREFIX) ? name + strlen(MODEL_PREFIX) : name;
}

static struct url url_of(const char *name) {
    struct url url = {"/v1/models/"};
    url_add(&url, without_prefix(name));
    return url;
}

bool model_take(struct invocation *call, const char *argument) {
    const char *name = text_after(argument, MODEL_PREFIX), *at = strchr(argument, '@');
    if (!name)
        return false;
    call->model = phrase_format("%.*s", (int)strcspn(name, "@"), name);
    call->model_version = at ? at + 1 : NULL;
    return true;
}

struct url weights_url(const struct invocation *call, const char *rest) {
    if (call->job)
        return job_url(call, rest);
    struct url url = url_of(call->model.text);
    text_append(url.text, sizeof url.text, "%s", rest);
    url_add_parameter(&url, "version", call->model_version);
    return url;
}

/* Showing */

static json_t *describe_version(const json_t *model, const json_t *version) {
    const bool is_current = json_members_equal(model, version, "version");
    return json_pack("{s:o, s:s, s:O?, s:s, s:o}", "version",
                     json_sprintf("%s%s", phrase_member(version, "version").text,
                                  is_current ? " (current)" : ""),
                     "job", member_text(version, "job"), "step", json_object_get(version, "step"),
                     "created", phrase_time(member_number(version, "created_at")).text, "scores",
                     json_text(phrase_member(version, "metrics").text));
}

static void show_model(const struct invocation *call, const json_t *model) {
    if (call->json) {
        say_json(model, true);
        return;
    }
    const json_t *versions = json_object_get(model, "versions");
    json_t *rows = json_array();
    for (size_t i = 0; i < json_array_size(versions); i++)
        json_array_append_new(rows, describe_version(model, json_array_get(versions, i)));
    say_table(rows);
    json_decref(rows);
}

static bool list_models(struct invocation *call, struct error *error) {
    json_t *models = json_array(), *rows = json_array();
    const bool ok =
        client_list(&call->client, &(struct url){"/v1/models"}, SIZE_MAX, models, error);
    for (size_t i = 0; i < json_array_size(models); i++) {
        const json_t *model = json_array_get(models, i),
                     *history = json_object_get(model, "history");
        const json_t *last = json_array_get(history, json_array_size(history) - 1);
        json_array_append_new(
            rows, json_pack("{s:s, s:O?, s:o, s:s, s:O*}", "name", member_text(model, "name"),
                            "current", json_object_get(model, "version"), "versions",
                            json_size(json_array_size(json_object_get(model, "versions"))),
                            "changed", phrase_time(member_number(last, "time")).text, "error",
                            json_object_get(json_object_get(model, "error"), "message")));
    }
    if (ok && call->json)
        say_json(models, true);
    else if (ok && json_array_size(rows) == 0)
        note("no models");
    else if (ok)
        say_table(rows);
    json_decref(rows);
    json_decref(models);
    return ok;
}

bool command_models(struct invocation *call, struct error *error) {
    if (!call->arguments[0])
        return list_models(call, error);
    json_t *model;
    if (!client_send(&call->client, &(struct http_request){.url = url_of(call->arguments[0])},
                     &model, error))
        return false;
    show_model(call, model);
    json_decref(model);
    return true;
}

/* Changing */

/* Takes `change`. */
static bool put(struct invocation *call, const char *name, json_t *change, struct error *error) {
    char *body = json_print(change, false);
    const struct http_request request = {"PUT", url_of(name), body,
                                         .content_type = "application/json"};
    json_t *model = NULL;
    const bool ok = client_send(&call->client, &request, &model, error);
    if (ok && call->json)
        say_json(model, true);
    else if (ok)
        say("%s is at version %s", member_text(model, "name"),
            phrase_member(model, "version").text);
    json_decref(model);
    json_decref(change);
    free(body);
    return ok;
}

static json_t *number_or_word(const char *text) {
    const bool is_number = *text && strlen(text) < 19 && !text[strspn(text, "0123456789")];
    return is_number ? json_integer(strtoll(text, NULL, 10)) : json_text(text);
}

json_t *weights_reference(const struct invocation *call) {
    const char *checkpoint = call->options[OPTION_CHECKPOINT], *version = call->model_version;
    return json_pack("{s:o, s:o*, s:o*}", call->job ? "job" : "model",
                     json_text(call->job ? member_text(call->job, "id") : call->model.text),
                     "checkpoint", checkpoint ? number_or_word(checkpoint) : NULL, "version",
                     version ? number_or_word(version) : NULL);
}

bool command_publish(struct invocation *call, struct error *error) {
    return put(call, call->arguments[1], weights_reference(call), error);
}

static bool has_version(const json_t *list, const json_t *change) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_members_equal(json_array_get(list, i), change, "version"))
            return true;
    return false;
}

/* The changes that led to the current version, without those that were rolled back or deleted. */
static json_t *list_standing_changes(const json_t *model) {
    const json_t *history = json_object_get(model, "history");
    json_t *standing = json_array();
    for (size_t i = 0; i < json_array_size(history); i++) {
        json_t *change = json_array_get(history, i);
        while (has_version(standing, change))
            json_array_remove(standing, json_array_size(standing) - 1);
        json_array_append(standing, change);
    }
    for (size_t i = json_array_size(standing); i-- > 0;)
        if (!has_version(json_object_get(model, "versions"), json_array_get(standing, i)))
            json_array_remove(standing, i);
    return standing;
}

static bool find_earlier_version(struct invocation *call, json_t **version, struct error *error) {
    json_t *model;
    if (!client_send(&call->client, &(struct http_request){.url = url_of(call->arguments[0])},
                     &model, error))
        return false;
    json_t *standing = list_standing_changes(model);
    *version = json_incref(
        json_object_get(json_array_get(standing, json_array_size(standing) - 2), "version"));
    json_decref(standing);
    json_decref(model);
    if (*version)
        return true;
    call->client.status = STATUS_REFUSED;
    return fail(error, ERROR_NOT_FOUND, "the model has no version before its current one");
}

bool command_rollback(struct invocation *call, struct error *error) {
    json_t *version = call->arguments[1] ? number_or_word(call->arguments[1]) : NULL;
    return (version || find_earlier_version(call, &version, error)) &&
           put(call, call->arguments[0], json_pack("{s:o}", "version", version), error);
}

/* The route table, and matching a request against it. Loop thread. */
#include "api/routes.h"

#include <string.h>

#include "api/auth.h"
#include "base/memory.h"
#include "base/text.h"

#define PAGED (QUERY_AFTER | QUERY_LIMIT)
#define PREDICTING (QUERY_OUTPUT | QUERY_THRESHOLD)

enum {
    DOWNLOADS_MAX = 640,
    /* Downloads may take one in so many descriptors, or half of them with their connections. */
    DOWNLOADS_SHARE = 4,
};

static const struct route routes[] = {
    {"POST", "/v1/jobs", jobs_submit, ACCESS_FULL, QUERY_DRY_RUN, NEEDS_STORE},
    {"GET", "/v1/jobs", jobs_list, ACCESS_READ,
     PAGED | QUERY_STATE | QUERY_LABEL | QUERY_NAME | QUERY_PARENT | QUERY_SORT},
    {"GET", "/v1/jobs/{id}", jobs_get, ACCESS_READ, QUERY_WAIT},
    {"PATCH", "/v1/jobs/{id}", jobs_patch, ACCESS_FULL, 0, NEEDS_STORE},
    {"DELETE", "/v1/jobs/{id}", jobs_delete, ACCESS_FULL, QUERY_PURGE, NEEDS_STORE},
    {"POST", "/v1/jobs/{id}/cancel", jobs_cancel, ACCESS_FULL, 0},
    {"POST", "/v1/jobs/{id}/pause", jobs_pause, ACCESS_FULL, 0, NEEDS_STORE},
    {"POST", "/v1/jobs/{id}/resume", jobs_resume, ACCESS_FULL, 0, NEEDS_STORE},
    {"GET", "/v1/jobs/{id}/metrics", metrics_list, ACCESS_READ,
     PAGED | QUERY_SPLIT | QUERY_NAMES | QUERY_MAX_POINTS | QUERY_FORMAT},
    {"GET", "/v1/jobs/{id}/events", events_list, ACCESS_READ, PAGED | QUERY_WAIT},
    {"GET", "/v1/jobs/{id}/trials", trials_list, ACCESS_READ, PAGED},
    {"GET", "/v1/jobs/{id}/profile", profile_get, ACCESS_READ, 0},
    {"GET", "/v1/jobs/{id}/checkpoints", checkpoints_list, ACCESS_READ, PAGED},
    {"GET", "/v1/jobs/{id}/checkpoints/{checkpoint}", checkpoints_download, ACCESS_READ, 0,
     NEEDS_DOWNLOAD},
    {"GET", "/v1/jobs/{id}/export", export_get, ACCESS_READ, QUERY_EXPORT_FORMAT | QUERY_CHECKPOINT,
     NEEDS_DOWNLOAD},
    {"POST", "/v1/jobs/{id}/predict", predict_post, ACCESS_READ, QUERY_CHECKPOINT | PREDICTING,
     NEEDS_FILE, BODY_LARGE},
    {"GET", "/v1/jobs/{id}/report", report_get, ACCESS_READ, QUERY_SPLIT | QUERY_CHECKPOINT,
     NEEDS_FILE},
    {"GET", "/v1/jobs/{id}/predictions", predictions_get, ACCESS_READ, 0, NEEDS_DOWNLOAD},
    {"GET", "/v1/events", events_list, ACCESS_READ, PAGED | QUERY_WAIT},
    {"GET", "/v1/models", models_index, ACCESS_READ, QUERY_AFTER_NAME | QUERY_LIMIT},
    {"GET", "/v1/models/{model}", models_get, ACCESS_READ, 0},
    {"PUT", "/v1/models/{model}", models_put, ACCESS_FULL, 0, NEEDS_STORE},
    {"DELETE", "/v1/models/{model}", models_delete, ACCESS_FULL, QUERY_VERSION},
    {"GET", "/v1/models/{model}/export", export_get, ACCESS_READ,
     QUERY_EXPORT_FORMAT | QUERY_VERSION, NEEDS_DOWNLOAD},
    {"POST", "/v1/models/{model}/predict", predict_post, ACCESS_READ, QUERY_VERSION | PREDICTING,
     NEEDS_FILE, BODY_LARGE},
    {"GET", "/v1/uploads", uploads_index, ACCESS_READ, QUERY_AFTER_NAME | QUERY_LIMIT},
    {"GET", "/v1/uploads/{name}", uploads_get, ACCESS_READ, 0, NEEDS_DOWNLOAD},
    {"PUT", "/v1/uploads/{name}", uploads_put, ACCESS_FULL, 0, .body_kind = BODY_UPLOAD},
    {"DELETE", "/v1/uploads/{name}", uploads_delete, ACCESS_FULL, 0},
    {"GET", "/v1/info", info_get, ACCESS_READ, 0},
    {"GET", "/v1/openapi.json", openapi_get, ACCESS_NONE, 0},
    {"GET", "/metrics", prometheus_get, ACCESS_READ, 0},
    {"GET", "/healthz", info_health, ACCESS_NONE, 0, NEEDS_STORE},
    {"GET", "/", dashboard_index, ACCESS_NONE, 0},
    {"GET", "/web/{name}", dashboard_file, ACCESS_NONE, 0},
};

/* The route of a request that matches no row. It is always refused, and counted under these names.
 */
static const struct route no_route = {"other", "other", .access = ACCESS_READ};

/* Copies the segments that match {id}, {checkpoint} and {model} into the request. {name} matches
 * all the rest of the path. The last two may be too long, so that a handler can say what is wrong.
 */
static bool path_matches(const char *pattern, const char *path, struct request *request) {
    while (*pattern) {
        if (*pattern != '{') {
            if (*pattern++ != *path++)
                return false;
            continue;
        }
        if (strcmp(pattern, "{name}") == 0) {
            text_format(request->name, sizeof request->name, "%s", path);
            return *path != '\0';
        }
        const bool is_model = text_after(pattern, "{model}") != NULL;
        char *segment = is_model                      ? request->model
                        : text_after(pattern, "{id}") ? request->id
                                                      : request->checkpoint;
        size_t length = strcspn(path, "/");
        if (length == 0 || (length > SEGMENT_MAX && !is_model))
            return false;
        text_format(segment, SEGMENT_MAX + 1 + is_model, "%.*s", (int)length, path);
        path += length;
        pattern += strcspn(pattern, "/");
    }
    return *path == '\0';
}

/* Returns NULL if no row matches. `allowed` then lists the methods that the path does take. */
static const struct route *find_route(struct request *request, const char *method, const char *path,
                                      char *allowed, size_t size) {
    if (strcmp(method, "HEAD") == 0)
        method = "GET"; /* libmicrohttpd leaves out the body */
    for (const struct route *route = routes; route < routes + COUNT_OF(routes); route++) {
        if (!path_matches(route->pattern, path, request))
            continue;
        if (strcmp(route->method, method) == 0)
            return route;
        text_append(allowed, size, "%s%s%s", *allowed ? ", " : "", route->method,
                    strcmp(route->method, "GET") == 0 ? ", HEAD" : "");
    }
    return NULL;
}

static enum MHD_Result on_parameter(void *context, enum MHD_ValueKind kind, const char *name,
                                    size_t name_size, const char *value, size_t value_size) {
    (void)kind;
    struct request *request = context;
    value = value ? value : "";
    struct error error;
    if (strlen(name) != name_size || strlen(value) != value_size)
        error_set_key(&error, "", name, "holds a zero byte");
    else if (!*name || query_add(&request->query, request->route->parameters, name, value, &error))
        return MHD_YES;
    reply_refuse_with(&request->reply, REFUSE_BAD_PARAMETER, &error);
    return MHD_NO;
}

void route_request(struct request *request, const char *method, const char *path, bool holds_zero) {
    char allowed[64] = "";
    const struct route *route = find_route(request, method, path, allowed, sizeof allowed);
    request->route = route ? route : &no_route;
    if (!auth_check(request, request->route->access))
        return;
    if (route)
        MHD_get_connection_values_n(request->connection, MHD_GET_ARGUMENT_KIND, on_parameter,
                                    request);
    if (request->reply.status)
        return;
    if (holds_zero) {
        reply_refuse(&request->reply, REFUSE_BAD_PARAMETER, "the URL holds a zero byte");
    } else if (!route && *allowed) {
        reply_refuse(&request->reply, REFUSE_METHOD, "%s takes %s, not %s", path, allowed, method);
        reply_header(&request->reply, MHD_HTTP_HEADER_ALLOW, "%s", allowed);
    } else if (!route) {
        reply_refuse(&request->reply, REFUSE_NOT_FOUND, "there is no route %s", path);
    }
}

static bool take_download_slot(struct request *request) {
    size_t most = size_min(DOWNLOADS_MAX, clients_descriptor_limit() / DOWNLOADS_SHARE);
    return request_take_slot(request, &request->api->downloads, most, "downloads");
}

void route_start(struct request *request) {
    enum need need = request->route->need;
    if (need == NEEDS_DOWNLOAD && !take_download_slot(request))
        return;
    if ((need == NEEDS_DOWNLOAD || need == NEEDS_FILE) && !request_count_file(request))
        return;
    if (need == NEEDS_STORE && !request->query.dry_run)
        request_check_store(request, request->route->handler);
    else
        request->route->handler(request);
}

/* The routes, and who may use them.
 *
 * To add one, write its handler in a file of its own, declare it at the end of this header, and
 * give it a row in the table in routes.c. request.h says what a handler can do. */
#pragma once

#include "api/request.h"

enum {
    LARGE_MAX_BYTES = 64 << 20 /* of a BODY_LARGE */
};

enum body_kind {
    BODY_SMALL,  /* JSON, such as a spec */
    BODY_LARGE,  /* examples to predict for */
    BODY_UPLOAD, /* a file, which is written block by block as it arrives */
};

/* What a route's requests need before their handler runs. */
enum need {
    NEEDS_NOTHING,
    NEEDS_STORE,    /* the store's files in place, so that a change survives a restart */
    NEEDS_FILE,     /* a descriptor for a file, beside that of the connection */
    NEEDS_DOWNLOAD, /* the same, and a slot among the downloads */
};

struct route {
    const char *method;
    const char *pattern;
    request_step *handler;
    enum access access;
    unsigned parameters; /* the set of `enum parameter` that its query may have */
    enum need need;
    enum body_kind body_kind;
};

/* Finds the route, checks the token and reads the path and the query. It always sets the request's
 * route, and also its reply if it is refused. `holds_zero` says that the path or the query was sent
 * with a zero byte. */
void route_request(struct request *request, const char *method, const char *path, bool holds_zero);
/* The first step once the whole request has arrived. It provides what the route needs, and then
 * runs the route's handler. */
request_step route_start;

/* The handlers, a file for each resource. */
request_step jobs_submit;
request_step jobs_list, jobs_get;
request_step jobs_cancel, jobs_pause, jobs_resume, jobs_patch, jobs_delete;
request_step metrics_list;
request_step events_list;
request_step trials_list;
request_step profile_get;
request_step checkpoints_list, checkpoints_download;
request_step export_get, predict_post;
request_step report_get;
request_step predictions_get;
request_step models_index, models_get, models_put, models_delete;
request_step uploads_index, uploads_get, uploads_put, uploads_delete;
request_step prometheus_get;
request_step dashboard_index, dashboard_file;
request_step openapi_get;
request_step info_get, info_health;

/* Whether the model in the path has a valid name. If not, it replies so. */
bool models_check_name(struct request *request);

/* These run before the handler of a BODY_UPLOAD: the first when its headers have arrived, and the
 * second whenever a block of its body is full. */
request_step uploads_begin, uploads_drain;

/* The routes, and who may use them. */
#pragma once

#include "api/request.h"

enum {
    LARGE_MAX_BYTES = 64 << 20 /* of a BODY_LARGE */
};

enum body_kind {
    BODY_SMALL,  /* JSON, such as a spec */
    BODY_LARGE,  /* examples */
    BODY_UPLOAD, /* never all in memory */
};

/* What a route's requests need before their handler runs. */
enum need {
    NEEDS_NOTHING,
    NEEDS_STORE,    /* its files are in place, so a change will be there at the next start */
    NEEDS_FILE,     /* a descriptor beside that of the connection */
    NEEDS_DOWNLOAD, /* the same, and a place among the downloads */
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
/* The first step of a request that is whole: sees to what its route needs, and runs its handler. */
request_step route_start;

/* The handlers, a file for each resource. */
request_step jobs_submit;
request_step jobs_list, jobs_get;
request_step jobs_cancel, jobs_pause, jobs_resume, jobs_patch, jobs_delete;
request_step metrics_list;
request_step events_list;
request_step profile_get;
request_step checkpoints_list, checkpoints_download;
request_step export_get, predict_post;
request_step uploads_index, uploads_get, uploads_put, uploads_delete;
request_step prometheus_get;
request_step dashboard_index, dashboard_file;
request_step openapi_get;
request_step info_get, info_health;

/* Before an upload's handler: once its headers are there, and whenever its block is full. */
request_step uploads_begin, uploads_drain;

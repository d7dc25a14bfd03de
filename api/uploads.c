/* /v1/uploads. The body of a PUT is collected in the request and written a block at a time. The
 * connection is not read while a block is being written, so a slow disk slows the client down. */
#include "api/routes.h"

#include "base/text.h"
#include "daemon/files/uploads.h"

enum {
    CONCURRENT_UPLOADS_MAX = 32,
    UPLOADS_DEFAULT = 1000,
    UPLOADS_MAX = 10000,
};

static const struct roots *roots_of(const struct request *request) {
    return request->api->daemon->roots;
}

static void work_on_files(struct request *request, request_step *work) {
    request_work(request, POOL_FILES, work, NULL);
}

static bool check_name(struct request *request) {
    struct error error;
    if (upload_name_check(request->name, &error))
        return true;
    error_locate(&error, "", "name");
    reply_refuse_with(&request->reply, REFUSE_BAD_PARAMETER, &error);
    return false;
}

/* PUT */

struct upload_state {
    struct upload *upload;
};

static void upload_state_done(void *context) {
    struct upload_state *state = context;
    upload_free(state->upload);
}

static const struct state_type upload_state_type = {sizeof(struct upload_state), upload_state_done,
                                                    .blocks = true};

static void fail_upload(struct request *request, const struct error *error) {
    reply_error(&request->reply, error);
    request_release(request);
}

static void begin(struct request *request) {
    struct upload_state *state = request_new_state(request, &upload_state_type);
    struct error error;
    state->upload = upload_begin(roots_of(request), request->api->daemon->disk, request->name,
                                 request->declared_bytes, &error);
    if (!state->upload)
        fail_upload(request, &error);
}

void uploads_begin(struct request *request) {
    const char *type = request_header(request, MHD_HTTP_HEADER_CONTENT_TYPE);
    if (type && text_after(type, "multipart/form-data"))
        reply_refuse(&request->reply, REFUSE_BAD_PARAMETER,
                     "the body is a form; send the file itself, as curl -T does");
    else if (request_header(request, MHD_HTTP_HEADER_CONTENT_RANGE))
        reply_refuse(
            &request->reply, REFUSE_BAD_PARAMETER,
            "an upload cannot be sent in parts; send the whole file, without Content-Range");
    else if (check_name(request) &&
             request_take_slot(request, &request->api->uploads, CONCURRENT_UPLOADS_MAX,
                               "uploads arriving") &&
             request_count_file(request))
        work_on_files(request, begin);
}

static void append(struct request *request) {
    struct upload_state *state = request->state;
    struct error error;
    if (!upload_append(state->upload, request->body, request->body_bytes, &error))
        fail_upload(request, &error);
    request->body_bytes = 0;
}

void uploads_drain(struct request *request) {
    work_on_files(request, append);
}

static void publish(struct request *request) {
    append(request);
    if (request->reply.status)
        return;
    struct upload_state *state = request->state;
    struct error error;
    bool replaced;
    json_t *description = upload_publish(state->upload, &replaced, &error);
    if (!description) {
        fail_upload(request, &error);
        return;
    }
    request_release(request);
    reply_json(&request->reply, replaced ? MHD_HTTP_OK : MHD_HTTP_CREATED, description);
    reply_header(&request->reply, MHD_HTTP_HEADER_LOCATION, "%s", request->name);
}

void uploads_put(struct request *request) {
    work_on_files(request, publish);
}

/* GET, DELETE and the list */

static void refuse_missing(struct request *request) {
    reply_refuse(&request->reply, REFUSE_NOT_FOUND, "there is no upload %s", request->name);
}

static void send_upload(struct request *request) {
    const struct opener *opener = &roots_of(request)->opener;
    struct error error;
    int fd;
    if (opener->open(opener->context, path_format(UPLOAD_PREFIX "%s", request->name).text, &fd,
                     &error))
        reply_attachment(&request->reply, fd, request->name);
    else if (error.code == ERROR_NOT_FOUND)
        refuse_missing(request);
    else
        reply_error(&request->reply, &error);
}

void uploads_get(struct request *request) {
    if (check_name(request))
        request_read(request, send_upload, NULL);
}

static void remove_upload(struct request *request) {
    struct error error;
    json_t *description = upload_describe(roots_of(request), request->name);
    if (!description)
        refuse_missing(request);
    else if (file_remove(roots_upload(roots_of(request), request->name).text, &error))
        reply_json(&request->reply, MHD_HTTP_OK, json_incref(description));
    else
        reply_error(&request->reply, &error);
    json_decref(description);
}

void uploads_delete(struct request *request) {
    if (check_name(request))
        work_on_files(request, remove_upload);
}

static void read_list(struct request *request) {
    const char *next =
        request->query.after_name ? json_string_value(request->query.after_name) : "";
    struct error error;
    bool has_more;
    json_t *rows =
        uploads_list(roots_of(request), next,
                     query_limit(&request->query, UPLOADS_DEFAULT, UPLOADS_MAX), &has_more, &error);
    if (!rows) {
        reply_error(&request->reply, &error);
        return;
    }
    size_t count = json_array_size(rows);
    if (count)
        next = json_string_value(json_object_get(json_array_get(rows, count - 1), "name"));
    reply_json(&request->reply, MHD_HTTP_OK,
               json_pack("{s:o, s:s, s:b}", "data", rows, "next", next, "has_more", has_more));
}

void uploads_index(struct request *request) {
    request_read(request, read_list, NULL);
}

/* /v1/uploads. A body gathers in the request a block at a time. While a block is being written the
 * connection is not read, so a slow disk slows the client down. */
#include "api/routes.h"

#include "base/text.h"
#include "daemon/files/uploads.h"

enum {
    ARRIVING_MAX = 32,
    UPLOADS_USUAL = 1000,
    UPLOADS_MAX = 10000,
};

static const struct roots *roots_of(const struct request *request) {
    return request->api->daemon->roots;
}

static void work_on_files(struct request *request, request_step *work) {
    request_work(request, POOL_FILES, work, NULL);
}

static bool check_name(struct request *request) {
    if (upload_name_check(request->name, &request->error))
        return true;
    error_locate(&request->error, "", "name");
    reply_refuse_with(&request->reply, REFUSE_BAD_PARAMETER, &request->error);
    return false;
}

/* PUT */

static void begin(struct request *request) {
    request->upload = upload_begin(roots_of(request), request->api->daemon->disk, request->name,
                                   request->declared_bytes, &request->error);
    if (!request->upload)
        reply_error(&request->reply, &request->error);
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
             request_take_place(request, &request->api->uploads, ARRIVING_MAX,
                                "uploads arriving") &&
             request_count_file(request))
        work_on_files(request, begin);
}

static void end(struct request *request) {
    upload_free(request->upload);
    request->upload = NULL;
}

static void append(struct request *request) {
    if (!upload_append(request->upload, request->body, request->body_bytes, &request->error)) {
        reply_error(&request->reply, &request->error);
        end(request);
    }
    request->body_bytes = 0;
}

void uploads_drain(struct request *request) {
    work_on_files(request, append);
}

static void publish(struct request *request) {
    append(request);
    if (!request->upload)
        return;
    bool replaced;
    json_t *description = upload_publish(request->upload, &replaced, &request->error);
    end(request);
    if (!description) {
        reply_error(&request->reply, &request->error);
        return;
    }
    reply_json(&request->reply, replaced ? MHD_HTTP_OK : MHD_HTTP_CREATED, description);
    reply_header(&request->reply, MHD_HTTP_HEADER_LOCATION, "%s", request->name);
}

void uploads_put(struct request *request) {
    work_on_files(request, publish);
}

/* The rest */

static void refuse_missing(struct request *request) {
    reply_refuse(&request->reply, REFUSE_NOT_FOUND, "there is no upload %s", request->name);
}

static void send_upload(struct request *request) {
    const struct opener *opener = &roots_of(request)->opener;
    int fd;
    if (opener->open(opener->context, path_format(UPLOAD_PREFIX "%s", request->name).text, &fd,
                     &request->error))
        reply_attachment(&request->reply, fd, request->name);
    else if (request->error.code == ERROR_NOT_FOUND)
        refuse_missing(request);
    else
        reply_error(&request->reply, &request->error);
}

void uploads_get(struct request *request) {
    if (check_name(request))
        request_read(request, send_upload, NULL);
}

static void remove_upload(struct request *request) {
    json_t *description = upload_describe(roots_of(request), request->name);
    if (!description)
        refuse_missing(request);
    else if (file_remove(roots_upload(roots_of(request), request->name).text, &request->error))
        reply_json(&request->reply, MHD_HTTP_OK, json_incref(description));
    else
        reply_error(&request->reply, &request->error);
    json_decref(description);
}

void uploads_delete(struct request *request) {
    if (check_name(request))
        work_on_files(request, remove_upload);
}

static void read_list(struct request *request) {
    const char *next =
        request->query.after_name ? json_string_value(request->query.after_name) : "";
    bool has_more;
    json_t *rows = uploads_list(roots_of(request), next,
                                query_limit(&request->query, UPLOADS_USUAL, UPLOADS_MAX), &has_more,
                                &request->error);
    if (!rows) {
        reply_error(&request->reply, &request->error);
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

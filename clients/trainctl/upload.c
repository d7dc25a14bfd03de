/* The command `upload`. A folder is first packed into a temporary file, which has no name and so
 * does not outlive the program. */
#include "upload.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum {
    HTTP_TOO_LARGE = 413
};

bool upload_check_daemon(struct invocation *call, struct error *error) {
    json_t *page = NULL;
    const bool ok = client_send(
        &call->client, &(struct http_request){.url = {"/v1/uploads?limit=1"}}, &page, error);
    json_decref(page);
    return ok;
}

static bool send_upload(struct invocation *call, const char *name, FILE *file, json_t **upload,
                        struct error *error) {
    struct http_request request = {"PUT", {"/v1/uploads/"}, .source = file};
    url_add(&request.url, name);
    if (client_send(&call->client, &request, upload, error))
        return true;
    if (call->client.http_status == HTTP_TOO_LARGE)
        return fail_hint(error, "start traind with a larger --upload-limit");
    if (!call->arguments[1] && strcmp(member_text(call->client.refusal, "param"), "name") == 0)
        return fail_hint(error, "give it another name: trainctl %s %s NAME", call->command,
                         strcmp(call->command, "pull") == 0 ? "ORG/NAME" : "FILE");
    return false;
}

/* /tmp comes last because it is often held in memory. */
static const char *temporary_folder(void) {
    const char *chosen = getenv("TMPDIR");
    return chosen && *chosen ? chosen : access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

/* Returns the archive, ready to be read. */
static FILE *pack(const struct packing_list *list, struct error *error) {
    struct path path = path_format("%s/trainctl-XXXXXX", temporary_folder());
    const int fd = mkstemp(path.text);
    FILE *file = fd >= 0 && unlink(path.text) == 0 ? fdopen(fd, "w+") : NULL;
    if (!file) {
        error_set_errno(error, errno, "cannot write %s", path.text);
    } else if (archive_write_stream(file, path.text, list->entries, list->count, error)) {
        rewind(file);
        return file;
    } else {
        fclose(file);
    }
    if (!file || error->code == ERROR_DISK_FULL)
        error_set_hint(error, "set TMPDIR to a folder with room for the archive");
    return NULL;
}

bool upload_archive(struct invocation *call, const char *name, const struct packing_list *list,
                    json_t **upload, struct error *error) {
    FILE *file = pack(list, error);
    if (!file)
        return false;
    const char *dot = strrchr(name, '.');
    const struct path full =
        path_format("%s%s", name, dot && strcasecmp(dot, ".zip") == 0 ? "" : ".zip");
    const bool ok = send_upload(call, full.text, file, upload, error);
    fclose(file);
    return ok;
}

void upload_show(const struct invocation *call, const json_t *upload) {
    if (call->json)
        say_json(upload, true);
    else
        say("%s", member_text(upload, "path"));
}

struct path upload_name_of(const char *path) {
    struct path whole = path_format("%.*s", (int)path_trimmed_length(path), path), real;
    const char *name = basename(whole.text);
    if ((strcmp(name, ".") == 0 || strcmp(name, "..") == 0) && realpath(path, real.text))
        name = basename(real.text);
    return path_format("%s", name);
}

static bool upload_folder(struct invocation *call, const char *path, const char *name,
                          json_t **upload, struct error *error) {
    struct packing_list list = {0};
    const bool ok = upload_check_daemon(call, error) &&
                    packing_list_add_folder(&list, path, error) &&
                    upload_archive(call, name, &list, upload, error);
    packing_list_done(&list);
    return ok;
}

static bool upload_file(struct invocation *call, const char *path, const char *name,
                        json_t **upload, struct error *error) {
    FILE *file;
    if (!input_open(path, &file, error))
        return false;
    const bool ok = send_upload(call, name, file, upload, error);
    input_close(file);
    return ok;
}

bool upload_path(struct invocation *call, const char *path, const char *name, json_t **upload,
                 struct error *error) {
    struct stat status;
    const bool is_folder =
        strcmp(path, "-") != 0 && stat(path, &status) == 0 && S_ISDIR(status.st_mode);
    return (is_folder ? upload_folder : upload_file)(call, path, name, upload, error);
}

bool command_upload(struct invocation *call, struct error *error) {
    const char *path = call->arguments[0], *given = call->arguments[1];
    if (!given && strcmp(path, "-") == 0)
        return fail(error, ERROR_BAD_SPEC, "an upload from standard input needs a NAME");
    json_t *upload;
    if (!upload_path(call, path, given ? given : upload_name_of(path).text, &upload, error))
        return false;
    upload_show(call, upload);
    json_decref(upload);
    return true;
}

struct path upload_safe_name(const char *file_name) {
    enum {
        UPLOAD_NAME_BYTES = 190 /* leaves room for ".zip" within the daemon's limit */
    };
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_";
    const size_t length = strlen(file_name);
    struct path name = path_format(
        "%s", file_name + (length > UPLOAD_NAME_BYTES ? length - UPLOAD_NAME_BYTES : 0));
    for (char *at = name.text; *at; at++)
        if (!strchr(allowed, *at) || (*at == '.' && at == name.text))
            *at = '_';
    return name;
}

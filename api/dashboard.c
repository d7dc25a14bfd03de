/* / and /web/: the files of clients/web. They hold no data, so they need no token. Loop thread. */
#include "api/routes.h"

#include <string.h>

#include "api/embedded.h"
#include "base/memory.h"
#include "base/text.h"

/* Nothing from another origin, nothing inline, no markup from strings, and no framing. */
static const char policy[] =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'";

static const struct {
    const char *extension;
    const char *content_type;
} types[] = {
    {".html", "text/html; charset=utf-8"},
    {".css", "text/css; charset=utf-8"},
    {".js", "text/javascript; charset=utf-8"},
    {".json", "application/json"},
    {".svg", "image/svg+xml"},
};

static const char *content_type_of(const char *name) {
    const char *extension = strrchr(name, '.');
    for (size_t i = 0; extension && i < COUNT_OF(types); i++)
        if (strcmp(extension, types[i].extension) == 0)
            return types[i].content_type;
    return "application/octet-stream";
}

static void send_file(struct reply *reply, const char *name) {
    const struct embedded_file *file = dashboard_files;
    while (file->name && strcmp(file->name, name) != 0)
        file++;
    if (!file->name) {
        reply_refuse(reply, REFUSE_NOT_FOUND, "the dashboard has no file %s", name);
        return;
    }
    char *copy = memcpy(memory_new(file->size_bytes + 1, 1), file->bytes, file->size_bytes);
    reply_text(reply, content_type_of(name), copy, file->size_bytes);
    reply_header(reply, MHD_HTTP_HEADER_CONTENT_SECURITY_POLICY, "%s", policy);
}

/* What the page has to know before anybody has signed in. */
static void send_settings(struct request *request) {
    json_t *examples = json_array();
    for (const struct embedded_file *file = dashboard_files; file->name; file++) {
        const char *example = text_after(file->name, "examples/");
        if (example)
            json_array_append_new(examples, json_string(example));
    }
    bool needs_token = !request->local && !request->api->no_auth;
    reply_json(&request->reply, MHD_HTTP_OK,
               json_pack("{s:b, s:o}", "needs_token", needs_token, "examples", examples));
}

void dashboard_index(struct request *request) {
    send_file(&request->reply, "index.html");
}

void dashboard_file(struct request *request) {
    if (strcmp(request->name, "settings.json") == 0)
        send_settings(request);
    else
        send_file(&request->reply, request->name);
}

/* GET /v1/jobs/{id}/export, and a named model's. The whole file is written before any of it is
 * sent, so that a failure can still be reported. By then it has been unlinked, so it disappears
 * when the response ends. */
#include "api/routes.h"

#include <inttypes.h>
#include <unistd.h>

#include "api/checkpoints.h"
#include "checkpoint/weights_export.h"
#include "predict/hub_export.h"
#include "predict/onnx_export.h"

static void export_done(void *state) {
    requested_checkpoint_done(state);
}

static const struct state_type export_type = {sizeof(struct requested_checkpoint), export_done,
                                              .blocks = true};

static const struct checkpoint *checkpoint_of(const struct request *request) {
    const struct requested_checkpoint *checkpoint = request->state;
    return checkpoint->opened;
}

static const struct {
    const char *ending;
    size_t (*count_bytes)(const struct checkpoint *checkpoint);
    /* NULL for safetensors, which is written to a path. */
    bool (*write)(const struct checkpoint *checkpoint, int fd, struct error *error);
} formats[] = {
    [EXPORT_SAFETENSORS] = {"safetensors", weights_export_bytes},
    [EXPORT_ONNX] = {"onnx", weights_export_bytes, onnx_export},
    [EXPORT_HUGGINGFACE] = {"huggingface.zip", weights_export_bytes, hub_export_folder},
    [EXPORT_PEFT] = {"peft.zip", hub_export_adapter_bytes, hub_export_adapter},
};

/* These two leave `*fd` for the caller to close, even if they fail. */
static bool make_safetensors(const struct request *request, int *fd, struct error *error) {
    struct path path = temporary_path(request->api->daemon->state->path);
    bool ok =
        weights_export(checkpoint_of(request), path.text, error) && file_open(path.text, fd, error);
    (void)unlink(path.text);
    return ok;
}

static bool make_file(const struct request *request, int *fd, struct error *error) {
    const enum export_format format = request->query.export_format;
    if (!formats[format].write)
        return make_safetensors(request, fd, error);
    return state_dir_scratch(request->api->daemon->state, fd, error) &&
           formats[format].write(checkpoint_of(request), *fd, error);
}

/* Every format needs `bytes` for the weights. What it needs beyond them, as for a table's
 * vocabularies, is borrowed as it is allocated. */
static bool make_within_budget(const struct request *request, size_t bytes, int *fd,
                               struct error *error) {
    struct loan loan = {request->api->daemon->serving, "the export", bytes};
    if (!serving_borrow(loan.serving, bytes, loan.what, error))
        return false;
    serving_start_loan(&loan);
    bool ok = make_file(request, fd, error);
    return serving_end_loan(&loan, error) && ok;
}

static struct path stem_of(const struct request *request) {
    const struct requested_checkpoint *checkpoint = request->state;
    return checkpoint->version
               ? path_format("%s-version-%zu", request->model, checkpoint->version)
               : path_format("%s-step-%09" PRIu64, request->id, checkpoint->opened->step);
}

static void reply_with_export(struct request *request) {
    const struct daemon *daemon = request->api->daemon;
    struct error error;
    enum export_format format = request->query.export_format;
    size_t bytes = formats[format].count_bytes(checkpoint_of(request));
    int fd = -1;
    if (disk_check_room(daemon->disk, bytes, "the export", &error) &&
        make_within_budget(request, bytes, &fd, &error)) {
        reply_attachment(&request->reply, fd,
                         path_format("%s.%s", stem_of(request).text, formats[format].ending).text);
    } else {
        reply_error(&request->reply, &error);
        if (fd >= 0)
            close(fd);
    }
}

static void make_export(struct request *request) {
    struct error error;
    if (requested_checkpoint_open(request->state, request, &error))
        reply_with_export(request);
    else
        reply_error(&request->reply, &error);
    request_release(request);
}

static void find_checkpoint(struct request *request) {
    requested_checkpoint_find(request->state, request);
}

static void after_finding(struct request *request) {
    if (!request->reply.status)
        request_work(request, POOL_EXPORTS, make_export, NULL);
}

void export_get(struct request *request) {
    request_new_state(request, &export_type);
    request_read(request, find_checkpoint, after_finding);
}

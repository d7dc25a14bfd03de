/* /v1/jobs/{id}/checkpoints, and finding the weights that a request names. */
#include "api/checkpoints.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "api/routes.h"
#include "base/json.h"
#include "base/text.h"
#include "daemon/models/job_checkpoint.h"

enum {
    CHECKPOINTS_DEFAULT = 1000,
    CHECKPOINTS_MAX = 10000,
};

static struct checkpoint_query query_of(const struct request *request, bool of_any_job) {
    return (struct checkpoint_query){request->database, request->api->daemon->roots, request->id,
                                     of_any_job};
}

static void read_list(struct request *request) {
    const struct checkpoint_query query = query_of(request, false);
    struct job_files files;
    struct error error;
    if (!job_files_init(&files, &query, ANY_STEP, &error)) {
        reply_lookup_error(&request->reply, &error);
        return;
    }
    size_t limit = query_limit(&request->query, CHECKPOINTS_DEFAULT, CHECKPOINTS_MAX), i = 0;
    int64_t next = request->query.after;
    json_t *rows = json_array();
    for (; i < files.own.count && json_array_size(rows) < limit; i++) {
        const struct checkpoint_entry *entry = &files.own.entries[i];
        if (request->query.after && (int64_t)entry->step <= request->query.after)
            continue;
        next = (int64_t)entry->step;
        json_array_append_new(rows, json_pack("{s:I, s:o, s:b, s:o}", "step", (json_int_t)next,
                                              "bytes", json_size(entry->size_bytes), "permanent",
                                              entry->permanent, "time", json_measure(entry->time)));
    }
    reply_list(&request->reply, rows, next, i < files.own.count);
    job_files_done(&files);
}

void checkpoints_list(struct request *request) {
    request_read(request, read_list, NULL);
}

/* Opens the file, or else replies and returns false. */
static bool find(struct found_checkpoint *found, struct request *request, const char *choice,
                 bool of_any_job) {
    const struct checkpoint_query query = query_of(request, of_any_job);
    struct error error;
    if (*choice && !query_is_checkpoint(choice))
        reply_refuse(&request->reply, REFUSE_NOT_FOUND,
                     "a checkpoint is a step, \"latest\" or \"best\", not \"%s\"", choice);
    else if (job_checkpoint_find(found, &query, choice, &error))
        return true;
    else if (found->is_gone)
        reply_refuse_with(&request->reply, REFUSE_GONE, &error);
    else
        reply_lookup_error(&request->reply, &error);
    return false;
}

static void send_checkpoint(struct request *request) {
    struct found_checkpoint found;
    if (find(&found, request, request->checkpoint, false))
        reply_attachment(&request->reply, found.fd, strrchr(found.path.text, '/') + 1);
}

void checkpoints_download(struct request *request) {
    request_read(request, send_checkpoint, NULL);
}

static void find_version(struct requested_checkpoint *checkpoint, struct request *request) {
    struct model_version version;
    struct error error;
    if (!models_check_name(request))
        return;
    if (!registry_open_version(&version, request->api->daemon->registry, request->model,
                               (size_t)request->query.version, &error)) {
        reply_lookup_error(&request->reply, &error);
        return;
    }
    checkpoint->version = version.number;
    checkpoint->fd = version.fd;
    checkpoint->path = text_new("%s", version.name.text);
}

void requested_checkpoint_find(struct requested_checkpoint *checkpoint, struct request *request) {
    struct found_checkpoint found;
    if (request->route->parameters & QUERY_VERSION) {
        find_version(checkpoint, request);
    } else if (find(&found, request, request->query.checkpoint, checkpoint->of_any_job)) {
        checkpoint->expected_step = *request->query.checkpoint ? 0 : found.best_step;
        checkpoint->fd = found.fd;
        checkpoint->path = text_new("%s", found.path.text);
    }
}

/* The size of the header is known only once it has been read, so its memory is measured. */
bool requested_checkpoint_open(struct requested_checkpoint *checkpoint, struct request *request,
                               struct error *error) {
    struct loan loan = {request->api->daemon->serving, "reading the checkpoint"};
    serving_start_loan(&loan);
    checkpoint->opened =
        job_checkpoint_open(checkpoint->fd, checkpoint->path, request->api->daemon->roots, error);
    free(checkpoint->path);
    checkpoint->path = NULL;
    if (!serving_end_loan(&loan, error) || !checkpoint->opened)
        return false;
    return request_borrow(request, meter_counted_bytes(loan.meter.used_bytes), loan.what, error);
}

void requested_checkpoint_done(struct requested_checkpoint *checkpoint) {
    if (checkpoint->path)
        close(checkpoint->fd);
    free(checkpoint->path);
    checkpoint_close(checkpoint->opened);
}

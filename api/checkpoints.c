/* /v1/jobs/{id}/checkpoints. The model directory says what is there, and each file says whose it
 * is: jobs may use a directory one after another. */
#include "api/routes.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/json.h"
#include "train/checkpoint.h"
#include "train/model_dir.h"

#define BEST_FILE EXPORTS_FOLDER "/best.safetensors"

enum {
    CHECKPOINTS_USUAL = 1000,
    CHECKPOINTS_MAX = 10000,
};

struct holdings {
    struct job_record record;
    struct checkpoint_entry *entries; /* the job's own, oldest first */
    size_t count;
    bool wrote_last; /* the directory's newest is among them */
};

static bool holdings_init(struct holdings *holdings, struct request *request) {
    *holdings = (struct holdings){0};
    if (!request_read_job(request, &holdings->record))
        return false;
    struct path model_dir =
        path_format("%s/%s", request->api->daemon->roots->runs, holdings->record.model_dir);
    size_t count;
    if (!model_dir_list(model_dir.text, &holdings->entries, &count, &request->error)) {
        reply_error(&request->reply, &request->error);
        job_record_done(&holdings->record);
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        holdings->wrote_last = strcmp(holdings->entries[i].owner, holdings->record.id) == 0;
        if (holdings->wrote_last)
            holdings->entries[holdings->count++] = holdings->entries[i];
    }
    return true;
}

static void holdings_done(struct holdings *holdings) {
    job_record_done(&holdings->record);
    free(holdings->entries);
}

static void read_list(struct request *request) {
    struct holdings holdings;
    if (!holdings_init(&holdings, request))
        return;
    size_t limit = query_limit(&request->query, CHECKPOINTS_USUAL, CHECKPOINTS_MAX), i = 0;
    int64_t next = request->query.after;
    json_t *rows = json_array();
    for (; i < holdings.count && json_array_size(rows) < limit; i++) {
        const struct checkpoint_entry *entry = &holdings.entries[i];
        if ((int64_t)entry->step <= request->query.after)
            continue;
        next = (int64_t)entry->step;
        json_array_append_new(rows, json_pack("{s:I, s:o, s:b, s:o}", "step", (json_int_t)next,
                                              "bytes", json_size(entry->size_bytes), "permanent",
                                              entry->permanent, "time", json_measure(entry->time)));
    }
    reply_list(&request->reply, rows, next, i < holdings.count);
    holdings_done(&holdings);
}

void checkpoints_list(struct request *request) {
    request_read(request, read_list, NULL);
}

/* Replies with the file at `path` under the runs root, or with why it cannot. Returns false, and
 * does neither, if it is not there. */
static bool send_file(struct request *request, const char *path) {
    const struct opener *opener = &request->api->daemon->roots->opener;
    int fd;
    struct stat status;
    if (!opener->open(opener->context, path_format("run:%s", path).text, &fd, &request->error)) {
        if (request->error.code == ERROR_NOT_FOUND)
            return false;
        reply_error(&request->reply, &request->error);
    } else if (fstat(fd, &status) != 0) {
        error_set_errno(&request->error, errno, "cannot read %s", path);
        reply_error(&request->reply, &request->error);
        close(fd);
    } else {
        reply_file(&request->reply, fd, (uint64_t)status.st_size);
        reply_header(&request->reply, MHD_HTTP_HEADER_CONTENT_DISPOSITION,
                     "attachment; filename=\"%s\"", strrchr(path, '/') + 1);
    }
    return true;
}

static void refuse_missing(struct request *request, bool existed) {
    if (existed)
        reply_refuse(&request->reply, REFUSE_GONE, "the checkpoint \"%s\" of job %s is gone",
                     request->checkpoint, request->id);
    else
        reply_refuse(&request->reply, REFUSE_NOT_FOUND, "job %s has no checkpoint \"%s\"",
                     request->id, request->checkpoint);
}

/* The exports belong to the job that saved last. A new best between two checkpoints is exported
 * from a recovery save, and each checkpoint removes those before it. */
static bool owns_exports(const struct request *request, const struct holdings *holdings) {
    struct path model_dir =
        path_format("%s/%s", request->api->daemon->roots->runs, holdings->record.model_dir);
    struct step_set steps = {0};
    struct error unreadable;
    struct checkpoint *backup = NULL;
    if (model_dir_steps(model_dir.text, BACKUP_FOLDER, "", &steps, &unreadable) && steps.count)
        backup = checkpoint_open(
            model_dir_file(model_dir.text, BACKUP_FOLDER, "", step_set_last(&steps)).text,
            &unreadable);
    bool owns = backup ? strcmp(backup->owner, holdings->record.id) == 0 : holdings->wrote_last;
    checkpoint_close(backup);
    step_set_done(&steps);
    return owns;
}

static void send_best(struct request *request, const struct holdings *holdings) {
    const struct job_record *record = &holdings->record;
    if (owns_exports(request, holdings) &&
        send_file(request, path_format("%s/" BEST_FILE, record->model_dir).text))
        return;
    refuse_missing(request, job_state_done(record->status.state) &&
                                json_is_object(json_object_get(record->results, "best")) &&
                                read_wrote_checkpoint(request->database, record->number, ANY_STEP));
}

/* The newest, for ANY_STEP. */
static void send_step(struct request *request, const struct holdings *holdings, int64_t step) {
    const struct job_record *record = &holdings->record;
    for (size_t i = holdings->count; i-- > 0;) {
        uint64_t held = holdings->entries[i].step;
        if ((step == ANY_STEP || held == (uint64_t)step) &&
            send_file(request, model_dir_checkpoint(record->model_dir, held).text))
            return;
    }
    refuse_missing(request, read_wrote_checkpoint(request->database, record->number, step));
}

static void open_checkpoint(struct request *request) {
    struct holdings holdings;
    if (!holdings_init(&holdings, request))
        return;
    int64_t step = ANY_STEP;
    if (strcmp(request->checkpoint, "best") == 0)
        send_best(request, &holdings);
    else if (strcmp(request->checkpoint, "latest") == 0 || parse_whole(request->checkpoint, &step))
        send_step(request, &holdings, step);
    else
        reply_refuse(&request->reply, REFUSE_NOT_FOUND,
                     "a checkpoint is a step, \"latest\" or \"best\", not \"%s\"",
                     request->checkpoint);
    holdings_done(&holdings);
}

void checkpoints_download(struct request *request) {
    request_read(request, open_checkpoint, NULL);
}

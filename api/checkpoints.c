/* /v1/jobs/{id}/checkpoints, and finding the checkpoint that a request names.
 *
 * The list comes from the model directory. Several jobs may use a directory one after another, so
 * each file names the job that wrote it, and only a job's own files count. */
#include "api/checkpoints.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "api/routes.h"
#include "base/json.h"
#include "base/text.h"
#include "checkpoint/base.h"
#include "checkpoint/model_dir.h"

#define BEST_FILE EXPORTS_FOLDER "/best.safetensors"

enum {
    CHECKPOINTS_DEFAULT = 1000,
    CHECKPOINTS_MAX = 10000,
    ATTEMPTS_MAX = 4, /* to find a file of a running job, which may replace it meanwhile */
};

/* A job, and the checkpoints in its model directory that it wrote. */
struct job_files {
    struct job_record record;
    struct checkpoint_list own; /* `unread_step` is set only if that file may be the job's too */
    bool wrote_last;            /* the directory's newest checkpoint is among them */
};

/* A file that cannot be read does not name its job, so the job's events decide. */
static bool may_have_written(struct request *request, const struct job_record *record,
                             uint64_t step) {
    return record->status.state == JOB_RUNNING ||
           read_wrote_checkpoint(request->database, record->number, (int64_t)step);
}

/* Leaves out the checkpoints past `last_step`, unless that is ANY_STEP. */
static bool job_files_init(struct job_files *files, struct request *request, int64_t last_step) {
    *files = (struct job_files){0};
    if (!request_read_job(request, &files->record))
        return false;
    struct path model_dir =
        path_format("%s/%s", request->api->daemon->roots->runs, files->record.model_dir);
    struct checkpoint_list *own = &files->own;
    struct error error;
    if (!model_dir_list(model_dir.text, last_step == ANY_STEP ? UINT64_MAX : (uint64_t)last_step,
                        own, &error)) {
        reply_error(&request->reply, &error);
        job_record_done(&files->record);
        return false;
    }
    size_t listed = own->count;
    uint64_t newest_step = listed ? own->entries[listed - 1].step : 0;
    own->count = 0;
    for (size_t i = 0; i < listed; i++) {
        files->wrote_last = strcmp(own->entries[i].owner, files->record.id) == 0;
        if (files->wrote_last)
            own->entries[own->count++] = own->entries[i];
    }
    if (own->unread_step && !may_have_written(request, &files->record, own->unread_step)) {
        files->wrote_last &= own->unread_step < newest_step;
        own->unread_step = 0;
    }
    return true;
}

static void job_files_done(struct job_files *files) {
    job_record_done(&files->record);
    free(files->own.entries);
}

static void read_list(struct request *request) {
    struct job_files files;
    if (!job_files_init(&files, request, ANY_STEP))
        return;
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

/* The search for one of a job's checkpoint files. */
struct file_search {
    struct request *request;
    struct job_files files;
    struct path path;   /* as in a spec */
    int fd;             /* or -1 */
    uint64_t best_step; /* the job's best step if the job is done, or else 0 */
    bool failed;        /* the file exists, and `error` says why it is not open */
    struct error error;
};

/* Returns whether the search is over. */
static bool try_file(struct file_search *search, const char *path) {
    const struct opener *opener = &search->request->api->daemon->roots->opener;
    search->path = path_format("run:%s", path);
    if (opener->open(opener->context, search->path.text, &search->fd, &search->error))
        return true;
    search->failed = search->error.code != ERROR_NOT_FOUND;
    return search->failed;
}

/* The exports belong to the job that saved last. A new best between two checkpoints is exported
 * from a recovery save, and each checkpoint removes those before it. */
static bool owns_exports(const struct request *request, const struct job_files *files) {
    struct path model_dir =
        path_format("%s/%s", request->api->daemon->roots->runs, files->record.model_dir);
    struct step_set steps = {0};
    struct error unreadable;
    struct checkpoint *backup = NULL;
    if (model_dir_steps(model_dir.text, BACKUP_FOLDER, "", &steps, &unreadable) && steps.count)
        backup = checkpoint_peek(
            model_dir_file(model_dir.text, BACKUP_FOLDER, "", step_set_last(&steps)).text,
            &unreadable);
    bool owns = backup ? strcmp(backup->owner, files->record.id) == 0 : files->wrote_last;
    checkpoint_close(backup);
    step_set_done(&steps);
    return owns;
}

/* An unfinished job's stored results lag behind its files, so its spec is asked as well. */
static bool may_have_best(const struct job_record *record) {
    return json_is_object(json_object_get(record->results, "best")) ||
           (!job_state_done(record->status.state) &&
            json_object_get(json_object_get(record->spec, "trainer"), "best"));
}

static uint64_t final_best_step(const struct job_record *record) {
    const json_t *step = json_object_get(json_object_get(record->results, "best"), "step");
    return job_state_done(record->status.state) ? (uint64_t)json_integer_value(step) : 0;
}

/* Ends the search with an error. An older checkpoint must not be served in place of one that cannot
 * be read. */
static bool fail_unread(struct file_search *search) {
    search->error = search->files.own.unread;
    search->failed = true;
    return true;
}

static bool try_best(struct file_search *search) {
    const struct job_files *files = &search->files;
    if (owns_exports(search->request, files))
        return try_file(search, path_format("%s/" BEST_FILE, files->record.model_dir).text);
    return files->own.unread_step && !files->own.count && fail_unread(search);
}

/* ANY_STEP stands for the newest checkpoint. Returns whether the search is over. */
static bool try_step(struct file_search *search, int64_t step) {
    const struct job_files *files = &search->files;
    uint64_t unread = files->own.unread_step;
    for (size_t i = files->own.count; i > 0 && (!unread || files->own.entries[i - 1].step > unread);
         i--) {
        uint64_t held = files->own.entries[i - 1].step;
        if ((step == ANY_STEP || held == (uint64_t)step) &&
            try_file(search, model_dir_checkpoint(files->record.model_dir, held).text))
            return true;
    }
    return unread && (step == ANY_STEP || unread == (uint64_t)step) && fail_unread(search);
}

static void refuse_missing(struct request *request, const struct job_record *record,
                           const char *choice, int64_t step) {
    bool existed = read_wrote_checkpoint(request->database, record->number, step);
    if (strcmp(choice, "best") == 0)
        existed = existed && job_state_done(record->status.state) &&
                  json_is_object(json_object_get(record->results, "best"));
    choice = *choice ? choice : "latest";
    struct error error;
    if (existed)
        error_set(&error, ERROR_NOT_FOUND, "the checkpoint \"%s\" of job %s is gone", choice,
                  request->id);
    else
        error_set(&error, ERROR_NOT_FOUND, "job %s has no checkpoint \"%s\"", request->id, choice);
    error_set_hint(&error, "%sGET /v1/jobs/%s/checkpoints lists those that it has",
                   existed || job_state_done(record->status.state)
                       ? ""
                       : "wait for one, or for the job to end; ",
                   request->id);
    reply_refuse_with(&request->reply, existed ? REFUSE_GONE : REFUSE_NOT_FOUND, &error);
}

/* `choice` is a step, "latest", "best", or empty for the best or else the latest. Opens the file,
 * or else replies and returns false. */
static bool find(struct file_search *search, struct request *request, const char *choice) {
    int64_t step = ANY_STEP;
    bool best = strcmp(choice, "best") == 0;
    if (*choice && !best && strcmp(choice, "latest") != 0 && !parse_whole(choice, &step))
        reply_refuse(&request->reply, REFUSE_NOT_FOUND,
                     "a checkpoint is a step, \"latest\" or \"best\", not \"%s\"", choice);

    *search = (struct file_search){.request = request, .fd = -1};
    for (int attempt = 1; search->fd < 0 && !request->reply.status; attempt++) {
        if (!job_files_init(&search->files, request, step))
            return false;
        const struct job_record *record = &search->files.record;
        search->best_step = final_best_step(record);
        bool wants_best = best || (!*choice && may_have_best(record));
        bool over = (wants_best && try_best(search)) || (!best && try_step(search, step));
        if (search->failed)
            reply_error(&request->reply, &search->error);
        else if (!over && (attempt == ATTEMPTS_MAX || record->status.state != JOB_RUNNING))
            refuse_missing(request, record, choice, step);
        job_files_done(&search->files);
    }
    return search->fd >= 0;
}

static void send_checkpoint(struct request *request) {
    struct file_search search;
    if (find(&search, request, request->checkpoint))
        reply_attachment(&request->reply, search.fd, strrchr(search.path.text, '/') + 1);
}

void checkpoints_download(struct request *request) {
    request_read(request, send_checkpoint, NULL);
}

void requested_checkpoint_find(struct requested_checkpoint *checkpoint, struct request *request) {
    struct file_search search;
    if (!find(&search, request, request->query.checkpoint))
        return;
    checkpoint->expected_step = *request->query.checkpoint ? 0 : search.best_step;
    checkpoint->fd = search.fd;
    checkpoint->path = text_new("%s", search.path.text);
}

/* The size of the header is known only once it has been read, so its memory is measured. */
bool requested_checkpoint_open(struct requested_checkpoint *checkpoint, struct request *request,
                               struct error *error) {
    struct loan loan = {request->api->daemon->serving, "reading the checkpoint"};
    serving_start_loan(&loan);
    checkpoint->opened = checkpoint_from_file(checkpoint->fd, checkpoint->path, error);
    const bool ok = checkpoint->opened && base_attach(checkpoint->opened->file,
                                                      &request->api->daemon->roots->opener, error);
    free(checkpoint->path);
    checkpoint->path = NULL;
    if (!serving_end_loan(&loan, error) || !ok)
        return false;
    return request_borrow(request, meter_counted_bytes(loan.meter.used_bytes), loan.what, error);
}

void requested_checkpoint_done(struct requested_checkpoint *checkpoint) {
    if (checkpoint->path)
        close(checkpoint->fd);
    free(checkpoint->path);
    checkpoint_close(checkpoint->opened);
}

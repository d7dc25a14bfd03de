/* /v1/jobs/{id}/checkpoints. The model directory says what is there, and each file says whose it
 * is: jobs may use a directory one after another. */
#include "api/checkpoints.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "api/routes.h"
#include "base/json.h"
#include "base/text.h"
#include "checkpoint/model_dir.h"

#define BEST_FILE EXPORTS_FOLDER "/best.safetensors"

enum {
    CHECKPOINTS_USUAL = 1000,
    CHECKPOINTS_MAX = 10000,
    LOOKS_MAX = 4, /* for a file of a job that keeps replacing them */
};

struct holdings {
    struct job_record record;
    struct checkpoint_list own; /* the job's, and `unread_step` only if that may be too */
    bool wrote_last;            /* the directory's newest is among them */
};

/* A file that cannot be read does not say whose it is, so the job's events have to. */
static bool may_have_written(struct request *request, const struct job_record *record,
                             uint64_t step) {
    return record->status.state == JOB_RUNNING ||
           read_wrote_checkpoint(request->database, record->number, (int64_t)step);
}

/* Leaves out the checkpoints past `last_step`, unless that is ANY_STEP. */
static bool holdings_init(struct holdings *holdings, struct request *request, int64_t last_step) {
    *holdings = (struct holdings){0};
    if (!request_read_job(request, &holdings->record))
        return false;
    struct path model_dir =
        path_format("%s/%s", request->api->daemon->roots->runs, holdings->record.model_dir);
    struct checkpoint_list *own = &holdings->own;
    struct error error;
    if (!model_dir_list(model_dir.text, last_step == ANY_STEP ? UINT64_MAX : (uint64_t)last_step,
                        own, &error)) {
        reply_error(&request->reply, &error);
        job_record_done(&holdings->record);
        return false;
    }
    size_t listed = own->count;
    uint64_t newest_step = listed ? own->entries[listed - 1].step : 0;
    own->count = 0;
    for (size_t i = 0; i < listed; i++) {
        holdings->wrote_last = strcmp(own->entries[i].owner, holdings->record.id) == 0;
        if (holdings->wrote_last)
            own->entries[own->count++] = own->entries[i];
    }
    if (own->unread_step && !may_have_written(request, &holdings->record, own->unread_step)) {
        holdings->wrote_last &= own->unread_step < newest_step;
        own->unread_step = 0;
    }
    return true;
}

static void holdings_done(struct holdings *holdings) {
    job_record_done(&holdings->record);
    free(holdings->own.entries);
}

static void read_list(struct request *request) {
    struct holdings holdings;
    if (!holdings_init(&holdings, request, ANY_STEP))
        return;
    size_t limit = query_limit(&request->query, CHECKPOINTS_USUAL, CHECKPOINTS_MAX), i = 0;
    int64_t next = request->query.after;
    json_t *rows = json_array();
    for (; i < holdings.own.count && json_array_size(rows) < limit; i++) {
        const struct checkpoint_entry *entry = &holdings.own.entries[i];
        if ((int64_t)entry->step <= request->query.after)
            continue;
        next = (int64_t)entry->step;
        json_array_append_new(rows, json_pack("{s:I, s:o, s:b, s:o}", "step", (json_int_t)next,
                                              "bytes", json_size(entry->size_bytes), "permanent",
                                              entry->permanent, "time", json_measure(entry->time)));
    }
    reply_list(&request->reply, rows, next, i < holdings.own.count);
    holdings_done(&holdings);
}

void checkpoints_list(struct request *request) {
    request_read(request, read_list, NULL);
}

/* One of the job's files, being looked for. */
struct search {
    struct request *request;
    struct holdings holdings;
    struct path path;   /* as in a spec */
    int fd;             /* or -1 */
    uint64_t best_step; /* that the job shows, once it is done; or 0 */
    bool failed;        /* it is there, and `error` says why it is not open */
    struct error error;
};

/* Returns whether the search is over. */
static bool try_file(struct search *search, const char *path) {
    const struct opener *opener = &search->request->api->daemon->roots->opener;
    search->path = path_format("run:%s", path);
    if (opener->open(opener->context, search->path.text, &search->fd, &search->error))
        return true;
    search->failed = search->error.code != ERROR_NOT_FOUND;
    return search->failed;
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
        backup = checkpoint_peek(
            model_dir_file(model_dir.text, BACKUP_FOLDER, "", step_set_last(&steps)).text,
            &unreadable);
    bool owns = backup ? strcmp(backup->owner, holdings->record.id) == 0 : holdings->wrote_last;
    checkpoint_close(backup);
    step_set_done(&steps);
    return owns;
}

/* An unfinished job's stored results lag behind its files. */
static bool may_have_best(const struct job_record *record) {
    return json_is_object(json_object_get(record->results, "best")) ||
           (!job_state_done(record->status.state) &&
            json_object_get(json_object_get(record->spec, "trainer"), "best"));
}

static uint64_t final_best_step(const struct job_record *record) {
    const json_t *step = json_object_get(json_object_get(record->results, "best"), "step");
    return job_state_done(record->status.state) ? (uint64_t)json_integer_value(step) : 0;
}

/* Ends the search, since an older checkpoint must not pass for the one that cannot be read. */
static bool fail_unread(struct search *search) {
    search->error = search->holdings.own.unread;
    search->failed = true;
    return true;
}

static bool try_best(struct search *search) {
    const struct holdings *holdings = &search->holdings;
    if (owns_exports(search->request, holdings))
        return try_file(search, path_format("%s/" BEST_FILE, holdings->record.model_dir).text);
    return holdings->own.unread_step && !holdings->own.count && fail_unread(search);
}

/* The newest, for ANY_STEP. */
static bool try_step(struct search *search, int64_t step) {
    const struct holdings *holdings = &search->holdings;
    uint64_t unread = holdings->own.unread_step;
    for (size_t i = holdings->own.count; i > 0 && holdings->own.entries[i - 1].step > unread; i--) {
        uint64_t held = holdings->own.entries[i - 1].step;
        if ((step == ANY_STEP || held == (uint64_t)step) &&
            try_file(search, model_dir_checkpoint(holdings->record.model_dir, held).text))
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
static bool find(struct search *search, struct request *request, const char *choice) {
    int64_t step = ANY_STEP;
    bool best = strcmp(choice, "best") == 0;
    if (*choice && !best && strcmp(choice, "latest") != 0 && !parse_whole(choice, &step))
        reply_refuse(&request->reply, REFUSE_NOT_FOUND,
                     "a checkpoint is a step, \"latest\" or \"best\", not \"%s\"", choice);

    *search = (struct search){.request = request, .fd = -1};
    for (int looks = 1; search->fd < 0 && !request->reply.status; looks++) {
        if (!holdings_init(&search->holdings, request, step))
            return false;
        const struct job_record *record = &search->holdings.record;
        search->best_step = final_best_step(record);
        bool wants_best = best || (!*choice && may_have_best(record));
        bool over = (wants_best && try_best(search)) || (!best && try_step(search, step));
        if (search->failed)
            reply_error(&request->reply, &search->error);
        else if (!over && (looks == LOOKS_MAX || record->status.state != JOB_RUNNING))
            refuse_missing(request, record, choice, step);
        holdings_done(&search->holdings);
    }
    return search->fd >= 0;
}

static void send_checkpoint(struct request *request) {
    struct search search;
    if (find(&search, request, request->checkpoint))
        reply_attachment(&request->reply, search.fd, strrchr(search.path.text, '/') + 1);
}

void checkpoints_download(struct request *request) {
    request_read(request, send_checkpoint, NULL);
}

void chosen_checkpoint_find(struct chosen_checkpoint *chosen, struct request *request) {
    struct search search;
    if (!find(&search, request, request->query.checkpoint))
        return;
    chosen->expected_step = *request->query.checkpoint ? 0 : search.best_step;
    chosen->fd = search.fd;
    chosen->path = text_new("%s", search.path.text);
}

/* The size of its header is known only once that is read. */
bool chosen_checkpoint_open(struct chosen_checkpoint *chosen, struct request *request,
                            struct error *error) {
    struct loan loan = {request->api->daemon->serving, "reading the checkpoint"};
    serving_start_loan(&loan);
    chosen->opened = checkpoint_from_file(chosen->fd, chosen->path, error);
    free(chosen->path);
    chosen->path = NULL;
    if (!serving_end_loan(&loan, error) || !chosen->opened)
        return false;
    return request_borrow(request, meter_counted_bytes(loan.meter.used_bytes), loan.what, error);
}

void chosen_checkpoint_done(struct chosen_checkpoint *chosen) {
    if (chosen->path)
        close(chosen->fd);
    free(chosen->path);
    checkpoint_close(chosen->opened);
}

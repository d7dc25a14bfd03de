/* The list comes from the model directory. Several jobs may use a directory one after another, so
 * each file names the job that wrote it, and only a job's own files count. */
#include "daemon/models/job_checkpoint.h"

#include <stdlib.h>
#include <string.h>

#include "checkpoint/base.h"
#include "checkpoint/checkpoint.h"
#include "daemon/store/read_trials.h"

#define BEST_FILE EXPORTS_FOLDER "/best.safetensors"

enum {
    ATTEMPTS_MAX = 4, /* to find a file of a running job, which may replace it meanwhile */
};

/* A file that cannot be read does not name its job, so the job's events decide. */
static bool may_have_written(const struct checkpoint_query *query, const struct job_record *record,
                             uint64_t step) {
    return record->status.state == JOB_RUNNING ||
           read_wrote_checkpoint(query->database, record->number, (int64_t)step);
}

bool job_files_init(struct job_files *files, const struct checkpoint_query *query,
                    int64_t last_step, struct error *error) {
    *files = (struct job_files){0};
    if (!read_job_or_fail(query->database, query->job_id, &files->record, error) ||
        !read_served_job(query->database, &files->record, error))
        return false;
    struct path model_dir = path_format("%s/%s", query->roots->runs, files->record.model_dir);
    struct checkpoint_list *own = &files->own;
    if (!model_dir_list(model_dir.text, last_step == ANY_STEP ? UINT64_MAX : (uint64_t)last_step,
                        own, error)) {
        job_record_done(&files->record);
        return false;
    }
    size_t listed = own->count;
    uint64_t newest_step = listed ? own->entries[listed - 1].step : 0;
    own->count = 0;
    for (size_t i = 0; i < listed; i++) {
        files->wrote_last =
            query->of_any_job || strcmp(own->entries[i].owner, files->record.id) == 0;
        if (files->wrote_last)
            own->entries[own->count++] = own->entries[i];
    }
    if (own->unread_step && !may_have_written(query, &files->record, own->unread_step)) {
        files->wrote_last &= own->unread_step < newest_step;
        own->unread_step = 0;
    }
    return true;
}

void job_files_done(struct job_files *files) {
    job_record_done(&files->record);
    free(files->own.entries);
}

/* The search for one of a job's checkpoint files. */
struct file_search {
    const struct checkpoint_query *query;
    struct found_checkpoint *found;
    struct job_files files;
    bool failed; /* the file exists, and `error` says why it is not open */
    struct error error;
};

/* Returns whether the search is over. */
static bool try_file(struct file_search *search, const char *path) {
    const struct opener *opener = &search->query->roots->opener;
    search->found->path = path_format("run:%s", path);
    if (opener->open(opener->context, search->found->path.text, &search->found->fd, &search->error))
        return true;
    search->failed = search->error.code != ERROR_NOT_FOUND;
    return search->failed;
}

/* The exports belong to the job that saved last. A new best between two checkpoints is exported
 * from a recovery save, and each checkpoint removes those before it. */
static bool owns_exports(const struct checkpoint_query *query, const struct job_files *files) {
    struct path model_dir = path_format("%s/%s", query->roots->runs, files->record.model_dir);
    struct step_set steps = {0};
    struct error unreadable;
    struct checkpoint *backup = NULL;
    if (model_dir_steps(model_dir.text, BACKUP_FOLDER, "", &steps, &unreadable) && steps.count)
        backup = checkpoint_peek(
            model_dir_file(model_dir.text, BACKUP_FOLDER, "", step_set_last(&steps)).text,
            &unreadable);
    bool owns = backup && !query->of_any_job ? strcmp(backup->owner, files->record.id) == 0
                                             : files->wrote_last;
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
    if (owns_exports(search->query, files))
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

static void explain_absence(struct file_search *search, const char *choice, int64_t step) {
    const struct job_record *record = &search->files.record;
    const bool is_done = job_state_done(record->status.state);
    bool existed = read_wrote_checkpoint(search->query->database, record->number, step);
    if (strcmp(choice, "best") == 0)
        existed = existed && is_done && json_is_object(json_object_get(record->results, "best"));
    choice = *choice ? choice : "latest";
    if (existed)
        error_set(&search->error, ERROR_NOT_FOUND, "the checkpoint \"%s\" of job %s is gone",
                  choice, record->id);
    else
        error_set(&search->error, ERROR_NOT_FOUND, "job %s has no checkpoint \"%s\"", record->id,
                  choice);
    error_set_hint(&search->error, "%sGET /v1/jobs/%s/checkpoints lists those that it has",
                   existed || is_done ? "" : "wait for one, or for the job to end; ", record->id);
    if (existed && *record->parent)
        error_set_hint(&search->error, "a sweep keeps only its best trial's weights, and none once "
                                       "it is replaced; to get these again, submit its spec");
    search->found->is_gone = existed;
    search->failed = true;
}

bool job_checkpoint_find(struct found_checkpoint *found, const struct checkpoint_query *query,
                         const char *choice, struct error *error) {
    const bool best = strcmp(choice, "best") == 0;
    const int64_t step =
        *choice && !best && strcmp(choice, "latest") != 0 ? strtoll(choice, NULL, 10) : ANY_STEP;
    *found = (struct found_checkpoint){.fd = -1};
    struct file_search search = {query, found};
    for (int attempt = 1; found->fd < 0 && !search.failed; attempt++) {
        if (!job_files_init(&search.files, query, step, error))
            return false;
        const struct job_record *record = &search.files.record;
        found->job = record->number;
        found->best_step = final_best_step(record);
        const bool wants_best = best || (!*choice && may_have_best(record));
        const bool over = (wants_best && try_best(&search)) || (!best && try_step(&search, step));
        if (!over && (attempt == ATTEMPTS_MAX || record->status.state != JOB_RUNNING))
            explain_absence(&search, choice, step);
        job_files_done(&search.files);
    }
    if (search.failed)
        *error = search.error;
    return !search.failed;
}

struct checkpoint *job_checkpoint_open(int fd, const char *path, const struct roots *roots,
                                       struct error *error) {
    struct checkpoint *checkpoint = checkpoint_from_file(fd, path, error);
    if (!checkpoint || base_attach(checkpoint->file, &roots->opener, error))
        return checkpoint;
    checkpoint_close(checkpoint);
    return NULL;
}

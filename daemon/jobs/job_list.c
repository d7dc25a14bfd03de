/* Ordering and searching the jobs. Loop thread. */
#include "daemon/jobs/job_list.h"

#include <string.h>

static bool ranks_below(const struct job_record *a, const struct job_record *b) {
    return a->priority != b->priority ? a->priority < b->priority : a->number > b->number;
}

/* From the back, where a new job usually belongs. */
void job_list_insert(struct job_list *jobs, struct job *job) {
    struct job *ahead = TAILQ_LAST(jobs, job_list);
    while (ahead && ranks_below(&ahead->record, &job->record))
        ahead = TAILQ_PREV(ahead, job_list, link);
    if (ahead)
        TAILQ_INSERT_AFTER(jobs, ahead, job, link);
    else
        TAILQ_INSERT_HEAD(jobs, job, link);
}

void job_list_add(struct job_list *jobs, struct job *job) {
    struct job *parent = *job->record.parent ? job_list_find(jobs, job->record.parent) : NULL;
    if (parent && parent->kind->parent)
        job_link(job, parent);
    job_list_insert(jobs, job);
}

void job_list_number_queue(const struct job_list *jobs) {
    size_t position = 0;
    for (struct job *job = first_job(jobs); job; job = next_job(job))
        job->queue_position = job_is_queued(job) && !job->kind->intermittent ? ++position : 0;
}

struct job *job_list_find(const struct job_list *jobs, const char *id) {
    for (struct job *job = first_job(jobs); job; job = next_job(job))
        if (job->presence != JOB_NOT_IN_STORE && strcmp(job->record.id, id) == 0)
            return job;
    return NULL;
}

struct job *job_list_find_by_key(const struct job_list *jobs, const char *idempotency_key) {
    for (struct job *job = first_job(jobs); job; job = next_job(job))
        if (job->presence != JOB_NOT_IN_STORE &&
            strcmp(job->record.idempotency_key, idempotency_key) == 0)
            return job;
    return NULL;
}

bool job_uses(const struct job *job, const char *model_dir) {
    return !job_done(job) && strcmp(job->record.model_dir, model_dir) == 0;
}

const struct job *job_list_find_trainer(const struct job_list *jobs, const char *model_dir) {
    for (const struct job *job = first_job(jobs); job; job = next_job(job))
        if (job->kind->trains && job_uses(job, model_dir))
            return job;
    return NULL;
}

uint64_t job_list_first_needed_step(const struct job_list *jobs, const char *model_dir) {
    uint64_t first = 0;
    for (const struct job *job = first_job(jobs); job; job = next_job(job)) {
        if (job->kind->first_needed_step && job_uses(job, model_dir)) {
            uint64_t step = job->kind->first_needed_step(job);
            first = first == 0 || step < first ? step : first;
        }
    }
    return first;
}

bool job_list_check_model_dir(const struct job_list *jobs, const char *model_dir, bool saves,
                              struct error *error) {
    for (const struct job *job = first_job(jobs); job; job = next_job(job)) {
        const char *other = job->record.model_dir;
        if (saves && job->kind->saves && job_uses(job, model_dir)) {
            error_set(error, ERROR_CONFLICT, "the unfinished job %s %s in %s", job->record.id,
                      job->kind->trains || job->kind->parent ? "trains"
                                                             : "keeps its best checkpoint",
                      model_dir);
            error_locate(error, "", "model_dir");
            return fail_hint(error, "wait for that job, cancel it, or choose another model_dir");
        }
        if (job->deleting && path_within(model_dir, other)) {
            error_set(error, ERROR_CONFLICT, "job %s is being deleted from %s", job->record.id,
                      other);
            error_locate(error, "", "model_dir");
            return fail_hint(error, "try again shortly");
        }
        if (!job_done(job) && path_within(model_dir, other) != path_within(other, model_dir)) {
            error_set_nested(error, model_dir, other);
            return false;
        }
    }
    return true;
}

/* A job that does not save writes only logs, which nothing reads. A warm start has a copy of its
 * own. */
bool job_list_check_unused(const struct job_list *jobs, const struct job *job,
                           struct error *error) {
    for (const struct job *user = first_job(jobs); user; user = next_job(user)) {
        if (job->kind->saves && !job_done(user) &&
            path_within(user->record.model_dir, job->record.model_dir)) {
            error_set(error, ERROR_CONFLICT, "the unfinished job %s uses %s", user->record.id,
                      user->record.model_dir);
            return fail_hint(error, "wait for that job, cancel it, or delete without purge");
        }
    }
    return true;
}

size_t job_list_count(const struct job_list *jobs) {
    size_t count = 0;
    for (const struct job *job = first_job(jobs); job; job = next_job(job))
        count++;
    return count;
}

size_t job_list_count_unfinished(const struct job_list *jobs) {
    size_t count = 0;
    for (const struct job *job = first_job(jobs); job; job = next_job(job))
        count += !job_done(job) && !job->parent;
    return count;
}

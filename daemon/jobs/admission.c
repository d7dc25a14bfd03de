/* An admission is a chain of steps on the loop, with work on a pool or a write between them. Each
 * step returns true if it has reached the result, and false if it has started such work.
 *
 * With an idempotency key, it looks for an earlier job before it plans, since that job's model
 * directory would fail the plan. It looks again afterwards, in the same turn of the loop that hands
 * the new job to the scheduler, so two admissions with one key never both succeed. */
#include "daemon/jobs/admission.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/memory.h"
#include "base/text.h"

/* It belongs to the loop, except while its task is on a pool. */
struct admission {
    struct daemon *daemon;
    struct admission_setup setup;
    struct admission_result result;
    struct pool_task task;

    enum {
        PLAN_NOT_STARTED,
        PLAN_UNDER_WAY,
        PLAN_ENDED,
    } phase;
    struct job_plan job_plan;
    bool plan_failed; /* which is reported only if no other check has more to say */
    struct error plan_error;

    /* The store had no job with the key when the scheduler's count of departures was this. */
    bool key_is_unused;
    uint64_t departures;
};

static bool conclude(struct admission *admission, enum admission_status status) {
    admission->result.status = status;
    return true;
}

static void report(struct admission *admission) {
    admission->setup.on_done(admission->setup.context);
}

static bool offload(struct admission *admission, enum pool_kind pool,
                    void (*run)(void *context, size_t thread), void (*on_done)(void *context)) {
    admission->task = (struct pool_task){.run = run, .on_done = on_done, .context = admission};
    if (pool_submit(admission->daemon->pools[pool], &admission->task))
        return false;
    error_set(&admission->result.error, ERROR_STOPPED, "too many requests are under way");
    return conclude(admission, ADMISSION_BUSY);
}

/* Looking for an earlier job with the key */

/* Takes `description`. */
static bool match_earlier(struct admission *admission, const struct job_record *earlier,
                          json_t *description) {
    struct admission_result *result = &admission->result;
    text_format(result->job_id, sizeof result->job_id, "%s", earlier->id);
    if (strcmp(earlier->request_hash, admission->job_plan.record.request_hash) != 0) {
        json_decref(description);
        return conclude(admission, ADMISSION_KEY_REUSED);
    }
    result->job = description;
    return conclude(admission, ADMISSION_REPEATED);
}

static void read_key(void *context, size_t thread) {
    struct admission *admission = context;
    struct database *database = admission->daemon->databases[thread];
    struct job_record earlier;
    database_run(database, "BEGIN", NULL);
    bool found = read_job_by_key(database, admission->setup.idempotency_key, &earlier);
    bool ok = database_finish(database, &admission->result.error);
    admission->key_is_unused = ok && !found;
    if (!ok)
        conclude(admission, ADMISSION_FAILED);
    else if (found)
        match_earlier(admission, &earlier, job_record_describe(&earlier));
    if (found)
        job_record_done(&earlier);
}

static void on_key_read(void *context) {
    struct admission *admission = context;
    if (!admission->key_is_unused || admission_run(admission))
        report(admission);
}

/* Planning */

static bool try_plan(struct admission *admission, struct error *error) {
    if (admission->daemon->control.stop)
        return fail(error, ERROR_STOPPED, "traind is stopping");
    if (*admission->setup.abandoned)
        return fail(error, ERROR_STOPPED, "the client has gone");
    return job_plan_make(&admission->job_plan, admission->daemon, error);
}

static void run_plan_task(void *context, size_t thread) {
    (void)thread;
    struct admission *admission = context;
    admission->job_plan.bad_json = false;
    admission->plan_failed = !try_plan(admission, &admission->plan_error);
}

static void on_planned(void *context);

static bool start_plan(struct admission *admission, enum pool_kind pool) {
    struct planning *planning = &admission->job_plan.planning;
    *planning = (struct planning){.abandoned = admission->setup.abandoned,
                                  .key = admission->job_plan.record.idempotency_key,
                                  .may_move = pool == POOL_PLANS};
    planner_add(admission->daemon->planner, planning);
    bool refused = offload(admission, pool, run_plan_task, on_planned);
    if (refused)
        planner_remove(admission->daemon->planner, planning);
    else
        admission->phase = PLAN_UNDER_WAY;
    return refused;
}

static void on_planned(void *context) {
    struct admission *admission = context;
    struct planning *planning = &admission->job_plan.planning;
    planner_remove(admission->daemon->planner, planning);
    admission->phase = PLAN_ENDED;
    bool starts_over = planning->moved && admission->plan_failed;
    if (starts_over ? start_plan(admission, POOL_LONG_PLANS) : admission_run(admission))
        report(admission);
}

/* Making the job */

static void on_stored(void *context, const struct job *job, const struct error *error) {
    struct admission *admission = context;
    struct admission_result *result = &admission->result;
    if (error) {
        result->error = *error;
    } else {
        text_format(result->job_id, sizeof result->job_id, "%s", job->record.id);
        result->job = job_describe(job);
    }
    conclude(admission, error ? ADMISSION_FAILED : ADMISSION_CREATED);
    report(admission);
}

static bool enqueue(struct admission *admission) {
    const struct daemon *daemon = admission->daemon;
    struct error *error = &admission->result.error;
    if (!admission->setup.trial &&
        job_list_count_unfinished(scheduler_jobs(daemon->scheduler)) >= daemon->queue_limit) {
        error_set(error, ERROR_STOPPED, "the queue is full: the limit is %zu unfinished jobs",
                  daemon->queue_limit);
        return conclude(admission, ADMISSION_BUSY);
    }
    if (disk_is_short(daemon->disk)) {
        error_set(error, ERROR_DISK_FULL, "the disk of the state folder is full");
        error_set_hint(error, "make room, or delete done jobs with ?purge=true");
        return conclude(admission, ADMISSION_FAILED);
    }
    scheduler_submit(daemon->scheduler, &admission->job_plan.record, on_stored, admission);
    return false;
}

static bool decide(struct admission *admission) {
    struct job_plan *job_plan = &admission->job_plan;
    struct admission_result *result = &admission->result;
    const char *model_dir = job_plan->record.model_dir;
    /* A conflict comes before the plan's own error, which may be only a symptom of it. */
    if (model_dir && !admission->setup.trial &&
        !job_list_check_model_dir(scheduler_jobs(admission->daemon->scheduler), model_dir,
                                  job_plan->saves, &result->error))
        return conclude(admission, ADMISSION_FAILED);
    if (job_plan->bad_json) {
        result->syntax = job_plan->syntax;
        return conclude(admission, ADMISSION_BAD_JSON);
    }
    if (admission->plan_failed) {
        result->error = admission->plan_error;
        return conclude(admission, ADMISSION_FAILED);
    }
    if (!admission->setup.dry_run)
        return enqueue(admission);
    result->plan = job_plan->printed;
    job_plan->printed = NULL;
    return conclude(admission, ADMISSION_PLANNED);
}

/* Takes whichever step comes next. */
bool admission_run(struct admission *admission) {
    const struct scheduler *scheduler = admission->daemon->scheduler;
    const char *key = admission->setup.idempotency_key;
    struct job *earlier = key ? job_list_find_by_key(scheduler_jobs(scheduler), key) : NULL;
    if (earlier && earlier->presence == JOB_IN_STORE)
        return match_earlier(admission, &earlier->record, job_describe(earlier));
    if (earlier) {
        admission->result.pending = earlier;
        return conclude(admission, ADMISSION_KEY_PENDING);
    }
    uint64_t departures = scheduler_departures(scheduler);
    if (key && (!admission->key_is_unused || admission->departures != departures)) {
        admission->departures = departures;
        return offload(admission, POOL_READS, read_key, on_key_read);
    }
    return admission->phase == PLAN_ENDED ? decide(admission) : start_plan(admission, POOL_PLANS);
}

/* The interface */

bool admission_key_is_valid(const char *key) {
    for (const char *at = key; *at; at++)
        if (*at < ' ' || *at > '~')
            return false;
    return *key && strlen(key) <= IDEMPOTENCY_KEY_MAX;
}

static void record_key(struct job_record *record, const struct admission_setup *setup) {
    assert(!setup->dry_run && admission_key_is_valid(setup->idempotency_key));
    XXH128_hash_t hash = XXH3_128bits(setup->spec, setup->spec_bytes);
    text_format(record->request_hash, sizeof record->request_hash, "%016" PRIx64 "%016" PRIx64,
                hash.high64, hash.low64);
    text_format(record->idempotency_key, sizeof record->idempotency_key, "%s",
                setup->idempotency_key);
}

struct admission *admission_new(struct daemon *daemon, const struct admission_setup *setup) {
    struct admission *admission = memory_new(1, sizeof *admission);
    admission->daemon = daemon;
    admission->setup = *setup;
    admission->job_plan = (struct job_plan){.spec = setup->spec,
                                            .spec_bytes = setup->spec_bytes,
                                            .dry_run = setup->dry_run,
                                            .trial = setup->trial};
    if (setup->idempotency_key)
        record_key(&admission->job_plan.record, setup);
    return admission;
}

void admission_free(struct admission *admission) {
    if (!admission)
        return;
    job_plan_done(&admission->job_plan);
    json_decref(admission->result.job);
    free(admission->result.plan);
    free(admission);
}

bool admission_is_planning(const struct admission *admission) {
    return admission->phase == PLAN_UNDER_WAY;
}

struct admission_result *admission_result(struct admission *admission) {
    return &admission->result;
}

/* A job, as the loop thread holds it in memory. A job that is done is only in the store, except
 * while a request changes it.
 *
 * A change of state takes effect for the scheduler at once, but is shown only once it is on disk.
 * The store keeps writes in order, so whoever sees a state can also read all that led up to it. */
#pragma once

#include <sys/queue.h>
#include <uv.h>

#include "daemon/files/disk.h"
#include "daemon/files/roots.h"
#include "daemon/jobs/kind.h"
#include "daemon/jobs/policy.h"
#include "daemon/jobs/record.h"
#include "daemon/jobs/waitlist.h"
#include "daemon/models/registry.h"
#include "daemon/serving.h"
#include "daemon/store/read.h"
#include "daemon/store/store.h"
#include "train/setup.h"

struct daemon;
struct job;

/* The parts of the daemon, and the limits, that all jobs share. The scheduler owns this. */
struct job_services {
    struct daemon *daemon; /* for admission, once the scheduler has started */
    struct store *store;
    const struct roots *roots;
    struct disk *disk;
    const struct cluster *cluster;
    struct serving *serving;
    struct registry *registry;
    bool notifies;          /* a job that ends is to be notified of */
    struct waitlist states; /* for whenever a job's state or its reason is stored */
    struct budget budget;
    size_t max_threads;       /* for one job */
    uint64_t departures;      /* counts the jobs that have left memory or the store */
    uv_async_t review;        /* sent when a job may need a decision */
    atomic_size_t kept_locks; /* see runner_keep_lock */
    void (*on_event)(struct job *job, const struct event *event); /* once it is stored */
};

/* Whether the store has a row for the job. */
enum job_presence {
    JOB_IN_STORE,
    JOB_ENTERING_STORE, /* its first write is under way */
    JOB_NOT_IN_STORE,   /* it never reached the disk, or has been deleted from it */
};

/* Why a running job is to stop, where its record does not say. */
enum interruption {
    UNINTERRUPTED,
    INTERRUPTED_WITHOUT_CAUSE, /* for a pause that was then taken back */
    INTERRUPTED_BY_PRIORITY,
    INTERRUPTED_BY_FULL_DISK,
    INTERRUPTED_BY_LOST_WORKER,
};

/* What a parent asks of a child. */
enum parent_order {
    ORDER_NONE,
    ORDER_WAIT,  /* for earlier trials, at a rung */
    ORDER_PAUSE, /* with the parent */
    ORDER_PRUNE,
};

/* `error` is NULL if the job's first write, or its deletion, is on disk. */
typedef void presence_callback(void *context, const struct job *job, const struct error *error);

struct job {
    struct job_services *services;
    struct job_record record;
    struct job_status shown; /* the last `record.status` known to be on disk */
    struct job_spec spec;    /* borrows from `record.spec` */
    const struct job_kind *kind;
    void *kind_state; /* for the kind's own use, or NULL */
    struct run_control control;
    bool begun; /* this attempt has sent `train_begin`, so it will clear no more checkpoints */
    struct announced announced;
    double running_since; /* on the monotonic clock; `record.run_seconds` counts up to then */
    double saved_at;      /* likewise */
    bool idle;            /* see job_set_idle */

    /* A child stays linked until it leaves memory. One that is loaded when done is never linked. */
    struct job *parent;
    TAILQ_HEAD(, job) children;
    TAILQ_ENTRY(job) sibling;
    enum parent_order order;

    enum job_presence presence;
    presence_callback *on_presence;
    void *presence_context;
    size_t saves_under_way;
    bool unsaved; /* a save was lost, and none since has made up for it */
    bool labels_unsaved;
    bool deleting; /* it is done, and a request is removing it */

    struct waitlist waitlist; /* for whenever anything about it is stored */

    /* The scheduler's. */
    struct runner *runner;   /* once it has needed one */
    size_t threads;          /* its share of the budget */
    unsigned devices;        /* a bit for each GPU that it has been given */
    unsigned failed_devices; /* those on which its attempts have been lost */
    uint64_t last_turn;      /* the number of its last turn, if it is intermittent */
    size_t queue_position;   /* from 1, or 0 */
    enum interruption interruption;
    bool suspect;             /* it was running when the daemon kept dying */
    double wanted_room_at;    /* when a full disk last paused it */
    unsigned room_tries;      /* how often that has happened since its last checkpoint */
    uint64_t room_bytes;      /* the free room that its cache needs, if that is what it waits for */
    uint64_t preempted_step;  /* where it was last preempted */
    unsigned futile_attempts; /* those in a row that were preempted without a step gained */
    double min_run_seconds;   /* its own minimum, which futile attempts raise */
    size_t place;             /* among all jobs, when the policy was last consulted */
    TAILQ_ENTRY(job) link;
};

/* Takes `record`. A job whose spec this release cannot read comes back failed. */
struct job *job_new(struct job_services *services, struct job_record *record);
/* Leaves its runner to the scheduler. */
void job_free(struct job *job);

/* Links a job to the unfinished parent that its record names, and gives it that one's priority. */
void job_link(struct job *job, struct job *parent);

static inline struct job *first_child(const struct job *job) {
    return TAILQ_FIRST(&job->children);
}

static inline struct job *next_child(const struct job *child) {
    return TAILQ_NEXT(child, sibling);
}

/* Stores a job for the first time. */
void job_store_new(struct job *job, presence_callback *on_stored, void *context);

static inline bool job_done(const struct job *job) {
    return job->presence == JOB_NOT_IN_STORE || job_state_done(job->record.status.state);
}

static inline bool job_is_queued(const struct job *job) {
    return job->presence != JOB_NOT_IN_STORE && job->record.status.state == JOB_QUEUED;
}

/* All false unless its kind is intermittent. */
struct job_activity job_activity(const struct job *job);

/* Whether it may be changed or deleted: it is on disk, and no deletion is under way. */
bool job_takes_changes(const struct job *job);

/* Between these two calls a done job stays in memory and takes no changes, while the caller removes
 * its files and then, with job_delete, its rows in the store. */
void job_begin_deletion(struct job *job);
void job_delete(struct job *job, presence_callback *on_deleted, void *context);
void job_end_deletion(struct job *job);

/* Each of these changes the record and stores it. `reason` may be NULL. */
void job_become(struct job *job, enum job_state state, const char *reason);
void job_fail(struct job *job, const struct error *error);
/* The same with a reason, and a code for the error, that no `enum error_code` has. */
void job_fail_as(struct job *job, const char *reason, const struct error *error);
void job_save(struct job *job);
/* Takes `labels`. */
void job_relabel(struct job *job, json_t *labels);

/* Whether all that has happened to it is on disk. */
static inline bool job_is_stored(const struct job *job) {
    return job->saves_under_way == 0 && !job->unsaved;
}

/* Whether it has yet to stop for a cancel or a pause, or a change is still on its way to the disk.
 * Its waiters are called when that may have changed. */
bool job_is_changing(const struct job *job);

/* While a running job is idle, its time does not count. */
void job_set_idle(struct job *job, bool idle);
/* Whether it is running and has used up its `timeout_seconds`. */
bool job_out_of_time(const struct job *job);

/* These ask for a change as soon as it can be made. They do nothing if the job is done or about to
 * be cancelled, or is so already. */
void job_cancel(struct job *job);
void job_pause(struct job *job);
void job_resume(struct job *job);

/* Adds to its warnings, unless it has that one already. Borrows `message`. */
void job_warn(struct job *job, json_t *message);
void job_warn_of(struct job *job, const char *format, ...) PRINTF_LIKE(2, 3);

/* Brings the record up to date with a write of the job's run that is on disk. */
void job_apply_write(struct job *job, const struct write *write);

/* The job as the API shows it. It shares JSON with `job`. */
json_t *job_describe(const struct job *job);

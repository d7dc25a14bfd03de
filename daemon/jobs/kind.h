/* A job's kind says how the daemon runs it.
 *
 * The queue, the states, the store and the requests are the same for every job. Where jobs differ,
 * the scheduler, the runner, interruption and recovery ask the kind, and never look at the spec's
 * mode. A new kind is one `struct job_kind`, in a file of its own if it has operations, and a row
 * in kind.c. Every operation is called on the loop thread, and must not block unless it says so.
 *
 * One query in store/write.c does name a mode. It finds the continuous evaluators whose scores a
 * trainer's start makes void, in the same transaction as that event. */
#pragma once

#include "daemon/store/write.h"
#include "spec/job_spec.h"
#include "train/setup.h"

struct job;
struct job_list;

/* What a new attempt does with the rows that earlier attempts have stored. */
enum resumption {
    /* It goes on from its newest save, and the rows past that step are withdrawn. */
    RESUME_FROM_SAVE,
    /* It has no saves, so it starts over and all its rows are withdrawn. */
    RESUME_FROM_START,
    /* It goes on with the next checkpoint that it has not accounted for. Its events are held back
     * until it commits, so that a crash leaves all of a checkpoint's rows or none. */
    RESUME_FROM_COMMIT,
};

/* What an intermittent job is doing, apart from anything on its own thread. */
struct job_activity {
    bool started;         /* it is between `start` and `stop` */
    bool busy;            /* it has work on a pool, and asks for a review when that ends */
    bool ready;           /* it needs a thread */
    bool loaded;          /* it may hold its `memory_bytes` although it has no thread */
    bool retries;         /* it needs reviews as time passes */
    bool awaits_children; /* it is to end or pause, but not until they have */
};

/* An intermittent job spends most of its time waiting. It is running all the while, but has a
 * thread only when it has something to do. So it starts without a place in the queue, and takes
 * turns with the others of its sort; see policy.c. One that is never `started`
 * needs no `review` or `stop`, and one that is never `loaded` no `unload`. */
struct intermittent_ops {
    struct job_activity (*activity)(const struct job *job);
    /* Called in every review while the job is started and has no cause to stop. It does whatever is
     * due, which may be to end the job. `jobs` are all that the scheduler holds. */
    void (*review)(struct job *job, const struct job_list *jobs);
    /* The job was ready and has been given a thread, which this starts with runner_start. */
    bool (*work)(struct job *job, struct error *error);
    /* The job is loaded but has no thread, and is to begin freeing that memory for another. */
    void (*unload)(struct job *job);
    /* The job has left the state `running`. Neither it nor its runner is busy. */
    void (*stop)(struct job *job);
};

/* A parent makes other jobs, its children. They share its priority, its `threads` and its pinned
 * files, and it ends only after them. It must have all of these operations. */
struct parent_ops {
    /* Called in every review of an unfinished parent, before those of its children. */
    void (*review)(struct job *job);
    struct run_trial (*child_setup)(const struct job *job);
    /* Each of these is called once what it tells of is on disk. */
    void (*on_child_added)(struct job *job, const struct job *child);
    void (*on_child_event)(struct job *job, struct job *child, const struct event *event);
    void (*on_child_ended)(struct job *job, const struct job *child);
};

struct job_kind {
    /* It writes checkpoints. Only one such job at a time may have a model directory. Any other
     * job needs the directory of one that does, unless it `scores`. */
    bool saves;
    /* It writes predictions, with the weights that its spec's `from` names. */
    bool scores;
    /* Its model directory stays locked between its attempts, and evaluators follow it. */
    bool trains;
    /* Its step is the one that its run has reached, and not that of its last stored row. */
    bool shows_live_step;
    enum resumption resumption;
    const char *timeout_hint; /* how to go on after `timeout_seconds`, or NULL */

    /* The job has just entered the state `running`. A failure here fails the job. */
    bool (*start)(struct job *job, struct error *error);
    /* NULL for a job that keeps one thread from its start until it stops. */
    const struct intermittent_ops *intermittent;
    const struct parent_ops *parent; /* NULL for a job without children */

    /* Each of the rest may be NULL. */

    /* These make and free the job's `kind_state`, when it enters and leaves memory. */
    void (*init)(struct job *job);
    void (*done)(struct job *job);
    /* At start-up, reads what the store has of that state. It blocks, and may post writes. */
    void (*recover)(struct job *job, struct database *database);
    /* A write of the job's runner is on disk or, with an `error`, is lost. */
    void (*on_stored)(struct job *job, const struct write *write, const struct error *error);
    /* The job that trains in its model directory has begun, or has published a checkpoint. */
    void (*on_trainer_event)(struct job *job, const struct event *event);
    /* The first step, at least 1, whose checkpoint that trainer's retention should spare for it. */
    uint64_t (*first_needed_step)(const struct job *job);
};

/* Any thread. */
const struct job_kind *job_kind_of(const struct job_spec *spec);
/* The same for a stored job. */
const struct job_kind *job_kind_of_record(const struct job_record *record);

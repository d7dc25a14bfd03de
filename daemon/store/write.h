/* The messages that the store takes: everything that can be written to it. */
#pragma once

#include <sys/queue.h>

#include "daemon/jobs/record.h"
#include "daemon/store/database.h"
#include "train/events.h"

enum write_type {
    WRITE_NEW_JOB,    /* `record` */
    WRITE_JOB,        /* `record`, without its spec, and a `state` event if that has changed */
    WRITE_JOB_LABELS, /* like WRITE_JOB, for one whose labels have changed */
    WRITE_DELETION,   /* removes the job with all its rows, and any trials */
    WRITE_EVENT,      /* `event`, and the metrics row that it carries, if any */
    WRITE_ACCOUNT,    /* the same, and that the checkpoint at its step is accounted for */
    WRITE_WITHDRAWAL, /* `withdrawal`, with a `rollback` event if there was anything to withdraw */
    WRITE_DELIVERY,   /* `delivery` */
    WRITE_BARRIER,    /* nothing: it tells when all that came before it is stored */
};

struct withdrawal {
    int64_t after_step; /* rows and accounts past it are removed */
    json_t *remaining;  /* filled in if any were: "metrics" and "best" as they now stand */
};

/* A try at sending a notification. */
struct delivery {
    int64_t seq;
    double tried_at;
    bool is_over; /* it has arrived or is given up, and so is removed */
};

/* A write owns what it points to, and is handed from thread to thread whole. */
struct write {
    enum write_type type;
    int64_t job; /* its number */
    union {
        struct job_record record;
        struct event event;
        struct withdrawal withdrawal;
        struct delivery delivery;
    };
    bool notifies; /* with `record`: if this ends a job that is no trial, it adds a notification */
    /* Called on the loop once it is on disk, with NULL, or once it is lost, with the reason. */
    void (*on_done)(const struct write *write, const struct error *error);
    void *context;
    STAILQ_ENTRY(write) link;
};

STAILQ_HEAD(write_list, write);

/* A copy of `fields` on the heap, which takes what that points to. */
struct write *write_new(struct write fields);
void write_free(struct write *write);

/* Whether somebody waits for it, or it may be held back a little to share a commit. */
bool write_is_urgent(const struct write *write);

/* For the store's thread, inside a transaction. */
void write_apply(struct write *write, struct database *database);

/* The split of the metrics row that an event carries, or NULL. */
const char *event_split(const struct event *event);

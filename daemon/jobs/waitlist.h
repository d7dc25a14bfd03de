/* Callbacks for the next time that something is stored. Loop thread. */
#pragma once

#include <stdint.h>
#include <sys/queue.h>

/* It is called once. */
struct waiter {
    void (*on_change)(void *context);
    void *context;
    LIST_ENTRY(waiter) link;
};

/* It starts zeroed. */
struct waitlist {
    uint64_t changes; /* how often its waiters were, or would have been, called */
    LIST_HEAD(, waiter) waiters;
};

void waitlist_add(struct waitlist *list, struct waiter *waiter);
void waitlist_wake(struct waitlist *list);
/* Removes a waiter that has not been called. */
void waiter_remove(struct waiter *waiter);

/* A list of waiters. */
#include "daemon/jobs/waitlist.h"

#include <stddef.h>

void waitlist_add(struct waitlist *list, struct waiter *waiter) {
    LIST_INSERT_HEAD(&list->waiters, waiter, link);
}

void waiter_remove(struct waiter *waiter) {
    LIST_REMOVE(waiter, link);
}

void waitlist_wake(struct waitlist *list) {
    list->changes++;
    struct waiter *waiter = LIST_FIRST(&list->waiters);
    LIST_INIT(&list->waiters);
    for (struct waiter *next; waiter; waiter = next) {
        next = LIST_NEXT(waiter, link); /* it may add itself again */
        waiter->on_change(waiter->context);
    }
}

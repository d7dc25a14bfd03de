/* Two threads write one variable without a lock. Only ThreadSanitizer makes this program fail. */
#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>

static volatile int shared;
static atomic_bool written;

static void *write_shared(void *unused) {
    shared = 1;
    atomic_store_explicit(&written, 1, memory_order_relaxed);
    return unused;
}

int main(void) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, write_shared, NULL) != 0)
        return 1;
    /* The sanitizer can miss two writes at the same instant. A relaxed flag spaces them out and
     * gives them no order. */
    while (!atomic_load_explicit(&written, memory_order_relaxed))
        continue;
    shared = 2;
    return pthread_join(thread, NULL);
}

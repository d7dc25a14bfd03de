/* Abandoning long arithmetic when a stop is asked for.
 *
 * The owner of a step, a batch or a prediction opens a scope around it. Long loops inside ask
 * abandon_is_due, and return early if it is, leaving their outputs undefined. Once it is due it
 * stays due on all threads, so what would read those outputs is left out too.
 *
 * A scope belongs to the thread, as the floating-point mode does, and a team's threads share their
 * owner's. Outside a scope nothing is abandoned. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

/* How long work goes on after it has seen the stop, so that short work ends as usual. */
#define ABANDON_GRACE_SECONDS 0.5

struct abandon_scope {
    const atomic_bool *stop;
    _Atomic double deadline; /* on the monotonic clock; 0 until the stop is seen */
    atomic_bool abandoned;
    struct abandon_scope *outer;
};

/* For this header and the team. The initial-exec model spares each kernel a function call. */
extern _Thread_local struct abandon_scope *abandon_current
    __attribute__((tls_model("initial-exec")));
bool abandon_check_deadline(struct abandon_scope *scope) __attribute__((cold));

/* Borrows `stop`, which may be NULL. The scope must stay in place until it ends. */
void abandon_scope_begin(struct abandon_scope *scope, const atomic_bool *stop);
/* Returns whether all the work in the scope was done. */
bool abandon_scope_end(struct abandon_scope *scope);

/* Whether some of the scope's work has been left out. */
static inline bool abandon_has_begun(void) {
    return abandon_current && atomic_load(&abandon_current->abandoned);
}

/* Whether the caller should leave out the rest of its work. */
static inline bool abandon_is_due(void) {
    struct abandon_scope *scope = abandon_current;
    return scope && (atomic_load_explicit(&scope->abandoned, memory_order_relaxed) ||
                     (atomic_load_explicit(scope->stop, memory_order_relaxed) &&
                      abandon_check_deadline(scope)));
}

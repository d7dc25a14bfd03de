/* Giving up between two pieces of work when the owner has asked for a stop. base/abandon.h is for
 * giving up in the middle of arithmetic. */
#pragma once

#include <stdatomic.h>

#include "base/abandon.h"
#include "base/error.h"

/* Sets ERROR_STOPPED, as an expression that is false. */
#define fail_stopped(error) fail(error, ERROR_STOPPED, "stopped")

/* Fails with ERROR_STOPPED if `stop`, which may be NULL, is set. */
static inline bool check_stop(const atomic_bool *stop, struct error *error) {
    return !stop || !atomic_load(stop) || fail_stopped(error);
}

/* Ends the scope, and fails with ERROR_STOPPED if its work was abandoned. */
static inline bool check_scope_end(struct abandon_scope *scope, struct error *error) {
    return abandon_scope_end(scope) || fail_stopped(error);
}

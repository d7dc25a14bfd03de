/* Waiting out a file system that fails for a while, as with EIO or EMFILE. Such an error says
 * nothing about a checkpoint, so it is reported as a warning and the work is tried again. */
#pragma once

#include "train/reporter.h"
#include "train/setup.h"

/* The failures since the last success. Zeroed, there are none. */
struct retry {
    bool failing, warned;
    double since, due; /* on the monotonic clock */
    struct error error;
};

/* Takes in a failure. Returns false if it is final: not transient, or lasting for too long. */
bool retry_note(struct retry *retry, const struct error *error);

/* Whether it is time for the next try, as it always is while nothing fails. */
bool retry_is_due(const struct retry *retry);

/* Reports the failure, unless that has been done. */
void retry_warn(struct retry *retry, struct reporter *reporter, uint64_t step);

/* Sets `*final` if it has come too far to be repeated. */
typedef bool retry_attempt(void *context, bool *final, struct error *error);

/* Repeats `attempt`, sleeping in between, until it succeeds, fails for good or is stopped. Several
 * workers call this together, and do as their leader does. */
bool retry_run(const struct run_setup *setup, retry_attempt *attempt, void *context,
               struct error *error);

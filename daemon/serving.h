/* Serving lends the memory that jobs leave of the budget to requests (plans, predictions and
 * exports), and keeps models loaded between predictions. It gives that memory back when jobs need
 * it. */
#pragma once

#include <stdatomic.h>
#include <sys/queue.h>
#include <uv.h>

#include "base/meter.h"
#include "predict/predictor.h"

struct serving;

struct serving *serving_open(uv_loop_t *loop, size_t budget_bytes);
/* Only with nothing borrowed or taken. The loop must run once more to free it. */
void serving_close(struct serving *serving);

/* Predictions and exports. These block, apart from serving_repay. They fail with ERROR_NO_MEMORY
 * for more than the whole budget, and with ERROR_STOPPED for more than is left. */

/* `what` starts the message "... needs so many bytes". */
bool serving_borrow(struct serving *serving, size_t bytes, const char *what, struct error *error);
/* The same without waiting for a model to be put back, and only if `spared_bytes` stay free. */
bool serving_try_borrow(struct serving *serving, size_t bytes, size_t spared_bytes);
void serving_repay(struct serving *serving, size_t bytes);

/* Borrows whatever this thread allocates between serving_start_loan and serving_end_loan, as its
 * meter measures it. The caller sets the first two members, and `bytes` to what it has borrowed for
 * the loan to start with. */
struct loan {
    struct serving *serving;
    const char *what;
    size_t bytes; /* borrowed so far */
    struct meter meter;
};

void serving_start_loan(struct loan *loan);
/* Repays it, and fails if it was refused. */
bool serving_end_loan(struct loan *loan, struct error *error);

/* The checkpoint's model, loaded, for this thread alone until it puts it back. Until then it must
 * not take another. */
struct predictor *serving_take(struct serving *serving, const struct checkpoint *checkpoint,
                               struct error *error);
void serving_put_back(struct serving *serving, const struct predictor *predictor);

/* The rest is the loop's, and never frees a model there. */

/* `review`, which may be NULL, is sent when models have been dropped. */
void serving_set_review(struct serving *serving, uv_async_t *review);

/* Tells what the jobs hold or are about to, and has idle models dropped to make room for that.
 * Returns false if that, or the work under way, has to end first. */
bool serving_yield(struct serving *serving, size_t budget_bytes, size_t jobs_bytes);

/* Counts what a job has borrowed as the jobs' own. */
void serving_pass_to_jobs(struct serving *serving, size_t bytes);

size_t serving_memory_bytes(struct serving *serving);

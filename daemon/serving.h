/* The memory of predictions and exports, and the models that stay loaded between them. All of it is
 * what the jobs leave of the budget, and goes back to them when they need it. */
#pragma once

#include <uv.h>

#include "train/predictor.h"

struct serving;

struct serving *serving_open(uv_loop_t *loop, size_t budget_bytes);
/* Only with nothing borrowed or taken. The loop must run once more to free it. */
void serving_close(struct serving *serving);

/* These four are for any thread, though the two that can fail also block. They fail with
 * ERROR_NO_MEMORY for more than the whole budget, and with ERROR_STOPPED for more than is left. */

/* `what` starts the message "... needs so many bytes". */
bool serving_borrow(struct serving *serving, size_t bytes, const char *what, struct error *error);
void serving_repay(struct serving *serving, size_t bytes);

/* The checkpoint's model, loaded, for this thread alone until it puts it back. Until then it must
 * not borrow or take anything more. */
struct predictor *serving_take(struct serving *serving, const struct checkpoint *checkpoint,
                               struct error *error);
void serving_put_back(struct serving *serving, const struct predictor *predictor);

/* The rest is the loop's. This tells what the jobs hold or are about to, and drops idle models to
 * make room for that. Returns false if the work under way has to end first, which it soon does. */
bool serving_yield(struct serving *serving, size_t budget_bytes, size_t jobs_bytes);

size_t serving_memory_bytes(struct serving *serving);

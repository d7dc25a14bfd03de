/* What a language model wrote at its evaluations, for the prompts of `trainer.samples`. */
#pragma once

#include "command.h"

/* Starts zeroed, but for `skips_backlog`. */
struct sample_feed {
    bool skips_backlog;  /* of the evaluations that the first fetch finds, it keeps only the last */
    struct phrase after; /* the cursor in the job's events; empty at their start */
};

/* Returns a new list of the events with samples that `call->job` has had since the last fetch. If a
 * request fails, the next fetch goes on from there. */
json_t *sample_feed_fetch(struct sample_feed *feed, struct invocation *call);

/* Prints each of the event's samples below its prompt or conversation, which the job's spec has. */
void sample_list_show(const json_t *event, const json_t *job);

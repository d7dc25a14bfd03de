/* The spec's fixed prompts, which a language model continues at each evaluation. */
#pragma once

#include "engine/engine.h"
#include "spec/trainer_spec.h"
#include "train/exec_context.h"

/* Zeroed, it has no prompts, and all of these do nothing. */
struct eval_samples {
    json_t *latest; /* an array with the result for each prompt, or NULL before the first */

    /* The rest is private. */
    struct generation generation;
    struct decoder *decoder;
    struct arena memory;
};

/* Borrows a planned engine, and the codec of its data, which may be NULL. */
bool samples_plan(struct eval_samples *samples, const struct samples_spec *spec,
                  struct engine *engine, const struct prompt_codec *codec, size_t threads,
                  struct error *error);
size_t samples_memory_bytes(const struct eval_samples *samples);
bool samples_start(struct eval_samples *samples, struct error *error);
/* May be repeated. */
void samples_done(struct eval_samples *samples);

/* Replaces `latest`. All workers call it together, and it fails with ERROR_STOPPED in all of them
 * if any is asked to stop. */
bool samples_take(struct eval_samples *samples, const struct exec_context *exec,
                  struct error *error);

/* What a dry run, or a submission, can tell of a job that watches another trainer's folder. It
 * writes nothing, and blocks. */
#pragma once

#include "eval/foreign_checkpoint.h"

struct watch_preview {
    /* The newest that can be planned. Without one, it has no experiment. */
    struct foreign_checkpoint checkpoint;
    json_t *description; /* the plan's `checkpoints` */
    json_t *warnings;    /* an array */
};

/* Fails for a fault of the spec, and for checkpoints that are sound but do not fit it. One that is
 * incomplete or not understood only draws a warning. It needs watch_preview_done in any case. */
bool watch_preview_take(struct watch_preview *preview, const struct spec *spec,
                        const struct run_setup *setup, struct error *error);
void watch_preview_done(struct watch_preview *preview);

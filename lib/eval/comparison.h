/* Whether a newly trained model is better than one that is in use. Their own scores cannot tell,
 * since they are of different examples. So both predict for those of the new model's evaluation set
 * that neither has trained on. Any thread that may block. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "train/setup.h"

struct comparison {
    struct key_path metric; /* as "val/auc" */
    size_t examples;
    double challenger, incumbent; /* their values of that */
    bool is_better;               /* the challenger is */
    bool is_unchecked;            /* the incumbent does not record all that it was trained on */
    bool may_have_changed; /* the table lacks many of its rows, which may have been updated */
};

/* `setup` is that of the run which has trained the challenger. Two models that cannot be compared
 * give ERROR_BAD_DATA or ERROR_BAD_SPEC. */
bool comparison_make(struct comparison *comparison, const struct run_setup *setup,
                     const struct checkpoint *challenger, const struct checkpoint *incumbent,
                     struct error *error);

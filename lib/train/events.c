/* The names of the events. Any thread. */
#include "train/events.h"

const char *event_type_name(enum event_type type) {
    static const char *const names[] = {
        [EVENT_TRAIN_BEGIN] = "train_begin",
        [EVENT_EPOCH_BEGIN] = "epoch_begin",
        [EVENT_LOOP_BEGIN] = "loop_begin",
        [EVENT_LOOP_END] = "loop_end",
        [EVENT_EVAL] = "eval",
        [EVENT_CHECKPOINT] = "checkpoint",
        [EVENT_STAGE] = "stage",
        [EVENT_EPOCH_END] = "epoch_end",
        [EVENT_TRAIN_END] = "train_end",
        [EVENT_WARNING] = "warning",
        [EVENT_CHECKPOINT_SKIPPED] = "checkpoint_skipped",
        [EVENT_PREDICT_BEGIN] = "predict_begin",
        [EVENT_RUNG] = "rung",
    };
    return names[type];
}

/* Converts durations to numbers of steps. Any thread. */
#include "optim/duration.h"

#include <math.h>

/* A double counts exactly up to this many steps, which no run reaches. */
static const double steps_max = 1e15;

bool duration_steps(struct duration duration, const struct timebase *timebase, uint64_t *steps) {
    const double units[] = {
        [DURATION_ABSENT] = 0,
        [DURATION_STEPS] = 1,
        [DURATION_EXAMPLES] = (double)timebase->batch_size,
        [DURATION_EPOCHS] = timebase->steps_per_epoch,
        [DURATION_PERCENT] = (double)timebase->total_steps,
    };
    double unit = units[duration.unit];
    if (unit == 0)
        return false;
    double exact =
        duration.unit == DURATION_EXAMPLES ? duration.amount / unit : duration.amount * unit;
    *steps = duration.amount == 0 ? 0 : (uint64_t)fmin(fmax(nearbyint(exact), 1), steps_max);
    return true;
}

struct key_path duration_key(const char *name, struct duration duration) {
    return key_path("%s%s", name, duration_ending(duration.unit));
}

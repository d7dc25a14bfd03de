/* The rule of successive halving. */
#include "sweep/halving.h"

#include <math.h>

#include "base/memory.h"

enum {
    MANY_TRIALS = 100 /* with fewer, a third rung would leave too few to run to their end */
};

size_t halving_count_rungs(const struct sweep_spec *sweep) {
    return !sweep->prune ? 0 : sweep->trials < MANY_TRIALS ? RUNGS_MAX - 1 : RUNGS_MAX;
}

static void settle(struct rung_record *record, size_t rungs, double loss) {
    while (record->settled < rungs)
        record->losses[record->settled++] = loss;
}

void halving_record(struct rung_record *record, size_t rung, double loss) {
    settle(record, rung, NAN);
    settle(record, rung + 1, loss);
}

void halving_close(struct rung_record *record, double loss) {
    settle(record, RUNGS_MAX, loss);
}

enum verdict halving_judge(const struct rung_record *records, size_t number) {
    if (records[number].settled == 0)
        return VERDICT_GO_ON;
    const size_t rung = records[number].settled - 1;
    size_t judged = 1, better = 0, missing = 0;
    for (const struct rung_record *other = records; other < records + number; other++) {
        if (other->settled <= rung) {
            missing++;
        } else if (!isnan(other->losses[rung])) {
            judged++;
            better += other->losses[rung] < records[number].losses[rung];
        }
    }
    /* At best all that are missing arrive and are worse, and at worst they arrive and are better.
     */
    const size_t places = size_max((judged + missing) / HALVING_FACTOR, 1);
    if (better >= places)
        return VERDICT_PRUNE;
    return better + missing < places ? VERDICT_GO_ON : VERDICT_WAIT;
}

/* Successive halving gives the verdicts of a sweep run in order, whatever order results come in. */
#include <math.h>

#include "base/memory.h"
#include "base/random.h"
#include "support.h"
#include "sweep/halving.h"

enum {
    TRIALS = 24,
    CASES = 300,
};

/* Trial `trial` fails on its way to that rung, does without the rung, or has a loss there. */
static const double fails = -1;

static double loss_at(uint64_t stream, size_t trial, size_t rung) {
    const uint64_t bits = random_bits(stream, trial * RUNGS_MAX + rung) % 14;
    return bits == 0 ? fails : bits == 1 ? NAN : (double)bits;
}

/* How many rungs each trial gets past, by the rule as the paper gives it. */
static void run_in_order(size_t passed[TRIALS], uint64_t stream) {
    for (size_t trial = 0; trial < TRIALS; trial++) {
        size_t rung = 0;
        for (; rung < RUNGS_MAX && loss_at(stream, trial, rung) != fails; rung++) {
            size_t arrived = 1, place = 1;
            for (size_t other = 0; other < trial; other++) {
                const double loss = loss_at(stream, other, rung);
                arrived += passed[other] >= rung && loss > 0;
                place += passed[other] >= rung && loss > 0 && loss < loss_at(stream, trial, rung);
            }
            if (place > size_max(arrived / 3, 1))
                break;
        }
        passed[trial] = rung;
    }
}

/* Moves a trial on by one event. Returns whether it has ended. */
static bool advance(struct rung_record *records, size_t *next_rung, size_t trial, uint64_t stream) {
    const enum verdict verdict = halving_judge(records, trial);
    const double loss = *next_rung < RUNGS_MAX ? loss_at(stream, trial, *next_rung) : fails;
    if (verdict == VERDICT_WAIT)
        return false;
    if (verdict == VERDICT_PRUNE || loss == fails) {
        *next_rung -= verdict == VERDICT_PRUNE;
        halving_close(&records[trial], NAN);
        return true;
    }
    if (!isnan(loss))
        halving_record(&records[trial], *next_rung, loss);
    ++*next_rung;
    return false;
}

Test(halving, the_order_of_arrival_changes_no_verdict) {
    size_t early_verdicts = 0;
    for (uint64_t stream = 0; stream < CASES; stream++) {
        size_t expected[TRIALS], passed[TRIALS] = {0}, ended = 0;
        bool has_ended[TRIALS] = {false};
        struct rung_record records[TRIALS] = {{0}};
        run_in_order(expected, stream);
        for (uint64_t turn = 0; ended < TRIALS; turn++) {
            cr_assert_lt(turn, 100000, "the trials wait for each other");
            const size_t trial = random_bits(~stream, turn) % TRIALS;
            if (has_ended[trial] || !advance(records, &passed[trial], trial, stream))
                continue;
            has_ended[trial] = true;
            ended++;
            early_verdicts += records[0].settled == 0 && trial > 0 && passed[trial] > 0;
            cr_assert_eq(passed[trial], expected[trial]);
        }
    }
    cr_assert_gt(early_verdicts, 0, "a trial whose verdict is certain should not wait");
}

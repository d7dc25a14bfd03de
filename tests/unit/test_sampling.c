/* Choosing a token. Evenly spaced draws stand for random ones, so frequencies are nearly exact. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "generate/sampling.h"
#include "rig.h"

TestSuite(sampling, .timeout = 60);

enum {
    IDS = 37,
    DRAWS = 1000,
};

static size_t choose(struct sampling sampling, const float *logits, size_t count, double uniform) {
    float copy[IDS];
    struct token_odds room[IDS];
    memcpy(copy, logits, count * sizeof *logits);
    const size_t id = sampling_choose(&sampling, copy, count, uniform, room);
    if (id >= count)
        cr_assert_fail("id %zu of %zu", id, count);
    return id;
}

/* A token is in the nucleus if those that are likelier fall short of top_p. */
static void naive_shares(double *shares, const float *logits, struct sampling sampling) {
    double odds[IDS], total = 0, kept = 0;
    for (size_t i = 0; i < IDS; i++)
        total += odds[i] = exp(logits[i] / sampling.temperature);
    for (size_t i = 0; i < IDS; i++) {
        double likelier = 0;
        for (size_t j = 0; j < IDS; j++)
            likelier += odds[j] > odds[i] ? odds[j] / total : 0;
        kept += shares[i] = likelier < sampling.top_p ? odds[i] : 0;
    }
    for (size_t i = 0; i < IDS; i++)
        shares[i] /= kept;
}

Test(sampling, the_nucleus_has_its_frequencies_and_no_other_token_is_chosen) {
    static const double temperatures[] = {0.1, 0.5, 1, 100}, top_ps[] = {1e-9, 0.3, 0.9, 0.999, 1};
    for (size_t seed = 0; seed < COUNT_OF(temperatures) * COUNT_OF(top_ps); seed++) {
        const struct sampling sampling = {temperatures[seed % COUNT_OF(temperatures)],
                                          top_ps[seed / COUNT_OF(temperatures)]};
        float *logits = random_floats(IDS, 0, seed);
        double shares[IDS], counts[IDS] = {0};
        naive_shares(shares, logits, sampling);
        for (size_t i = 0; i < DRAWS; i++)
            counts[choose(sampling, logits, IDS, ((double)i + 0.5) / DRAWS)]++;
        for (size_t id = 0; id < IDS; id++)
            cr_expect(fabs(counts[id] - DRAWS * shares[id]) <= (shares[id] > 0 ? 1.01 : 0),
                      "seed %zu: id %zu came %g times, not %g", seed, id, counts[id],
                      DRAWS * shares[id]);
        cr_expect_gt(shares[choose(sampling, logits, IDS, 0)], 0);
        cr_expect_gt(shares[choose(sampling, logits, IDS, 1)], 0);
        free(logits);
    }
}

Test(sampling, a_nucleus_ends_as_soon_as_it_reaches_top_p_and_prefers_low_ids_in_a_tie) {
    const float even[4] = {0};
    cr_expect_eq(choose((struct sampling){1, 0.5}, even, 4, 0.999), 1);
    cr_expect_eq(choose((struct sampling){1, 0.501}, even, 4, 0.999), 2);
    cr_expect_eq(choose((struct sampling){1, 1e-30}, even, 4, 0.999), 0);
}

Test(sampling, temperature_zero_takes_the_first_of_the_largest) {
    const float logits[] = {-3, 2, -INFINITY, 2.5F, 2.5F, 1};
    for (size_t i = 0; i <= 4; i++) {
        cr_expect_eq(choose((struct sampling){0, 0.9}, logits, 6, (double)i / 4), 3);
        cr_expect_eq(choose((struct sampling){1e-300, 1}, logits, 4, (double)i / 4), 3);
    }
}

Test(sampling, logits_that_are_not_finite_still_name_a_token) {
    const float faults[] = {NAN, INFINITY, -INFINITY};
    for (size_t i = 0; i < 27; i++) {
        const float logits[] = {faults[i % 3], faults[i / 3 % 3], i < 9 ? 1 : faults[i / 9]};
        choose((struct sampling){0, 1}, logits, 3, 0.5);
        choose((struct sampling){1, 1}, logits, 3, 0.5);
        choose((struct sampling){1, 0.5}, logits, 3, 0.5);
    }
}

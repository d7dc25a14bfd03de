/* Samples of hashes, and the lineage that stores them. */
#include "base/memory.h"
#include "base/random.h"
#include "checkpoint/lineage.h"
#include "support.h"

/* The hashes numbered `first` to `end`, with those below `repeated` twice. */
static struct hash_sample sample_of(size_t first, size_t end, size_t repeated) {
    struct hash_sample sample;
    hash_sample_init(&sample, HASH_SAMPLE_LIMIT_MAX);
    for (size_t i = first; i < end; i++)
        for (size_t copy = 0; copy <= (i < repeated); copy++)
            hash_sample_add(&sample, random_bits(1, i));
    hash_sample_seal(&sample);
    return sample;
}

static void expect_counts(const struct hash_sample *sample, size_t end, size_t repeated) {
    size_t wrong = 0, total = 0, first;
    for (size_t i = 0; i < end + 1000; i++) {
        uint64_t hash = random_bits(1, i);
        size_t added = hash_sample_covers(sample, hash) ? (size_t)(i < end) + (i < repeated) : 0;
        wrong += hash_sample_find(sample, hash, &first) != added;
        total += added;
    }
    cr_expect_eq(wrong, 0);
    cr_expect_eq(total, sample->count);
}

Test(hash_sample, counts_exactly_what_it_covers) {
    struct hash_sample small = sample_of(0, 900, 100), large = sample_of(0, 200000, 50000);
    expect_counts(&small, 900, 100);
    expect_counts(&large, 200000, 50000);
    cr_expect_eq(small.count, 1000);
    cr_expect_eq(hash_sample_repeat_rate(&small), 0.2);
    cr_expect(large.count > HASH_SAMPLE_MAX * 0.85 && large.count <= HASH_SAMPLE_MAX);
    hash_sample_done(&small);
    hash_sample_done(&large);
}

Test(hash_sample, does_not_depend_on_the_order) {
    struct hash_sample forward = sample_of(0, 300000, 0), backward;
    hash_sample_init(&backward, HASH_SAMPLE_LIMIT_MAX);
    for (size_t i = 300000; i-- > 0;)
        hash_sample_add(&backward, random_bits(1, i));
    hash_sample_seal(&backward);
    cr_assert(backward.count == forward.count && backward.limit == forward.limit);
    cr_expect_arr_eq(backward.values, forward.values, forward.count * sizeof *forward.values);
    hash_sample_done(&forward);
    hash_sample_done(&backward);
}

Test(hash_sample, leaves_out_a_hash_that_alone_would_fill_it) {
    struct hash_sample sample;
    hash_sample_init(&sample, HASH_SAMPLE_LIMIT_MAX);
    for (size_t i = 0; i < (size_t)3 * HASH_SAMPLE_MAX; i++)
        hash_sample_add(&sample, 0);
    hash_sample_seal(&sample);
    cr_expect(sample.count == 0 && !hash_sample_covers(&sample, 0));
    hash_sample_done(&sample);
}

Test(hash_sample, merges_to_the_larger_count_of_each_hash) {
    struct hash_sample a = sample_of(0, 60000, 1000), b = sample_of(500, 100000, 2000);
    hash_sample_merge(&a, &b);
    expect_counts(&a, 100000, 2000);
    cr_expect_leq(a.count, HASH_SAMPLE_MAX);
    hash_sample_done(&a);
    hash_sample_done(&b);
}

Test(lineage, reads_what_it_wrote) {
    struct lineage lineage = {{{7, 8, 9, sample_of(0, 90, 5), sample_of(0, 0, 0)}}, 1}, copy;
    json_t *text = lineage_write(&lineage);
    lineage_read(&copy, json_string_value(text));
    cr_assert(copy.count == 1 && !copy.incomplete);
    cr_expect(copy.records->fingerprint == 7 && copy.records->draw == 8);
    expect_counts(&copy.records->trained, 90, 5);
    json_decref(text);
    lineage_done(&lineage);
    lineage_done(&copy);
}

#define WITH_TRAINED(value)                                                                        \
    "{\"version\": 1, \"records\": [{\"fingerprint\": \"1\", \"draw\": \"2\", "                    \
    "\"image_values\": 0, \"held_out\": \"////////\", \"trained\": " value "}]}"

Test(lineage, is_incomplete_if_it_cannot_be_understood) {
    static const char *const texts[] = {
        "",
        "{\"version\": 2, \"records\": []}",
        "{\"version\": 1, \"records\": [1]}",
        "{\"version\": 1, \"records\": [{}, {}, {}, {}, {}]}",
        WITH_TRAINED("5"),
        WITH_TRAINED("\"////////AAAA\""),
        WITH_TRAINED("\"////////AAAAAAA!\""),
        WITH_TRAINED("\"////////AAAAAAACAAAAAAAB\""),
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        struct lineage lineage;
        lineage_read(&lineage, texts[i]);
        cr_expect(lineage.incomplete && lineage.count == 0, "%s", texts[i]);
        lineage_done(&lineage);
    }
}

/* A sample of bounded size from any number of hashes. It holds all hashes below a limit, with their
 * repeats, so for such a hash it tells exactly how often it was added. A model stores such samples
 * of the hashes of its training and held-out examples, to recognise them in other data. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    HASH_SAMPLE_MAX = 1 << 16,
    HASH_SAMPLE_BITS = 48, /* the high ones, which are all that it keeps of a hash */
};

#define HASH_SAMPLE_LIMIT_MAX (UINT64_MAX >> (64 - HASH_SAMPLE_BITS))

struct hash_sample {
    uint64_t *values; /* ascending, once it is sealed */
    size_t count;
    uint64_t limit;
};

/* Empty at first, with a `limit` that can only fall. After the last hash it must be sealed, and
 * only then can it be read. */
void hash_sample_init(struct hash_sample *sample, uint64_t limit);
void hash_sample_add(struct hash_sample *sample, uint64_t hash);
void hash_sample_seal(struct hash_sample *sample);
void hash_sample_done(struct hash_sample *sample);

static inline uint64_t hash_sample_value(uint64_t hash) {
    return hash >> (64 - HASH_SAMPLE_BITS);
}

/* Whether the sample would have the hash, had it been added. */
static inline bool hash_sample_covers(const struct hash_sample *sample, uint64_t hash) {
    return hash_sample_value(hash) < sample->limit;
}

/* Returns how often the sample has the hash. Those values start at index `*first`. */
size_t hash_sample_find(const struct hash_sample *sample, uint64_t hash, size_t *first);

/* The share of its values that equal another. It estimates how likely one more hash from the same
 * source is to be among them. */
double hash_sample_repeat_rate(const struct hash_sample *sample);

/* Merges `other` into `sample`. Each value gets the larger of its two counts. */
void hash_sample_merge(struct hash_sample *sample, const struct hash_sample *other);

/* A new string: the limit and then the values, each as eight digits of base 64. */
json_t *hash_sample_to_json(const struct hash_sample *sample);
/* Returns whether it is such a string. `sample` needs hash_sample_done either way. */
bool hash_sample_from_json(struct hash_sample *sample, const json_t *json);

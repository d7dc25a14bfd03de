/* Keeps the smallest hashes. The limit falls by an eighth whenever too many are below it, so the
 * result does not depend on the order in which they are added. One thread at a time. */
#include "data/hash_sample.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum {
    ROOM = 2 * HASH_SAMPLE_MAX, /* for values, until it is sealed */
    RADIX_BITS = 12,
    DIGIT_BITS = 6,
    DIGITS = HASH_SAMPLE_BITS / DIGIT_BITS,
};

static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void hash_sample_init(struct hash_sample *sample, uint64_t limit) {
    *sample = (struct hash_sample){memory_new(ROOM, sizeof *sample->values), 0, limit};
}

static size_t count_below(const struct hash_sample *sample, uint64_t value) {
    if (sample->count == 0)
        return 0;
    /* This binary search has no branch, since the hashes come in random order and one would be
     * mispredicted. */
    const uint64_t *first = sample->values;
    for (size_t count = sample->count; count > 1; count -= count / 2)
        first += first[count / 2] < value ? count / 2 : 0;
    return (size_t)(first - sample->values) + (*first < value);
}

static void drop_beyond_limit(struct hash_sample *sample) {
    size_t kept = 0;
    for (size_t i = 0; i < sample->count; i++) {
        sample->values[kept] = sample->values[i];
        kept += sample->values[i] < sample->limit;
    }
    sample->count = kept;
}

static void keep_smallest(struct hash_sample *sample) {
    while (sample->count > HASH_SAMPLE_MAX) {
        sample->limit -= (sample->limit + 7) / 8;
        drop_beyond_limit(sample);
    }
}

/* One pass of a radix sort, which is ten times as fast here as qsort. */
static void sort_by_bits(uint64_t *out, const uint64_t *in, size_t count, unsigned shift) {
    const uint64_t mask = (1 << RADIX_BITS) - 1;
    uint32_t starts[(1 << RADIX_BITS) + 1] = {0};
    for (size_t i = 0; i < count; i++)
        starts[(in[i] >> shift & mask) + 1]++;
    for (size_t i = 1; i <= mask; i++)
        starts[i] += starts[i - 1];
    for (size_t i = 0; i < count; i++)
        out[starts[in[i] >> shift & mask]++] = in[i];
}

void hash_sample_add(struct hash_sample *sample, uint64_t hash) {
    if (!hash_sample_covers(sample, hash))
        return;
    sample->values[sample->count++] = hash_sample_value(hash);
    if (sample->count == ROOM)
        keep_smallest(sample);
}

void hash_sample_seal(struct hash_sample *sample) {
    keep_smallest(sample);
    uint64_t *values = memory_new(sample->count + 1, sizeof *values);
    memcpy(values, sample->values, sample->count * sizeof *values);
    for (unsigned shift = 0; shift < HASH_SAMPLE_BITS; shift += 2 * RADIX_BITS) {
        sort_by_bits(sample->values, values, sample->count, shift);
        sort_by_bits(values, sample->values, sample->count, shift + RADIX_BITS);
    }
    free(sample->values);
    sample->values = values;
}

void hash_sample_done(struct hash_sample *sample) {
    free(sample->values);
    *sample = (struct hash_sample){0};
}

size_t hash_sample_find(const struct hash_sample *sample, uint64_t hash, size_t *first) {
    const uint64_t value = hash_sample_value(hash);
    *first = count_below(sample, value);
    bool found = *first < sample->count && sample->values[*first] == value;
    return found ? count_below(sample, value + 1) - *first : 0;
}

double hash_sample_repeat_rate(const struct hash_sample *sample) {
    const uint64_t *values = sample->values;
    size_t repeated = 0;
    for (size_t i = 0; i < sample->count; i++)
        repeated += (i > 0 && values[i] == values[i - 1]) ||
                    (i + 1 < sample->count && values[i] == values[i + 1]);
    return (double)repeated / (double)size_max(sample->count, 1);
}

void hash_sample_merge(struct hash_sample *sample, const struct hash_sample *other) {
    struct hash_sample both;
    hash_sample_init(&both, sample->limit < other->limit ? sample->limit : other->limit);
    for (size_t i = 0, j = 0; i < sample->count || j < other->count;) {
        uint64_t a = i < sample->count ? sample->values[i] : UINT64_MAX;
        uint64_t b = j < other->count ? other->values[j] : UINT64_MAX;
        both.values[both.count++] = a < b ? a : b;
        i += a <= b;
        j += b <= a;
    }
    drop_beyond_limit(&both);
    hash_sample_seal(&both);
    hash_sample_done(sample);
    *sample = both;
}

static void write_value(char *text, uint64_t value) {
    for (size_t i = DIGITS; i-- > 0; value >>= DIGIT_BITS)
        text[i] = digits[value % (1 << DIGIT_BITS)];
}

json_t *hash_sample_to_json(const struct hash_sample *sample) {
    char *text = memory_new(sample->count + 1, DIGITS);
    write_value(text, sample->limit);
    for (size_t i = 0; i < sample->count; i++)
        write_value(text + (i + 1) * DIGITS, sample->values[i]);
    json_t *json = json_stringn(text, (sample->count + 1) * DIGITS);
    free(text);
    return json;
}

static uint64_t read_value(const char *text) {
    uint64_t value = 0;
    for (size_t i = 0; i < DIGITS; i++)
        value = value << DIGIT_BITS | (uint64_t)(strchr(digits, text[i]) - digits);
    return value;
}

bool hash_sample_from_json(struct hash_sample *sample, const json_t *json) {
    const char *text = json_string_value(json);
    const size_t length = json_string_length(json);
    *sample = (struct hash_sample){0};
    if (length == 0 || length % DIGITS != 0 || length / DIGITS - 1 > HASH_SAMPLE_MAX ||
        strspn(text, digits) != length)
        return false;
    *sample = (struct hash_sample){memory_new(length / DIGITS, sizeof *sample->values),
                                   length / DIGITS - 1, read_value(text)};
    bool ascending = true;
    for (size_t i = 0; i < sample->count; i++) {
        sample->values[i] = read_value(text + (i + 1) * DIGITS);
        ascending &= i == 0 || sample->values[i - 1] <= sample->values[i];
    }
    return ascending;
}

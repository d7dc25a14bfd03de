/* Free text as hashed n-grams of words and of characters. Stored models depend on every detail
 * here, and onnx_ngrams.c computes the same ids.
 *
 * The first `length` characters of a cell are read, with a space before them and spaces after. Each
 * becomes a code, which is 0 for a space or a punctuation mark, and the same for a capital letter
 * as for its small one. A word is a run of codes that are not 0. The text then has two columns of
 * ids:
 *
 *   words       each of its first words, and each pair of neighbours among those
 *   characters  each run of 3, 4 or 5 codes that starts among its first ones, and has no 0 except
 * at its ends
 *
 * A text without any has the one id 0. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    NGRAM_LENGTH_MAX = 2000,
    NGRAM_SHORTEST = 3,
    NGRAM_LONGEST = 5,
    NGRAM_SIZES = NGRAM_LONGEST - NGRAM_SHORTEST + 1,

    /* A character that has no code by ngram_code_of has NGRAM_OWN_CODES + its MurmurHash3 modulo
     * NGRAM_HASHED_CODES. */
    NGRAM_OWN_CODES = 0x530,
    NGRAM_HASHED_CODES = 1 << 20,
    NGRAM_CODED_BELOW = 0x10000,
};

/* With S as the sum of a run's codes times the factors, its id is 1 + S % prime % buckets. The hash
 * of a word is the sum, modulo the prime, of (S % prime)^2 % prime for the run of three around each
 * of its characters. A pair's is (first * factors[0] + second) % prime. */
#define NGRAM_PRIME UINT64_C(2147483647)
extern const uint64_t ngram_factors[NGRAM_LONGEST];
/* What is added to S for a run of that many codes, so that spaces at its end count. */
static inline uint64_t ngram_salt(size_t size) {
    return size * UINT64_C(1000000007);
}

struct ngram_layout {
    size_t length, buckets;
    size_t words;  /* the most that are read; their column has twice as many slots */
    size_t starts; /* of runs; their column has NGRAM_SIZES slots for each */
};

struct ngram_layout ngram_layout_for(size_t length, size_t buckets);

/* The code of a character, or -1 for one that is hashed. */
int32_t ngram_code_of(uint32_t character);

/* Writes all the slots of both columns, the words' first. `text` is valid UTF-8. */
void ngrams_of(int32_t *ids, const char *text, const struct ngram_layout *layout);

/* The characters of a text, counted up to `limit`. */
size_t ngram_count_characters(const char *text, size_t limit);

/* One arena holds the words, and after them a hash table of their positions with linear probing. */
#include "data/features/category_counts.h"

#include <stdlib.h>
#include <string.h>

#include "base/hash.h"

enum {
    FIRST_CAPACITY = 128,
    SLOTS_PER_WORD = 2,
};

/* The slot with 1 + the word's position, or else the free one, with 0, where it belongs. */
static uint32_t *probe(const struct word_counts *counts, const char *text, size_t length) {
    uint32_t *slots = (uint32_t *)(counts->words + counts->capacity);
    const size_t mask = SLOTS_PER_WORD * counts->capacity - 1;
    for (size_t at = XXH3_64bits(text, length) & mask;; at = (at + 1) & mask) {
        if (!slots[at])
            return &slots[at];
        const struct word_count *word = &counts->words[slots[at] - 1];
        if (word->length == length && memcmp(word->text, text, length) == 0)
            return &slots[at];
    }
}

static bool grow(struct word_counts *counts, struct error *error) {
    struct word_counts grown = {.size = counts->size,
                                .capacity = size_max(2 * counts->capacity, FIRST_CAPACITY)};
    size_t each = sizeof(struct word_count) + SLOTS_PER_WORD * sizeof(uint32_t);
    if (grown.capacity > UINT32_MAX)
        return fail(error, ERROR_NO_MEMORY, "not enough memory for %zu words", counts->size);
    if (!arena_init(&grown.memory, grown.capacity * each, "a vocabulary", error))
        return false;
    grown.words = (struct word_count *)grown.memory.base;
    for (size_t i = 0; i < counts->size; i++) {
        grown.words[i] = counts->words[i];
        *probe(&grown, grown.words[i].text, grown.words[i].length) = (uint32_t)i + 1;
    }
    word_counts_done(counts);
    *counts = grown;
    return true;
}

bool word_counts_add(struct word_counts *counts, const char *text, size_t length, size_t count,
                     struct error *error) {
    if (counts->size == counts->capacity && !grow(counts, error))
        return false;
    uint32_t *slot = probe(counts, text, length);
    if (!*slot) {
        counts->words[counts->size] =
            (struct word_count){text, (uint32_t)length, (uint32_t)counts->size};
        *slot = (uint32_t)++counts->size;
    }
    counts->words[*slot - 1].count += count;
    return true;
}

static int compare_words(const void *left, const void *right) {
    const struct word_count *a = left, *b = right;
    if (a->count != b->count)
        return a->count > b->count ? -1 : 1;
    return (a->order > b->order) - (a->order < b->order);
}

void word_counts_sort(struct word_counts *counts) {
    if (counts->size)
        qsort(counts->words, counts->size, sizeof *counts->words, compare_words);
}

void word_counts_done(struct word_counts *counts) {
    arena_done(&counts->memory);
    *counts = (struct word_counts){0};
}

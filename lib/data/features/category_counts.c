/* Counts categories. One arena holds the counts, followed by a hash table of their positions with
 * linear probing. */
#include "data/features/category_counts.h"

#include <stdlib.h>
#include <string.h>

#include "base/hash.h"

enum {
    FIRST_CAPACITY = 128,
    SLOTS_PER_CATEGORY = 2,
};

/* Returns the slot that holds 1 + the category's position, or else the free slot, holding 0, where
 * it belongs. */
static uint32_t *probe(const struct category_counts *counts, const char *text, size_t length) {
    uint32_t *slots = (uint32_t *)(counts->categories + counts->capacity);
    const size_t mask = SLOTS_PER_CATEGORY * counts->capacity - 1;
    for (size_t at = XXH3_64bits(text, length) & mask;; at = (at + 1) & mask) {
        if (!slots[at])
            return &slots[at];
        const struct category_count *category = &counts->categories[slots[at] - 1];
        if (category->length == length && memcmp(category->text, text, length) == 0)
            return &slots[at];
    }
}

static bool grow(struct category_counts *counts, struct error *error) {
    struct category_counts grown = {.size = counts->size,
                                    .capacity = size_max(2 * counts->capacity, FIRST_CAPACITY)};
    size_t each = sizeof(struct category_count) + SLOTS_PER_CATEGORY * sizeof(uint32_t);
    if (grown.capacity > UINT32_MAX)
        return fail(error, ERROR_NO_MEMORY, "not enough memory for %zu categories", counts->size);
    if (!arena_init(&grown.memory, grown.capacity * each, "a vocabulary", error))
        return false;
    grown.categories = (struct category_count *)grown.memory.base;
    for (size_t i = 0; i < counts->size; i++) {
        grown.categories[i] = counts->categories[i];
        *probe(&grown, grown.categories[i].text, grown.categories[i].length) = (uint32_t)i + 1;
    }
    category_counts_done(counts);
    *counts = grown;
    return true;
}

bool category_counts_add(struct category_counts *counts, const char *text, size_t length,
                         size_t count, struct error *error) {
    if (counts->size == counts->capacity && !grow(counts, error))
        return false;
    uint32_t *slot = probe(counts, text, length);
    if (!*slot) {
        counts->categories[counts->size] =
            (struct category_count){text, (uint32_t)length, (uint32_t)counts->size};
        *slot = (uint32_t)++counts->size;
    }
    counts->categories[*slot - 1].count += count;
    return true;
}

static int compare_categories(const void *left, const void *right) {
    const struct category_count *a = left, *b = right;
    if (a->count != b->count)
        return a->count > b->count ? -1 : 1;
    return (a->order > b->order) - (a->order < b->order);
}

void category_counts_sort(struct category_counts *counts) {
    if (counts->size)
        qsort(counts->categories, counts->size, sizeof *counts->categories, compare_categories);
}

void category_counts_done(struct category_counts *counts) {
    arena_done(&counts->memory);
    *counts = (struct category_counts){0};
}

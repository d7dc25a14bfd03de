/* Sizes and allocation. Small allocations abort without memory; anything sized by input is
 * counted with the saturating helpers and comes from an arena, which may fail. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* The struct of `type` whose `member` `pointer` points to. */
#define OWNER_OF(pointer, type, member) ((type *)((const char *)(pointer)-offsetof(type, member)))

enum {
    CACHE_LINE = 64
};

static inline size_t size_min(size_t a, size_t b) {
    return a < b ? a : b;
}

static inline size_t size_max(size_t a, size_t b) {
    return a > b ? a : b;
}

/* Sums and products stick at SIZE_MAX, so one check at the end covers a whole calculation. */
static inline size_t size_add(size_t a, size_t b) {
    size_t sum;
    return __builtin_add_overflow(a, b, &sum) ? SIZE_MAX : sum;
}

static inline size_t size_mul(size_t a, size_t b) {
    size_t product;
    return __builtin_mul_overflow(a, b, &product) ? SIZE_MAX : product;
}

static inline size_t size_div_up(size_t a, size_t b) {
    return a / b + (a % b != 0);
}

static inline size_t size_round_up(size_t a, size_t multiple) {
    return size_mul(size_div_up(a, multiple), multiple);
}

/* Zeroed memory for `count` small things; the caller frees it. Never NULL. */
void *memory_new(size_t count, size_t size) __attribute__((malloc, returns_nonnull));

/* Makes room for one more item in an array that holds `count` and has only ever grown this way. */
void *memory_grow(void *array, size_t count, size_t size) __attribute__((returns_nonnull));

/* Gives the heap's free pages back to the system. It can take some milliseconds. */
void memory_trim(void);

/* One zeroed, page-aligned mapping, on huge pages where the kernel grants them. */
struct arena {
    unsigned char *base;
    size_t size_bytes;
};

/* `what` completes the message "not enough memory for ...". It also fails if the thread's meter is
 * refused the memory; see meter.h. */
bool arena_init(struct arena *arena, size_t size_bytes, const char *what, struct error *error);
void arena_done(struct arena *arena);

/* Plans an arena: returns the offset for `bytes` more, on a cache line, and advances `*used`. */
size_t arena_reserve(size_t *used, size_t bytes);

/* Lays arrays out in an arena. One function does so twice: without a `base` to learn the size, and
 * then with the arena's, so that the plan and the allocation cannot disagree. */
struct arena_layout {
    unsigned char *base;
    size_t used_bytes;
};

/* The address of `count` more things, on a cache line, or NULL without a base. */
static inline void *arena_place(struct arena_layout *layout, size_t count, size_t size) {
    const size_t offset = arena_reserve(&layout->used_bytes, size_mul(count, size));
    return layout->base ? layout->base + offset : NULL;
}

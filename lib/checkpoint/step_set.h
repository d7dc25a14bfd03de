/* A sorted set of steps. Zeroed, it is empty. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct step_set {
    uint64_t *steps;
    size_t count;
};

void step_set_add(struct step_set *set, uint64_t step);
void step_set_remove(struct step_set *set, uint64_t step);
bool step_set_has(const struct step_set *set, uint64_t step);
void step_set_done(struct step_set *set);

/* Of a set that is not empty. */
static inline uint64_t step_set_last(const struct step_set *set) {
    return set->steps[set->count - 1];
}

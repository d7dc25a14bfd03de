/* A sorted set of steps. One thread at a time. */
#include "checkpoint/step_set.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

/* The place of the first step that is not below `step`. */
static size_t place_of(const struct step_set *set, uint64_t step) {
    size_t low = 0, high = set->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (set->steps[middle] < step)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool step_set_has(const struct step_set *set, uint64_t step) {
    size_t place = place_of(set, step);
    return place < set->count && set->steps[place] == step;
}

void step_set_add(struct step_set *set, uint64_t step) {
    if (step_set_has(set, step))
        return;
    size_t place = place_of(set, step);
    set->steps = memory_grow(set->steps, set->count, sizeof step);
    memmove(set->steps + place + 1, set->steps + place, (set->count++ - place) * sizeof step);
    set->steps[place] = step;
}

void step_set_remove(struct step_set *set, uint64_t step) {
    if (!step_set_has(set, step))
        return;
    size_t place = place_of(set, step);
    memmove(set->steps + place, set->steps + place + 1, (--set->count - place) * sizeof step);
}

void step_set_done(struct step_set *set) {
    free(set->steps);
    *set = (struct step_set){0};
}

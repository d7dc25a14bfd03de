/* The examples that a stage's engine will meet more than once. They are numbered from 0, and the
 * engine gets a cache for as many of the first as there is room for. */
#pragma once

#include "base/partition.h"
#include "spec/data_spec.h"

struct stage;

/* Zeroed, nothing is cached. */
struct recurrence {
    struct slice evals[EVALS_MAX], train; /* the numbers of each set's examples */
    size_t cached;
};

/* Fills in the recurrence of a planned stage. Returns the bytes that its cache takes of `room`. */
size_t recurrence_plan(struct stage *stage, size_t room);

/* What a trial is measured on and by. Trials with different yardsticks cannot be compared, and the
 * keys that vary can change it in ways that only a trial's plan shows: one preset cross-validates
 * by default where another holds out a tenth. Any thread. */
#pragma once

#include "run/run.h"

/* A new object of all that decides what `metric` means in that run, by name. */
json_t *yardstick_of(const struct run_plan *plan, const char *metric);

/* Adds to the object `names` those in which the two differ. */
void yardstick_compare(json_t *names, const json_t *a, const json_t *b);

/* How many examples it is measured on. */
double yardstick_examples(const json_t *yardstick);

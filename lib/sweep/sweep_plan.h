/* Checking a sweep before it is accepted, and estimating its work.
 *
 * Only a trial's own plan knows which paths and values a spec takes. So this plans a few specs that
 * between them have both ends of every range and every value of every choice. A value that no spec
 * could have is an error. One that merely does not fit this spec, such as a kernel that is larger
 * than the image, is a warning, since its trials fail and the sweep goes on. */
#pragma once

#include "run/run.h"

struct trial_planner {
    /* Plans one trial's spec, which it may change. `plan` needs run_plan_done even if it fails. */
    bool (*plan)(void *context, json_t *spec, size_t rung_count, struct run_plan *plan,
                 struct error *error);
    void *context;
};

/* Writes what it resolves into `spec`, which becomes the plan's. The plan's steps are the trials.
 * Its summary is that of one trial, with `sweep` and with the warnings. Only if it `estimates` does
 * it plan the further trials that the figures for the whole need. */
bool sweep_plan(json_t *spec, const struct trial_planner *planner, bool estimates,
                struct run_plan *plan, struct error *error);

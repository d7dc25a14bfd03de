/* The threads and the workers that a run computes with, and how they follow its control. */
#pragma once

#include "base/collective.h"
#include "base/team.h"
#include "train/control.h"

struct exec_context {
    struct team *team;
    size_t useful_threads;
    struct run_control *control;
    struct collective *collective;
};

/* Resizes the team to as many threads as this process's control allows and are useful. */
void exec_resize_team(const struct exec_context *exec);

/* Called between two batches. Fails with ERROR_STOPPED if a stop is asked for, and otherwise
 * resizes the team. Among workers it is an agreement, and the leader's control sets everyone's
 * threads. */
bool exec_poll_control(const struct exec_context *exec, struct error *error);

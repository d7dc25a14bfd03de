/* Following a run's control, on the run's thread. */
#include "train/exec_context.h"

#include "base/memory.h"
#include "base/stop.h"

static void resize_to(const struct exec_context *exec, size_t allowed) {
    team_resize(exec->team, size_min(allowed ? allowed : TEAM_MAX, exec->useful_threads));
}

void exec_resize_team(const struct exec_context *exec) {
    resize_to(exec, atomic_load(&exec->control->threads));
}

bool exec_poll_control(const struct exec_context *exec, struct error *error) {
    bool going = check_stop(&exec->control->stop, error);
    size_t allowed = atomic_load(&exec->control->threads);
    if (!collective_agree_on(exec->collective, going, &allowed, error))
        return false;
    atomic_fetch_add_explicit(&exec->control->pulse, 1, memory_order_relaxed);
    resize_to(exec, allowed);
    return true;
}

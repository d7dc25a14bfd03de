/* Nothing tells beforehand how long a plan will take, so a timer looks at those under way. */
#include "daemon/planning/planner.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"

enum {
    CHECK_MS = 50,
    LONG_PLANS_MAX = 2, /* in the first pool */
};

static const double long_seconds = 0.5;

struct planner {
    const atomic_bool *stopping;
    uv_timer_t check;
    TAILQ_HEAD(, planning) plans; /* the oldest first */
};

static bool is_long(const struct planning *planning) {
    double begun_at = planning->begun_at;
    return planning->may_move && begun_at > 0 && clock_monotonic() - begun_at >= long_seconds;
}

static void on_check(uv_timer_t *timer) {
    const struct planner *planner = timer->data;
    size_t long_plans = 0;
    struct planning *planning;
    TAILQ_FOREACH(planning, &planner->plans, link) {
        bool unwanted = *planner->stopping || (*planning->abandoned && !planning->outlives_client);
        if (!unwanted && !planning->moved && is_long(planning))
            planning->moved = ++long_plans > LONG_PLANS_MAX;
        if (unwanted || planning->moved)
            planning->control.stop = true;
    }
}

static bool has_key(const struct planner *planner, const char *key) {
    const struct planning *planning;
    TAILQ_FOREACH(planning, &planner->plans, link) {
        if (planning->outlives_client && strcmp(planning->key, key) == 0)
            return true;
    }
    return false;
}

void planner_add(struct planner *planner, struct planning *planning) {
    if (TAILQ_EMPTY(&planner->plans))
        uv_timer_start(&planner->check, on_check, CHECK_MS, CHECK_MS);
    planning->outlives_client = *planning->key && !has_key(planner, planning->key);
    TAILQ_INSERT_TAIL(&planner->plans, planning, link);
}

void planner_remove(struct planner *planner, struct planning *planning) {
    TAILQ_REMOVE(&planner->plans, planning, link);
    if (TAILQ_EMPTY(&planner->plans))
        uv_timer_stop(&planner->check);
}

void planning_begin(struct planning *planning) {
    planning->begun_at = clock_monotonic();
}

struct planner *planner_open(uv_loop_t *loop, const atomic_bool *stopping) {
    struct planner *planner = memory_new(1, sizeof *planner);
    planner->stopping = stopping;
    TAILQ_INIT(&planner->plans);
    uv_timer_init(loop, &planner->check);
    planner->check.data = planner;
    return planner;
}

static void on_closed(uv_handle_t *handle) {
    free(handle->data);
}

void planner_close(struct planner *planner) {
    if (!planner)
        return;
    assert(TAILQ_EMPTY(&planner->plans));
    uv_close((uv_handle_t *)&planner->check, on_closed);
}

/* The scheduler's policy: particular cases, and what holds for any jobs. */
#include "base/memory.h"
#include "base/random.h"
#include "daemon/jobs/policy.h"
#include "support.h"

static struct claim waiting(int64_t priority, size_t memory_bytes) {
    return (struct claim){
        .priority = priority, .memory_bytes = memory_bytes, .useful_threads = 8, .wants = true};
}

static struct claim working(int64_t priority, size_t memory_bytes) {
    struct claim claim = waiting(priority, memory_bytes);
    claim.wants = false;
    claim.loaded = claim.working = true;
    return claim;
}

static struct claim evaluator(struct claim claim) {
    claim.intermittent = true;
    return claim;
}

Test(policy, only_the_lowest_that_are_needed_are_preempted) {
    struct claim claims[] = {waiting(5, 50), working(2, 30), working(1, 50), working(0, 10)};
    policy_decide(claims, COUNT_OF(claims), (struct budget){8, 100});
    cr_assert_eq(claims[0].decision, DECISION_NO_MEMORY);
    cr_assert_eq(claims[1].decision, DECISION_NONE);
    cr_assert_eq(claims[2].decision, DECISION_PREEMPT);
    cr_assert_eq(claims[3].decision, DECISION_NONE);
}

static bool plan(struct claim *claims, size_t count, int64_t priority, size_t memory_bytes) {
    const struct claim claim = {.priority = priority, .memory_bytes = memory_bytes, .plan = true};
    return policy_decide_with_plan(claims, count, (struct budget){8, 100}, &claim);
}

Test(policy, a_plan_preempts_the_lowest_and_keeps_its_room) {
    struct claim claims[] = {working(2, 40), working(1, 40), waiting(0, 10)};
    cr_assert(plan(claims, COUNT_OF(claims), 1, 30));
    cr_assert_eq(claims[0].decision, DECISION_NONE);
    cr_assert_eq(claims[1].decision, DECISION_PREEMPT);
    cr_assert(plan(claims, COUNT_OF(claims), 1, 15));
    cr_assert_eq(claims[1].decision, DECISION_NONE);
    cr_assert_eq(claims[2].decision, DECISION_NO_MEMORY);
}

Test(policy, a_plan_neither_stops_nor_holds_up_a_higher_priority) {
    struct claim claims[] = {working(2, 40), waiting(2, 40), working(0, 10)};
    cr_assert_not(plan(claims, COUNT_OF(claims), 1, 30));
    cr_assert_eq(claims[0].decision, DECISION_NONE);
    cr_assert_eq(claims[1].decision, DECISION_START);
    cr_assert_eq(claims[2].decision, DECISION_NONE);
}

Test(policy, an_evaluator_preempts_nobody_for_the_room_of_a_plan) {
    struct claim claims[] = {working(2, 40), evaluator(waiting(0, 40))};
    cr_assert(plan(claims, COUNT_OF(claims), 1, 30));
    cr_assert_eq(claims[0].decision, DECISION_NONE);
    cr_assert_eq(claims[1].decision, DECISION_NO_MEMORY);
}

Test(policy, nobody_is_preempted_in_vain) {
    struct claim claims[] = {waiting(5, 80), working(1, 50), working(0, 40), waiting(0, 1)};
    claims[1].young = true;
    policy_decide(claims, COUNT_OF(claims), (struct budget){8, 100});
    cr_assert_eq(claims[1].decision, DECISION_NONE);
    cr_assert_eq(claims[2].decision, DECISION_NONE);
    cr_assert_eq(claims[3].decision, DECISION_NO_MEMORY);
    cr_assert(claims[3].behind);
}

Test(policy, a_job_that_is_leaving_makes_room_enough) {
    struct claim claims[] = {waiting(5, 1), working(1, 1), working(0, 1)};
    claims[1].leaving = true;
    policy_decide(claims, COUNT_OF(claims), (struct budget){2, 100});
    cr_assert_eq(claims[0].decision, DECISION_NO_THREAD);
    cr_assert_eq(claims[2].decision, DECISION_NONE);
}

Test(policy, evaluators_take_turns_on_top_of_the_budget) {
    struct claim claims[] = {working(9, 1), evaluator(waiting(5, 1)), evaluator(waiting(0, 1))};
    claims[1].last_turn = 1;
    policy_decide(claims, COUNT_OF(claims), (struct budget){1, 100});
    cr_assert_eq(claims[1].decision, DECISION_NO_THREAD);
    cr_assert_eq(claims[2].decision, DECISION_START);
}

Test(policy, an_idle_evaluator_gives_way_before_a_trainer) {
    struct claim claims[] = {waiting(5, 40), evaluator(working(1, 40)), working(0, 40)};
    claims[1].working = false;
    policy_decide(claims, COUNT_OF(claims), (struct budget){8, 100});
    cr_assert_eq(claims[1].decision, DECISION_UNLOAD);
    cr_assert_eq(claims[2].decision, DECISION_NONE);
}

Test(policy, workers_start_together_and_get_equal_shares) {
    struct claim claims[] = {waiting(1, 1), waiting(0, 1), waiting(0, 1), waiting(0, 1)};
    claims[0].extra_workers = 8;
    claims[1].extra_workers = claims[3].extra_workers = 2;
    policy_decide(claims, 3, (struct budget){8, 100});
    cr_assert_eq(claims[0].decision, DECISION_NO_THREAD);
    cr_assert(claims[1].threads == 6 && claims[2].threads == 2);
    policy_decide(claims, COUNT_OF(claims), (struct budget){6, 100});
    cr_assert(claims[1].threads == 3 && claims[2].threads == 3);
    cr_assert_eq(claims[3].decision, DECISION_NO_THREAD);
}

Test(policy, the_hosts_go_to_a_higher_priority_and_hold_up_nobody_else) {
    struct claim claims[] = {waiting(5, 1), working(1, 1), working(0, 1), waiting(0, 1)};
    claims[0].needs_hosts = claims[1].needs_hosts = true;
    policy_decide(claims, COUNT_OF(claims), (struct budget){8, 100});
    cr_assert_eq(claims[0].decision, DECISION_NO_HOSTS);
    cr_assert_eq(claims[1].decision, DECISION_PREEMPT);
    cr_assert_eq(claims[2].decision, DECISION_NONE);
    cr_assert_eq(claims[3].decision, DECISION_START);
}

static struct claim on_gpu(struct claim claim, size_t device_bytes, unsigned devices) {
    claim.device_bytes = device_bytes;
    claim.devices = devices;
    return claim;
}

Test(policy, a_small_job_leaves_the_large_gpu_to_a_large_one) {
    struct claim claims[] = {on_gpu(waiting(0, 1), 10, 0), on_gpu(waiting(0, 1), 75, 0)};
    policy_decide(claims, COUNT_OF(claims), (struct budget){8, 100, {80, 15}});
    cr_assert_eq(claims[0].devices, 2);
    cr_assert_eq(claims[1].devices, 1);
}

Test(policy, a_job_that_needs_the_hosts_and_a_gpu_is_overtaken_for_neither) {
    struct claim claims[] = {working(0, 1), on_gpu(waiting(0, 1), 10, 0),
                             on_gpu(waiting(0, 1), 10, 0), waiting(0, 1), waiting(0, 1)};
    claims[0].needs_hosts = claims[1].needs_hosts = claims[3].needs_hosts = true;
    for (int round = 0; round < 2; round++) {
        policy_decide(claims, COUNT_OF(claims), (struct budget){8, 100, {15}});
        for (size_t i = 1; i < 4; i++)
            cr_assert_eq(claims[i].decision, round ? DECISION_NO_DEVICE : DECISION_NO_HOSTS);
        cr_assert_eq(claims[4].decision, DECISION_START);
        claims[0] = on_gpu(working(0, 1), 10, 1);
    }
}

Test(policy, any_jobs_stay_within_each_gpu_and_all_get_their_turn) {
    enum {
        JOBS = 7,
        GPUS = 3
    };
    for (uint64_t seed = 0; seed < 1000; seed++) {
        const struct budget budget = {32, 100, {60, 100, 60}};
        struct claim claims[JOBS];
        for (size_t i = 0; i < JOBS; i++) {
            const uint64_t bits = random_bits(seed, i);
            claims[i] = on_gpu(waiting(0, 1), 1 + bits % 100, 0);
            claims[i].extra_workers = claims[i].device_bytes <= 60 ? (bits >> 16) % GPUS : 0;
            claims[i].failed_devices = (bits >> 32) % 8;
        }
        for (size_t oldest = 0; oldest < JOBS; oldest++) {
            policy_decide(claims, JOBS, budget);
            cr_assert(claims[oldest].threads);
            size_t used[GPUS] = {0};
            for (struct claim *claim = claims + oldest; claim < claims + JOBS; claim++) {
                const size_t workers = claim->threads ? 1 + claim->extra_workers : 0;
                cr_assert_eq((size_t)__builtin_popcount(claim->devices), workers);
                for (size_t i = 0; i < GPUS; i++)
                    used[i] += claim->devices >> i & 1 ? claim->device_bytes : 0;
                claim->wants = !(claim->working = claim->loaded = claim->threads > 0);
            }
            for (size_t i = 0; i < GPUS; i++)
                cr_assert_leq(used[i], budget.device_bytes[i]);
            claims[oldest] = (struct claim){0};
        }
    }
}

Test(policy, any_jobs_stay_within_the_budget_and_keep_it_busy) {
    enum {
        JOBS = 7
    };
    for (uint64_t seed = 0; seed < 3000; seed++) {
        struct budget budget = {1 + seed % 4, 100};
        struct claim claims[JOBS];
        for (size_t i = 0; i < JOBS; i++) {
            uint64_t bits = random_bits(seed, i);
            claims[i] = waiting(JOBS - (int64_t)i, 1 + bits % 100);
            claims[i].intermittent = (bits >> 16) % 4 == 0;
        }
        for (uint64_t turn = 0; turn < 4; turn++) {
            policy_decide(claims, JOBS, budget);
            size_t memory_bytes = 0, threads = 0, evaluators = 0, wanting = 0;
            for (struct claim *claim = claims; claim < claims + JOBS; claim++) {
                wanting += claim->wants;
                threads += claim->threads;
                evaluators += claim->intermittent && claim->threads;
                memory_bytes += claim->threads ? claim->memory_bytes : 0;
                bool goes_on = claim->threads &&
                               random_bits(~seed, turn * JOBS + (size_t)(claim - claims)) % 2;
                claim->wants &= !claim->threads;
                claim->working = claim->loaded = goes_on;
            }
            cr_assert_leq(memory_bytes, budget.memory_bytes);
            cr_assert_leq(threads, budget.threads + (evaluators > 0));
            cr_assert(threads >= budget.threads || (threads == 0 && wanting == 0));
        }
    }
}

Test(policy, children_share_their_parents_cap_and_hold_up_nobody) {
    struct claim claims[] = {{.intermittent = true, .family_threads = 3},
                             working(0, 10),
                             waiting(0, 10),
                             waiting(0, 10),
                             waiting(0, 10),
                             waiting(0, 10)};
    for (size_t i = 1; i <= 4; i++)
        claims[i].parent = claims;
    policy_decide(claims, COUNT_OF(claims), (struct budget){8, 100});
    const size_t threads[] = {0, 1, 1, 1, 0, 5};
    for (size_t i = 0; i < COUNT_OF(claims); i++)
        cr_assert_eq(claims[i].threads, threads[i]);
    cr_assert_eq(claims[4].decision, DECISION_NO_THREAD);

    policy_decide(claims, 3, (struct budget){8, 100});
    cr_assert(claims[1].threads == 2 && claims[2].threads == 1);
}

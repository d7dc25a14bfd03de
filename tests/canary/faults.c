/* Tests whose assertions hold, so that only a sanitizer can fail them. Volatile values keep the
 * faults from the optimiser. */
#include <criterion/criterion.h>
#include <limits.h>
#include <stdlib.h>

static char *volatile block;
static volatile size_t size = 16;

TestSuite(canary, .timeout = 60);

Test(canary, nothing_wrong) {
    block = malloc(size);
    cr_assert_not_null(block);
    block[size - 1] = 1;
    free(block);
}

Test(canary, overflow) {
    block = malloc(size);
    cr_assert_not_null(block);
    block[size] = 1;
    free(block);
}

/* Several blocks, because a stale register may still point at the last. */
Test(canary, leak) {
    for (size_t i = 0; i < size; i++)
        block = malloc(size);
    cr_assert_not_null(block);
}

Test(canary, wraparound) {
    volatile int number = INT_MAX;
    number = number + 1;
    cr_assert_neq(number, 0);
}

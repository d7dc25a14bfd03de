/* Criterion 2.4.1's runner leaks a block of its own when it runs tests in parallel. A suppression
 * would match every test's stack too, so the leak check is turned off in the runner's process,
 * which alone sees this hook, and stays on in the tests' processes. */
#include <criterion/criterion.h>
#include <criterion/hooks.h>

static bool is_runner;

ReportHook(PRE_ALL)(struct criterion_test_set *tests) {
    (void)tests;
    is_runner = true;
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*): LeakSanitizer looks for this name
int __lsan_is_turned_off(void) __attribute__((visibility("default")));

int __lsan_is_turned_off(void) {
    return is_runner;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl*)

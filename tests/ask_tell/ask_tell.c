/* Runs a sweep's search on a function that the caller computes, so that tests can set it beside
 * Optuna's on standard functions. It is never installed.
 *
 * usage: ask-tell SPEC
 *
 * For each trial it prints a line with the parameters, and reads one with the loss. The search is
 * shown only the losses that the daemon would wait for. */
#include <stdio.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/memory.h"
#include "sweep/search.h"

static void ask(const struct sweep_spec *sweep, const double *point) {
    json_t *values = sweep_describe_point(sweep, point);
    char *line = json_print(values, false);
    puts(line);
    (void)fflush(stdout);
    free(line);
    json_decref(values);
}

static bool search(const struct sweep_spec *sweep) {
    double *points = memory_new(sweep->trials * sweep->parameter_count, sizeof *points);
    double *losses = memory_new(sweep->trials, sizeof *losses);
    size_t count = 0;
    for (char line[64]; count < sweep->trials; count++) {
        double *point = points + count * sweep->parameter_count;
        search_choose(point, sweep, &(struct history){count, points, losses});
        ask(sweep, point);
        if (!fgets(line, sizeof line, stdin))
            break;
        losses[count] = strtod(line, NULL);
    }
    free(losses);
    free(points);
    return count == sweep->trials;
}

int main(int argc, char **argv) {
    json_t *spec = argc == 2 ? json_loads(argv[1], 0, NULL) : NULL;
    struct sweep_spec sweep = {0};
    struct error error = {.message = "the losses ended early"};
    const bool ok = sweep_spec_read(&sweep, spec, &error) && search(&sweep);
    if (!ok)
        (void)fprintf(stderr, "ask-tell: %s\n", error.message);
    sweep_spec_done(&sweep);
    json_decref(spec);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

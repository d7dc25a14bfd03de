/* Reads the affinity mask and the cgroup's limits. Called once, at start-up. */
#include "daemon/host/machine.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#define CGROUP_MOUNT "/sys/fs/cgroup"

enum {
    MEMORY_PERCENT = 80
};

/* A cgroup's limit: the number in a file, or for processors that number divided by a period. */
struct limit {
    const char *controller; /* as /proc/self/cgroup spells it; NULL ends a table */
    const char *mount;
    const char *file, *period_file;
    int period_word;
};

static const struct limit processor_limits[] = {
    {"::", CGROUP_MOUNT, "cpu.max", "cpu.max", 1},
    {":cpu:", CGROUP_MOUNT "/cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us", 0},
    {":cpu,cpuacct:", CGROUP_MOUNT "/cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us", 0},
    {0},
};

static const struct limit memory_limits[] = {
    {"::", CGROUP_MOUNT, .file = "memory.max"},
    {"::", CGROUP_MOUNT, .file = "memory.high"},
    {":memory:", CGROUP_MOUNT "/memory", .file = "memory.limit_in_bytes"},
    {0},
};

/* The number that is word `word` of a file, or 0. */
static long long read_number(const char *folder, const char *name, int word) {
    char line[64] = "";
    FILE *file = fopen(path_format("%s/%s", folder, name).text, "re");
    if (!file)
        return 0;
    const char *at = fgets(line, sizeof line, file);
    fclose(file);
    if (at && word > 0)
        at = strchr(at, ' ');
    return at ? strtoll(at, NULL, 10) : 0;
}

/* The tightest limit of a group and its ancestors. */
static size_t group_limit(const struct limit *limit, struct path group) {
    size_t tightest = SIZE_MAX;
    for (char *end = group.text + strcspn(group.text, "\n"); end; end = strrchr(group.text, '/')) {
        *end = '\0';
        struct path folder = path_format("%s%s", limit->mount, group.text);
        long long amount = read_number(folder.text, limit->file, 0);
        long long period = limit->period_file
                               ? read_number(folder.text, limit->period_file, limit->period_word)
                               : 1;
        if (amount > 0 && period > 0)
            tightest = size_min(tightest, (size_t)(amount / period));
    }
    return tightest;
}

static size_t cgroup_limit(const struct limit *limits) {
    size_t tightest = SIZE_MAX;
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file)
        return tightest;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, file)) {
        for (const struct limit *limit = limits; limit->controller; limit++) {
            const char *group = text_after(line + strcspn(line, ":"), limit->controller);
            if (group)
                tightest = size_min(tightest, group_limit(limit, path_format("%s", group)));
        }
    }
    fclose(file);
    return tightest;
}

size_t machine_threads(void) {
    cpu_set_t mask;
    long processors = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask)
                                                                    : sysconf(_SC_NPROCESSORS_ONLN);
    /* A fraction is rounded down: one throttled thread would stall its whole team. */
    return size_max(
        1, size_min(processors > 0 ? (size_t)processors : 1, cgroup_limit(processor_limits)));
}

size_t machine_memory_bytes(void) {
    size_t physical = size_mul((size_t)sysconf(_SC_PHYS_PAGES), (size_t)sysconf(_SC_PAGESIZE));
    return size_min(physical, cgroup_limit(memory_limits)) / 100 * MEMORY_PERCENT;
}

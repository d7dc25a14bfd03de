/* Reads the affinity mask and the cgroup's limits. Called once, at start-up. */
#include "daemon/machine.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#define CGROUP_MOUNT "/sys/fs/cgroup"

/* A cgroup's quota is so many microseconds of processor time in each period. */
struct hierarchy {
    const char *controller; /* as /proc/self/cgroup spells it */
    const char *mount;
    const char *quota_file, *period_file;
    int period_word;
};

static const struct hierarchy hierarchies[] = {
    {"::", CGROUP_MOUNT, "cpu.max", "cpu.max", 1},
    {":cpu:", CGROUP_MOUNT "/cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us", 0},
    {":cpu,cpuacct:", CGROUP_MOUNT "/cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us", 0},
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

/* The tightest quota of a group and its ancestors, in whole processors. Shortens `group`. */
static size_t group_quota(const struct hierarchy *hierarchy, char *group) {
    size_t tightest = SIZE_MAX;
    for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
        *end = '\0';
        struct path folder = path_format("%s%s", hierarchy->mount, group);
        long long quota = read_number(folder.text, hierarchy->quota_file, 0);
        long long period = read_number(folder.text, hierarchy->period_file, hierarchy->period_word);
        if (quota > 0 && period > 0)
            tightest = size_min(tightest, (size_t)(quota / period));
    }
    return tightest;
}

static size_t cgroup_quota(void) {
    size_t tightest = SIZE_MAX;
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file)
        return tightest;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, file)) {
        char *controller = line + strcspn(line, ":");
        for (size_t i = 0; i < COUNT_OF(hierarchies); i++) {
            const struct hierarchy *hierarchy = &hierarchies[i];
            if (text_after(controller, hierarchy->controller)) {
                char *group = controller + strlen(hierarchy->controller);
                tightest = size_min(tightest, group_quota(hierarchy, group));
            }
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
    return size_max(1, size_min(processors > 0 ? (size_t)processors : 1, cgroup_quota()));
}

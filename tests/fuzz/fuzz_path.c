/* A data path or a model directory, in the tree that seeds.py makes. Only the files in its roots
 * begin with "in", and no path may open another or name a directory outside the runs root. */
#include <unistd.h>

#include "daemon/files/roots.h"
#include "support.h"

static const struct roots *tree_roots(void) {
    static struct roots *roots;
    if (!roots) {
        const struct config config = {.data_roots = {"tree/root"}, .data_root_count = 1};
        struct error error;
        char *state = realpath("tree/root/state", NULL);
        assert(state);
        roots = roots_new(&config, state, &error);
        assert(roots);
    }
    return roots;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const struct roots *roots = tree_roots();
    char *path = fuzz_text(data, size);
    struct error error = {0};
    int fd;
    if (roots->opener.open(roots->opener.context, path, &fd, &error)) {
        char start[2];
        assert(read(fd, start, sizeof start) == sizeof start && memcmp(start, "in", 2) == 0);
        close(fd);
    } else {
        fuzz_check_error(&error);
    }

    char *model_dir = roots_model_dir(roots, path, NULL, &error);
    if (model_dir) {
        struct path full = path_format("%s/%s/", roots->runs, model_dir), real;
        assert(*model_dir && !strstr(full.text, "/../") && !strstr(full.text, "//"));
        assert(!realpath(full.text, real.text) || path_within(real.text, roots->runs));
    } else {
        fuzz_check_error(&error);
    }
    free(model_dir);
    free(path);
    return 0;
}

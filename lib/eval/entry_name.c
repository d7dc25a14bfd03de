/* The habits of trainers, and of the programs that copy their files. */
#include "eval/entry_name.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

enum {
    STEP_DIGITS_MAX = 15 /* a JSON number holds them exactly */
};

static bool matches_any(const char *name, const char *const *globs) {
    while (*globs && fnmatch(*globs, name, FNM_CASEFOLD) != 0)
        globs++;
    return *globs != NULL;
}

bool entry_name_is_of_weights(const char *name) {
    static const char *const globs[] = {"*.safetensors", "*.pt",     "*.pth",     "*.ckpt",
                                        "*.bin",         "*.pt.tar", "*.pth.tar", NULL};
    return matches_any(name, globs);
}

bool entry_name_is_unfinished(const char *name) {
    static const char *const globs[] = {".*.??????", ".tmp*",     "tmp[._-]*",  "*.tmp", "*.temp",
                                        "*.part",    "*.partial", "*.filepart", NULL};
    return matches_any(name, globs);
}

bool entry_name_is_of_log(const char *name) {
    static const char *const globs[] = {"events.out.tfevents*",
                                        "*.log",
                                        "*.out",
                                        "*.err",
                                        "*.txt",
                                        "*.md",
                                        "*.jsonl",
                                        "*.csv",
                                        "*.png",
                                        "*.jpg",
                                        NULL};
    return matches_any(name, globs);
}

static bool is_unrelated(const char *name) {
    static const char *const globs[] = {".*", "*~", "*.lock", "*.json", "*.yaml", "*.yml", "*.py",
                                        "*.sh",
                                        /* The rest of a trainer's state */
                                        "optimizer*", "optim[._-]*", "scheduler*", "scaler*",
                                        "rng_state*", "random_states*", "training_args*", NULL};
    return matches_any(name, globs) || entry_name_is_unfinished(name) || entry_name_is_of_log(name);
}

bool entry_name_is_of_model(const char *name) {
    static const char *const globs[] = {"model.safetensors", "pytorch_model.bin", "adapter_model.*",
                                        "*-[0-9][0-9][0-9][0-9][0-9]-of-[0-9]*", NULL};
    return matches_any(name, globs);
}

/* The number that ends at `end`, and where it starts. */
static bool read_number(const char *name, const char *end, uint64_t *number, const char **start) {
    for (*start = end; *start > name && isdigit((unsigned char)(*start)[-1]);)
        --*start;
    while (end - *start > 1 && **start == '0')
        ++*start;
    *number = strtoull(*start, NULL, 10);
    const bool fits = end > *start && end - *start <= STEP_DIGITS_MAX;
    while (*start > name && (*start)[-1] == '0')
        --*start;
    return fits;
}

/* Lightning names a second file for one step "NAME-v1.ckpt". Returns where NAME ends. */
static const char *read_version(const char *name, uint64_t *version) {
    const char *end = strchr(name, '\0'), *start;
    uint64_t number;
    if (!text_ends_with(name, ".ckpt") ||
        !read_number(name, end - strlen(".ckpt"), &number, &start) || start - name < 2 ||
        strncmp(start - 2, "-v", 2) != 0)
        return end;
    *version = number;
    return start - 2;
}

uint64_t entry_name_version(const char *name) {
    uint64_t version = 0;
    (void)read_version(name, &version);
    return version;
}

/* The number after the first of these words that the name has, as in "step=400". */
static bool read_labelled_number(struct entry_name *read, const char *name) {
    static const char *const words[] = {"step", "iter", "epoch", "checkpoint"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        const char *at = strcasestr(name, words[i]), *start;
        if (!at)
            continue;
        at += strlen(words[i]);
        at += strspn(at, "=_-");
        if (read_number(at, at + strspn(at, "0123456789"), &read->step, &start))
            return true;
    }
    return false;
}

/* The last number is no step in "val_loss=0.25", or in "resnet18_best". */
static bool read_step(struct entry_name *read, const char *name) {
    static const char *const aliases[] = {"*best*", "*last*", "*latest*", "*final*", NULL};
    const char *end = read_version(name, &read->version), *start;
    while (end > name && !isdigit((unsigned char)end[-1]))
        end--;
    const bool is_step =
        read_number(name, end, &read->step, &start) && !matches_any(end, aliases) &&
        !(start - name >= 2 && start[-1] == '.' && isdigit((unsigned char)start[-2]));
    return is_step || read_labelled_number(read, name);
}

static bool read_by_pattern(struct entry_name *read, const char *name, const struct pattern *match,
                            struct error *error) {
    char group[PARAM_NAME_MAX];
    const char *start;
    bool matched;
    text_format(group, sizeof group, "%s", name);
    if (!pattern_rewrite(match, "$1", group, &matched, error))
        return false;
    read->version = entry_name_version(name);
    const bool has_step =
        read_number(group, strchr(group, '\0'), &read->step, &start) && start == group;
    read->verdict = !matched ? ENTRY_UNRELATED : has_step ? ENTRY_CHECKPOINT : ENTRY_WITHOUT_STEP;
    return true;
}

bool entry_name_read(struct entry_name *read, const char *name, bool is_folder,
                     const struct pattern *match, struct error *error) {
    *read = (struct entry_name){ENTRY_UNRELATED};
    if (match)
        return read_by_pattern(read, name, match, error);
    if (is_unrelated(name))
        return true;
    const bool is_known = is_folder || entry_name_is_of_weights(name);
    if (entry_name_is_of_model(name))
        read->verdict = ENTRY_FINAL_MODEL;
    else if (read_step(read, name))
        read->verdict = is_known ? ENTRY_CHECKPOINT : ENTRY_UNKNOWN_KIND;
    else if (is_known)
        read->verdict = ENTRY_WITHOUT_STEP;
    return true;
}

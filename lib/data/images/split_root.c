/* Recognises a folder of splits. A name alone proves little, as "train" is a fair class among
 * vehicles. So either a split has subfolders and stands beside another split or alone, or there are
 * several folders and all are named like splits. */
#include "data/images/split_root.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"
#include "base/text.h"

enum split_folder {
    TRAINING,
    VALIDATION,
    TEST,
    SPLITS
};

static const struct {
    const char *word;
    enum split_folder split;
} words[] = {
    {"train", TRAINING},      {"training", TRAINING},     {"trainset", TRAINING},
    {"val", VALIDATION},      {"valid", VALIDATION},      {"validation", VALIDATION},
    {"validate", VALIDATION}, {"valset", VALIDATION},     {"dev", VALIDATION},
    {"eval", VALIDATION},     {"evaluation", VALIDATION}, {"holdout", VALIDATION},
    {"test", TEST},           {"testing", TEST},          {"testset", TEST},
};

static size_t word_length(const char *at) {
    size_t length = isalpha((unsigned char)*at) != 0;
    while (length && isalpha((unsigned char)at[length]) &&
           !(islower((unsigned char)at[length - 1]) && isupper((unsigned char)at[length])))
        length++;
    return length;
}

/* Returns the split that any word of the name stands for, as in "seg_train", "val2017" and
 * "TestSet", or SPLITS for none. */
static enum split_folder split_named(const char *name) {
    for (size_t length; *name; name += size_max(length, 1)) {
        length = word_length(name);
        for (size_t i = 0; i < COUNT_OF(words); i++)
            if (strlen(words[i].word) == length && strncasecmp(name, words[i].word, length) == 0)
                return words[i].split;
    }
    return SPLITS;
}

struct root_layout {
    size_t splits;             /* classes that are named like one */
    bool has_nested;           /* whether any of those has folders */
    const char *named[SPLITS]; /* the first folder of each split that has subfolders, or NULL */
};

static struct root_layout layout_of(const struct listing *listing, size_t prefix_length) {
    struct root_layout layout = {0};
    enum split_folder split = SPLITS;
    for (size_t i = 0; i < listing->count; i++) {
        const struct listed *file = &listing->files[i];
        const char *name = json_string_value(json_array_get(listing->classes, file->folder));
        if (i == 0 || file->folder != file[-1].folder) {
            split = split_named(name);
            layout.splits += split != SPLITS;
        }
        if (split != SPLITS && !layout.named[split] &&
            strchr(file->path + prefix_length + strlen(name) + 1, '/')) {
            layout.named[split] = name;
            layout.has_nested = true;
        }
    }
    return layout;
}

static char *advise(const struct root_layout *layout, const char *prefix) {
    const char *train = layout->named[TRAINING],
               *eval = layout->named[layout->named[VALIDATION] ? VALIDATION : TEST];
    if (train && eval)
        return text_new("give \"%s%s\" as the path of `train`, and \"%s%s\" as that of `eval`",
                        prefix, train, prefix, eval);
    if (train || eval)
        return text_new("give \"%s%s\" as the path", prefix, train ? train : eval);
    return text_new("sort the images into a folder for each class, as in %strain/cat/1.jpg",
                    prefix);
}

char *split_root_advice(const struct listing *listing, const char *path) {
    char *prefix = text_new("%s%s", path, text_ends_with(path, "/") ? "" : "/");
    const struct root_layout layout = layout_of(listing, strlen(prefix));
    const bool only_splits = layout.splits == json_array_size(listing->classes),
               several = layout.splits > 1;
    const bool is_root = layout.has_nested ? only_splits || several : only_splits && several;
    char *advice = is_root ? advise(&layout, prefix) : NULL;
    free(prefix);
    return advice;
}

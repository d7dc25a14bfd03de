/* Finds the dicts of weights in what a trainer saved, which may hold its whole state. */
#pragma once

#include "base/name_list.h"
#include "torch/cursor.h"
#include "torch/value.h"

struct weight_dict {
    const struct pickle_value *dict;
    char *prefix; /* for the names of its tensors: empty, or keys that each end in a dot */
};

struct dict_search {
    struct weight_dict *dicts;
    size_t count;          /* 0 if there are no weights */
    struct name_list left; /* the keys of other weights, such as a moving average */
    bool saw_optimizer;
};

/* Fills a zeroed search, which needs dict_search_done either way. `file` is for messages. */
bool dict_search_run(struct dict_search *search, const struct pickle_value *root,
                     const struct cursor *file, struct error *error);
void dict_search_done(struct dict_search *search);

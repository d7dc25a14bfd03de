/* What the name of a file or a folder in a watched folder says about it. Any thread. */
#pragma once

#include <stdint.h>

#include "params/pattern.h"

enum entry_verdict {
    ENTRY_CHECKPOINT,
    ENTRY_UNRELATED,   /* a log, a file on its way to another name, an optimizer's state, ... */
    ENTRY_FINAL_MODEL, /* the weights that save_pretrained writes, as the Trainer does at the end */
    ENTRY_WITHOUT_STEP, /* it may hold weights, but its name gives no step */
    ENTRY_UNKNOWN_KIND, /* it has a step, but no ending that weights have */
};

struct entry_name {
    enum entry_verdict verdict;
    uint64_t step, version;
};

/* With a `match`, that alone decides. */
bool entry_name_read(struct entry_name *read, const char *name, bool is_folder,
                     const struct pattern *match, struct error *error);

uint64_t entry_name_version(const char *name);

/* Whether it looks like that of a file of weights, of one that save_pretrained writes, of one that
 * is being copied, or of a log. */
bool entry_name_is_of_weights(const char *name);
bool entry_name_is_of_model(const char *name);
bool entry_name_is_unfinished(const char *name);
bool entry_name_is_of_log(const char *name);

/* What an evaluator knows of each step of a watched folder. Its owner remembers only which steps
 * are accounted for, so the rest is kept in a small file for each, in the evaluator's logs. One
 * thread at a time may use it, and its functions block. */
#pragma once

#include "eval/watched_folder.h"

struct ledger_line {
    struct watched_entry entry; /* as it was last seen; its stamp is 0 while it is not there */

    /* What is stored, besides the entry's name. The name is empty for a step that was never seen,
     * and that only the Trainer's interval tells of. */
    bool is_late;           /* it came after the watch began, and others may have gone unseen */
    uint64_t settled_stamp; /* of the entry when it was last dealt with, or 0 */
    struct entry_inventory settled_inventory; /* likewise */
    json_t *results;                          /* NULL unless it has been scored */
    uint64_t data_digest;                     /* with those: of the examples */
    uint64_t digest;                          /* likewise, of the model that gave them */
    double scored_at;                         /* likewise, in Unix seconds */

    /* On the monotonic clock. */
    double changed_at, pending_since, tried_at;
    struct error *flaw; /* why it could not be read at its present stamp, or NULL; owned */
    bool warned;        /* of that */
};

/* It starts zeroed but for its folder. */
struct ledger {
    struct path folder;
    struct ledger_line *lines; /* by step */
    size_t count;
};

/* Reads the stored lines, and makes the folder. A line that is damaged counts as lost. */
bool ledger_open(struct ledger *ledger, struct error *error);
void ledger_done(struct ledger *ledger);

struct ledger_line *ledger_find(const struct ledger *ledger, uint64_t step); /* or NULL */
/* Moves the other lines. The new one is stored if that can be done, though not durably. */
struct ledger_line *ledger_add(struct ledger *ledger, const struct watched_entry *entry,
                               bool is_late);

bool ledger_store(const struct ledger *ledger, const struct ledger_line *line, struct error *error);

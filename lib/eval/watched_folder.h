/* The folder in which another trainer's checkpoints appear. It is only ever read. Any thread that
 * may block. */
#pragma once

#include <stdatomic.h>

#include "base/file.h"
#include "spec/watch_spec.h"

enum {
    WATCHED_ENTRIES_MAX = 10000
};

/* What tells a folder that is being removed from one that was written again. */
struct entry_inventory {
    uint64_t model_stamp; /* of the files that hold the model's weights */
    size_t file_count;    /* without logs and hidden files */
};

/* A file or a folder in it that stands for one step. */
struct watched_entry {
    uint64_t step;
    char name[NAME_MAX + 1];
    bool is_folder; /* or a zip archive */
    uint64_t stamp; /* never 0; it changes whenever the file does, or any but a log in the folder */
    struct entry_inventory inventory;
    /* It shows by itself whether it is whole: a torch.save file by its checksums, and the Trainer's
     * folder by its config and the file that is written last. */
    bool is_sealed;
    bool lacks_weights; /* as a folder of plots does */
    uint64_t version;   /* Lightning's, when it saves a step again under a new name */
    bool is_incumbent;  /* it stood for its step before, so another name does not displace it */
};

struct watched_listing {
    struct watched_entry *entries; /* by step, one for each */
    size_t count;
    json_t *warnings; /* an array, about what was passed over */
    bool exists;
    /* Stamps of all the entries, and of the files that are on their way to another name, as those
     * of rsync are. The second is 0 if there are none. */
    uint64_t entries_stamp, unfinished_stamp;
    bool is_archive;
    bool has_done_file; /* it was there before the listing */
};

/* The entries that have been scored. Even once such an entry is gone, only a higher version takes
 * its step. */
struct incumbents {
    const char *(*name_at)(const void *context, uint64_t step); /* may be or return NULL */
    const void *context;
};

/* A folder that is not there is empty. `listing` needs watched_listing_done even if this fails. */
bool watched_folder_list(struct watched_listing *listing, const struct watch_spec *watch,
                         const struct opener *opener, struct incumbents incumbents,
                         struct error *error);
void watched_listing_done(struct watched_listing *listing);

struct path watched_entry_path(const struct watch_spec *watch, const struct watched_entry *entry);

/* Whether the entry is still as it was listed. */
bool watched_entry_is_unchanged(const struct watched_entry *entry, const struct watch_spec *watch,
                                const struct opener *opener);

/* The interval at which the Trainer saved between the step `before` and this entry, as far as the
 * entry tells; or 0. */
uint64_t watched_entry_interval(const struct watched_entry *entry, uint64_t before,
                                const struct watch_spec *watch, const struct opener *opener);

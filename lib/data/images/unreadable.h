/* Collects the files of a listing that cannot be read as images, so that one message can name them
 * all. All of these functions block. */
#pragma once

#include "data/images/listing.h"

/* A zeroed struct holds no files. */
struct unreadable {
    size_t count;
    json_t *types;   /* {what they are: how many} */
    json_t *reasons; /* the messages of the first few, which name them */
};

void unreadable_done(struct unreadable *unreadable);

/* Records a file whose decoding has failed with `error`. If the file's contents are not the cause,
 * it returns false and leaves `error` as it is. */
bool unreadable_add(struct unreadable *unreadable, const struct listing *listing, size_t index,
                    struct error *error);

/* Sets the error for them. Unless `is_complete`, it says that there may be more. */
bool unreadable_refuse(const struct unreadable *unreadable, const struct listing *listing,
                       bool is_complete, struct error *error);

/* Refuses a listing that is known to have such a file, naming all that can be found quickly. */
bool unreadable_refuse_early(const struct listing *listing, struct error *error);

/* Decodes every file, unless the cache knows the outcome, and removes those that fail from the
 * listing. If there are any, it appends a message to `warnings`. */
bool unreadable_leave_out(struct listing *listing, json_t *warnings, struct error *error);

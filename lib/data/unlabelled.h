/* Examples without labels in a user's files, which a stored model's preprocessor encodes a block at
 * a time. There may be any number of them, since the heap holds only one block. One thread at a
 * time. */
#pragma once

#include "base/team.h"
#include "data/preprocessor.h"
#include "data/source.h"
#include "data/table/cell.h"

/* All of it is borrowed until the examples are closed. */
struct unlabelled_setup {
    const struct preprocessor *preprocessor;
    json_t *source;     /* as in a spec; it gets its defaults */
    const char *path;   /* of the source in the spec */
    const json_t *keep; /* an array of the columns to go with each example, or NULL */
    const char *keep_path;
    const struct opener *opener;
    const atomic_bool *stop;
    bool peeks; /* it reads only enough to check the source, and the count may be too low */
};

struct unlabelled {
    const struct unlabelled_type *type;
    size_t count;
    uint64_t fingerprint; /* changes whenever the files do */
    json_t *kept;         /* an array: the names of the columns that go with each example */
    json_t *warnings;     /* an array of what opening has found */
    size_t work_bytes;    /* about what each thread of `read` needs besides the block */
};

/* Some adjacent examples. It starts zeroed, and must not be moved. */
struct unlabelled_block {
    struct encoded_examples encoded;
    bool *is_unread; /* NULL, or for each: it could not be read, and stands there as zeros */
};

/* What a kind of data implements. */
struct unlabelled_type {
    /* Given the checked source. The caller makes `kept` and `warnings`, and closes the rest. */
    bool (*open)(struct unlabelled *examples, const struct unlabelled_setup *setup,
                 const struct source *source, struct error *error);
    void (*close)(struct unlabelled *examples);
    const char *format; /* of its sources, or NULL for any table's */
    size_t size_bytes;  /* of its struct, which starts with a struct unlabelled */

    /* Encodes `count` examples from `first` on. The block needs unlabelled_block_done even if this
     * fails. It adds what it finds to the object `findings`, which a caller may store. */
    bool (*read)(struct unlabelled *examples, struct unlabelled_block *block, size_t first,
                 size_t count, json_t *findings, struct team *team, struct error *error);
    /* Gives the kept cells of the next example, from the first on, until the next call. */
    bool (*next_kept)(struct unlabelled *examples, const struct cell **cells, struct error *error);
    /* After the last of those: checks that the files have not changed, and appends warnings about
     * the findings of all blocks. */
    bool (*finish)(struct unlabelled *examples, const json_t *findings, json_t *warnings,
                   struct error *error);
};

extern const struct unlabelled_type unlabelled_images, unlabelled_rows;

/* The model has to be of a table or of images. */
struct unlabelled *unlabelled_open(const struct unlabelled_setup *setup, struct error *error);
void unlabelled_close(struct unlabelled *examples);

void unlabelled_block_done(struct unlabelled_block *block);

/* For `read`: counts `count` more cases under `name`, and keeps the message of the very first. */
void findings_add(json_t *findings, const char *name, size_t count, const char *message);
/* The count under `name`, and that message. */
size_t findings_count(const json_t *findings, const char *name, const char **message);

/* The two forms in which torch.save keeps a pickle and its storages together: a zip archive, since
 * PyTorch 1.6, and the legacy form before it. All of these functions block. */
#pragma once

#include "torch/pickle.h"

#define SAVE_HINT "save the weights with torch.save(model.state_dict(), PATH)"

enum {
    RECORD_NAME_BYTES = 48,
    RECORDS_MAX = 1 << 18,
};

/* The bytes of a storage, or of another entry of the archive. */
struct record {
    char name[RECORD_NAME_BYTES]; /* a storage's is "data/KEY" */
    uint64_t header_offset;
    uint64_t offset; /* of the bytes; 0 until the header has been read */
    uint64_t size_bytes;
    uint64_t count; /* of elements, in the legacy form */
    uint32_t crc;   /* 0 if none was written */
    bool compressed;
    bool used;
};

struct container {
    struct cursor cursor;
    struct pickle pickle;
    const struct pickle_value *root; /* what was saved */
    struct record *records;          /* sorted by name */
    size_t record_count;
    bool big_endian;
    /* Checks the header of a record, and sets its `offset`. */
    bool (*read_header)(struct container *container, struct record *record, struct error *error);
};

/* Each of these fills a container that has only its cursor. It needs container_done either way. */
bool container_read_zip(struct container *container, struct error *error);
bool container_read_legacy(struct container *container, struct error *error);
void container_done(struct container *container);

/* NULL if there is no such storage. */
struct record *container_storage(const struct container *container, const char *key);

/* Reads the headers of the records that are marked as used, and gives copies of those records in
 * the order of the file. The caller frees `*used`, even if this fails. */
bool container_locate_used(struct container *container, struct record **used, size_t *count,
                           struct error *error);

/* Compares the bytes of a located record with its CRC-32, if it has one. */
bool record_verify(const struct record *record, struct cursor *cursor, struct error *error);

/* For the two forms. */

#define STORAGE_FOLDER "data/"

bool container_add(struct container *container, const struct record *record, struct error *error);
void container_sort(struct container *container);
struct record *container_find(const struct container *container, const char *name);

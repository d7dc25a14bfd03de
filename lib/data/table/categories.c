/* One hash table for all columns, with linear probing, over one list of categories. A slot's
 * position comes from the top bits of its hash, so growing the table reads and writes it in order.
 */
#include "data/table/categories.h"

#include <stdlib.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/memory.h"
#include "base/stop.h"

enum {
    FIRST_BITS = 8,
    LAST_BITS = 32,
    RECENT_SLOTS = 1 << 14,
    INDEX_BLOCK = 1 << 20, /* offsets written between two checks of the stop flag */
};

struct category_record {
    uint32_t column, code, size;
    char text[];
};

struct category_slot {
    uint32_t hash;
    uint32_t position; /* of its category in the list, in units; 0 if it is free */
};

#define UNIT_BYTES sizeof(uint64_t)

struct categories {
    struct cache_scratch list, slots;
    size_t list_bytes, total;
    unsigned bits;
    uint32_t *counts;
    size_t *ends; /* of each column in the index, once the categories are written */
    size_t columns;
    const atomic_bool *stop;
    /* Copies of the slots of categories that have come up again. In `slots`, a column of ids would
     * scatter those too widely for the processor's cache. */
    struct category_slot *recent;
};

struct categories *categories_new(const struct cache *cache, size_t columns,
                                  const atomic_bool *stop) {
    struct categories *categories = memory_new(1, sizeof *categories);
    *categories =
        (struct categories){{cache},
                            {cache},
                            .list_bytes = UNIT_BYTES,
                            .counts = memory_new(columns, sizeof *categories->counts),
                            .ends = memory_new(columns, sizeof *categories->ends),
                            .columns = columns,
                            .stop = stop,
                            .recent = memory_new(RECENT_SLOTS, sizeof *categories->recent)};
    return categories;
}

void categories_free(struct categories *categories) {
    if (!categories)
        return;
    cache_scratch_done(&categories->list);
    cache_scratch_done(&categories->slots);
    free(categories->counts);
    free(categories->ends);
    free(categories->recent);
    free(categories);
}

static size_t record_bytes(size_t size) {
    return size_round_up(sizeof(struct category_record) + size + 1, UNIT_BYTES);
}

static size_t slot_count(const struct categories *categories) {
    return categories->bits ? (size_t)1 << categories->bits : 0;
}

static bool grow(struct categories *categories, struct error *error) {
    unsigned bits = categories->bits ? categories->bits + 1 : FIRST_BITS;
    size_t mask = ((size_t)1 << bits) - 1;
    struct cache_scratch grown = {categories->slots.cache};
    if (!cache_scratch_reserve(&grown, (mask + 1) * sizeof(struct category_slot), error))
        return false;
    struct category_slot *from = (struct category_slot *)categories->slots.bytes,
                         *to = (struct category_slot *)grown.bytes;
    for (size_t i = 0; i < slot_count(categories); i++) {
        if (!from[i].position)
            continue;
        if (!check_stop(categories->stop, error)) {
            cache_scratch_done(&grown);
            return false;
        }
        size_t at = from[i].hash >> (LAST_BITS - bits);
        while (to[at].position)
            at = (at + 1) & mask;
        to[at] = from[i];
    }
    cache_scratch_done(&categories->slots);
    categories->slots = grown;
    categories->bits = bits;
    return true;
}

static bool append(struct categories *categories, size_t column, struct cell text,
                   struct error *error) {
    size_t end = categories->list_bytes + record_bytes(text.size);
    if (end / UNIT_BYTES > UINT32_MAX) {
        error_set(error, ERROR_BAD_DATA, "the table has more than 32 GiB of distinct categories");
        return fail_hint(error, "ignore its columns of ids and free text");
    }
    if (!cache_scratch_reserve(&categories->list, end, error))
        return false;
    struct category_record *category =
        (struct category_record *)(categories->list.bytes + categories->list_bytes);
    *category = (struct category_record){(uint32_t)column, ++categories->counts[column],
                                         (uint32_t)text.size};
    memcpy(category->text, text.text, text.size);
    categories->list_bytes = end;
    categories->total++;
    return true;
}

/* The code of the slot's category if it is this one, and otherwise 0. */
static inline uint32_t code_in(const struct categories *categories, struct category_slot slot,
                               uint32_t hash, size_t column, struct cell text) {
    if (slot.hash != hash || !slot.position)
        return 0;
    const struct category_record *category =
        (const struct category_record *)(categories->list.bytes + slot.position * UNIT_BYTES);
    bool same = category->column == column && category->size == text.size &&
                memcmp(category->text, text.text, text.size) == 0;
    return same ? category->code : 0;
}

bool categories_add(struct categories *categories, size_t column, struct cell text, uint32_t *code,
                    struct error *error) {
    uint32_t hash = (uint32_t)XXH3_64bits_withSeed(text.text, text.size, column);
    struct category_slot *recent = &categories->recent[hash % RECENT_SLOTS];
    *code = code_in(categories, *recent, hash, column, text);
    if (*code)
        return true;
    if (2 * categories->total >= slot_count(categories) && !grow(categories, error))
        return false;
    struct category_slot *slots = (struct category_slot *)categories->slots.bytes;
    size_t at = hash >> (LAST_BITS - categories->bits);
    for (; slots[at].position; at = (at + 1) & (slot_count(categories) - 1)) {
        *code = code_in(categories, slots[at], hash, column, text);
        if (*code) {
            *recent = slots[at];
            return true;
        }
    }
    struct category_slot slot = {hash, (uint32_t)(categories->list_bytes / UNIT_BYTES)};
    if (!append(categories, column, text, error))
        return false;
    slots[at] = slot;
    *code = categories->counts[column];
    return true;
}

size_t categories_count(const struct categories *categories, size_t column) {
    return categories->counts[column];
}

static const struct category_record *record_at(const struct categories *categories, size_t at) {
    return (const struct category_record *)(categories->list.bytes + at);
}

/* The slots are of no more use once the categories are written, and have room for two arrays by
 * column and code: the categories' offsets in the draft, and those in the list. */
static uint64_t *index_of(const struct categories *categories, bool in_list) {
    return (uint64_t *)categories->slots.bytes + (in_list ? categories->total : 0);
}

bool categories_write(struct categories *categories, struct cache_draft *draft,
                      size_t *index_offset, struct error *error) {
    for (size_t i = 1; i < categories->columns; i++)
        categories->ends[i] = categories->ends[i - 1] + categories->counts[i - 1];
    for (size_t at = UNIT_BYTES; at < categories->list_bytes;) {
        const struct category_record *category = record_at(categories, at);
        size_t rank = categories->ends[category->column]++;
        index_of(categories, false)[rank] = cache_draft_size(draft);
        index_of(categories, true)[rank] = at;
        if (!check_stop(categories->stop, error) ||
            !cache_draft_write(draft, category->text, category->size + 1, error))
            return false;
        at += record_bytes(category->size);
    }
    *index_offset = cache_draft_size(draft);
    for (size_t first = 0; first < categories->total; first += INDEX_BLOCK) {
        size_t bytes = size_min(categories->total - first, INDEX_BLOCK) * sizeof(uint64_t);
        if (!check_stop(categories->stop, error) ||
            !cache_draft_write(draft, index_of(categories, false) + first, bytes, error))
            return false;
    }
    return true;
}

json_t *categories_list(const struct categories *categories, size_t column) {
    json_t *list = json_array();
    for (size_t i = categories->ends[column] - categories->counts[column];
         i < categories->ends[column]; i++)
        json_array_append_new(
            list, json_string(record_at(categories, index_of(categories, true)[i])->text));
    return list;
}

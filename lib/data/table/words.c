/* One hash table for all columns, with linear probing, over one list of words. A slot's position
 * comes from the top bits of its hash, so growing the table reads and writes it in order. */
#include "data/table/words.h"

#include <stdlib.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/memory.h"

enum {
    FIRST_BITS = 8,
    LAST_BITS = 32,
    RECENT_SLOTS = 1 << 14,
    INDEX_BLOCK = 1 << 20, /* words written between two looks at the stop flag */
};

struct word {
    uint32_t column, code, size;
    char text[];
};

struct slot {
    uint32_t hash;
    uint32_t position; /* of its word in the list, in units; 0 if it is free */
};

#define UNIT_BYTES sizeof(uint64_t)

struct words {
    struct cache_scratch list, slots;
    size_t list_bytes, total;
    unsigned bits;
    uint32_t *counts;
    size_t *ends; /* of each column in the index, once the words are written */
    size_t columns;
    const atomic_bool *stop;
    /* Words that came up again. A column of ids spreads them all over `slots`, out of any cache. */
    struct slot *recent;
};

struct words *words_new(const struct cache *cache, size_t columns, const atomic_bool *stop) {
    struct words *words = memory_new(1, sizeof *words);
    *words = (struct words){{cache},
                            {cache},
                            .list_bytes = UNIT_BYTES,
                            .counts = memory_new(columns, sizeof *words->counts),
                            .ends = memory_new(columns, sizeof *words->ends),
                            .columns = columns,
                            .stop = stop,
                            .recent = memory_new(RECENT_SLOTS, sizeof *words->recent)};
    return words;
}

void words_free(struct words *words) {
    if (!words)
        return;
    cache_scratch_done(&words->list);
    cache_scratch_done(&words->slots);
    free(words->counts);
    free(words->ends);
    free(words->recent);
    free(words);
}

static size_t word_bytes(size_t size) {
    return size_round_up(sizeof(struct word) + size + 1, UNIT_BYTES);
}

static size_t slot_count(const struct words *words) {
    return words->bits ? (size_t)1 << words->bits : 0;
}

static bool check_stop(const struct words *words, struct error *error) {
    return !words->stop || !atomic_load(words->stop) ||
           fail(error, ERROR_STOPPED, "stopped while reading a table");
}

static bool grow(struct words *words, struct error *error) {
    unsigned bits = words->bits ? words->bits + 1 : FIRST_BITS;
    size_t mask = ((size_t)1 << bits) - 1;
    struct cache_scratch grown = {words->slots.cache};
    if (!cache_scratch_reserve(&grown, (mask + 1) * sizeof(struct slot), error))
        return false;
    struct slot *from = (struct slot *)words->slots.bytes, *to = (struct slot *)grown.bytes;
    for (size_t i = 0; i < slot_count(words); i++) {
        if (!from[i].position)
            continue;
        if (!check_stop(words, error)) {
            cache_scratch_done(&grown);
            return false;
        }
        size_t at = from[i].hash >> (LAST_BITS - bits);
        while (to[at].position)
            at = (at + 1) & mask;
        to[at] = from[i];
    }
    cache_scratch_done(&words->slots);
    words->slots = grown;
    words->bits = bits;
    return true;
}

static bool append(struct words *words, size_t column, struct cell text, struct error *error) {
    size_t end = words->list_bytes + word_bytes(text.size);
    if (end / UNIT_BYTES > UINT32_MAX) {
        error_set(error, ERROR_BAD_DATA, "the table has more than 32 GiB of distinct words");
        return fail_hint(error, "ignore its columns of ids and free text");
    }
    if (!cache_scratch_reserve(&words->list, end, error))
        return false;
    struct word *word = (struct word *)(words->list.bytes + words->list_bytes);
    *word = (struct word){(uint32_t)column, ++words->counts[column], (uint32_t)text.size};
    memcpy(word->text, text.text, text.size);
    words->list_bytes = end;
    words->total++;
    return true;
}

/* The code of the slot's word if it is this one, and otherwise 0. */
static inline uint32_t code_in(const struct words *words, struct slot slot, uint32_t hash,
                               size_t column, struct cell text) {
    if (slot.hash != hash || !slot.position)
        return 0;
    const struct word *word = (const struct word *)(words->list.bytes + slot.position * UNIT_BYTES);
    bool same = word->column == column && word->size == text.size &&
                memcmp(word->text, text.text, text.size) == 0;
    return same ? word->code : 0;
}

bool words_add(struct words *words, size_t column, struct cell text, uint32_t *code,
               struct error *error) {
    uint32_t hash = (uint32_t)XXH3_64bits_withSeed(text.text, text.size, column);
    struct slot *recent = &words->recent[hash % RECENT_SLOTS];
    *code = code_in(words, *recent, hash, column, text);
    if (*code)
        return true;
    if (2 * words->total >= slot_count(words) && !grow(words, error))
        return false;
    struct slot *slots = (struct slot *)words->slots.bytes;
    size_t at = hash >> (LAST_BITS - words->bits);
    for (; slots[at].position; at = (at + 1) & (slot_count(words) - 1)) {
        *code = code_in(words, slots[at], hash, column, text);
        if (*code) {
            *recent = slots[at];
            return true;
        }
    }
    struct slot slot = {hash, (uint32_t)(words->list_bytes / UNIT_BYTES)};
    if (!append(words, column, text, error))
        return false;
    slots[at] = slot;
    *code = words->counts[column];
    return true;
}

size_t words_count(const struct words *words, size_t column) {
    return words->counts[column];
}

static const struct word *word_at(const struct words *words, size_t at) {
    return (const struct word *)(words->list.bytes + at);
}

/* The slots are of no more use once the words are written, and have room for two arrays by column
 * and code: the words' offsets in the draft, and those in the list. */
static uint64_t *index_of(const struct words *words, bool in_list) {
    return (uint64_t *)words->slots.bytes + (in_list ? words->total : 0);
}

bool words_write(struct words *words, struct cache_draft *draft, size_t *index_offset,
                 struct error *error) {
    for (size_t i = 1; i < words->columns; i++)
        words->ends[i] = words->ends[i - 1] + words->counts[i - 1];
    for (size_t at = UNIT_BYTES; at < words->list_bytes;) {
        const struct word *word = word_at(words, at);
        size_t rank = words->ends[word->column]++;
        index_of(words, false)[rank] = cache_draft_size(draft);
        index_of(words, true)[rank] = at;
        if (!check_stop(words, error) ||
            !cache_draft_write(draft, word->text, word->size + 1, error))
            return false;
        at += word_bytes(word->size);
    }
    *index_offset = cache_draft_size(draft);
    for (size_t first = 0; first < words->total; first += INDEX_BLOCK) {
        size_t bytes = size_min(words->total - first, INDEX_BLOCK) * sizeof(uint64_t);
        if (!check_stop(words, error) ||
            !cache_draft_write(draft, index_of(words, false) + first, bytes, error))
            return false;
    }
    return true;
}

json_t *words_list(const struct words *words, size_t column) {
    json_t *list = json_array();
    for (size_t i = words->ends[column] - words->counts[column]; i < words->ends[column]; i++)
        json_array_append_new(list, json_string(word_at(words, index_of(words, true)[i])->text));
    return list;
}

/* A vocabulary is two hash tables with linear probing: one of the categories' spellings, and one of
 * the values that some of them have. A slot holds only an index into the list, so no text is
 * copied. */
#include "data/vocabulary.h"

#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "base/json.h"
#include "base/memory.h"
#include "data/category_value.h"

struct vocabulary_slot {
    uint32_t category; /* 1 + its index, or 0 if the slot is free */
    uint16_t check;    /* some bits of the hash, which spare most comparisons */
    bool is_ambiguous; /* another category has the same value */
};

struct vocabulary_index {
    struct vocabulary_slot *slots;
    size_t size;
    bool by_value;
};

struct vocabulary {
    const json_t *categories;
    struct vocabulary_index spellings, values;
};

static struct vocabulary_index index_new(size_t count, bool by_value) {
    size_t size = count + count / 2 + 1;
    return (struct vocabulary_index){memory_new(size, sizeof(struct vocabulary_slot)), size,
                                     by_value};
}

static bool has_key(const json_t *category, bool by_value, const char *key, size_t length) {
    const char *text = json_string_value(category);
    if (!by_value)
        return json_string_length(category) == length && memcmp(text, key, length) == 0;
    struct category_value value = category_value_of(text, json_string_length(category));
    return value.length == length && memcmp(value.key, key, length) == 0;
}

/* Returns the slot that has the key, or else the free one where it belongs. Sets `*check` to the
 * key's check bits. */
static struct vocabulary_slot *probe(const struct vocabulary_index *index, const json_t *categories,
                                     const char *key, size_t length, uint16_t *check) {
    uint64_t hash = XXH3_64bits(key, length);
    *check = (uint16_t)(hash >> 48);
    for (size_t at = hash % index->size;; at = at + 1 < index->size ? at + 1 : 0) {
        struct vocabulary_slot *slot = &index->slots[at];
        if (!slot->category ||
            (slot->check == *check &&
             has_key(json_array_get(categories, slot->category - 1), index->by_value, key, length)))
            return slot;
    }
}

static void add(struct vocabulary_index *index, const json_t *categories, size_t category,
                const char *key, size_t length) {
    uint16_t check;
    struct vocabulary_slot *slot = probe(index, categories, key, length, &check);
    *slot =
        (struct vocabulary_slot){(uint32_t)category + 1, check, index->by_value && slot->category};
}

static size_t find(const struct vocabulary_index *index, const json_t *categories, const char *key,
                   size_t length) {
    uint16_t check;
    const struct vocabulary_slot *slot = probe(index, categories, key, length, &check);
    return slot->category && !slot->is_ambiguous ? slot->category - 1 : NO_CATEGORY;
}

struct vocabulary *vocabulary_new(const json_t *categories) {
    size_t count = json_array_size(categories);
    struct vocabulary *vocabulary = memory_new(1, sizeof *vocabulary);
    *vocabulary = (struct vocabulary){categories, index_new(count, false)};
    for (size_t i = 0; i < count; i++) {
        const json_t *category = json_array_get(categories, i);
        if (!json_is_string(category))
            continue;
        add(&vocabulary->spellings, categories, i, json_string_value(category),
            json_string_length(category));
        struct category_value value =
            category_value_of(json_string_value(category), json_string_length(category));
        if (!value.length)
            continue;
        if (!vocabulary->values.slots)
            vocabulary->values = index_new(count - i, true);
        add(&vocabulary->values, categories, i, value.key, value.length);
    }
    return vocabulary;
}

void vocabulary_free(struct vocabulary *vocabulary) {
    if (!vocabulary)
        return;
    free(vocabulary->spellings.slots);
    free(vocabulary->values.slots);
    free(vocabulary);
}

size_t vocabulary_find_exact(const struct vocabulary *vocabulary, const char *text, size_t length) {
    return find(&vocabulary->spellings, vocabulary->categories, text, length);
}

static bool is_digits_point_zero(const char *text, size_t length) {
    size_t digits = 0;
    while (digits < length && text[digits] >= '0' && text[digits] <= '9')
        digits++;
    return digits > 0 && digits + 2 == length && memcmp(text + digits, ".0", 2) == 0;
}

size_t vocabulary_find_spelled(const struct vocabulary *vocabulary, const char *text,
                               size_t length) {
    size_t found = vocabulary_find_exact(vocabulary, text, length);
    if (found == NO_CATEGORY && is_digits_point_zero(text, length))
        return vocabulary_find_exact(vocabulary, text, length - 2);
    return found;
}

size_t vocabulary_find_value(const struct vocabulary *vocabulary, const char *text, size_t length) {
    if (!vocabulary->values.slots)
        return NO_CATEGORY;
    struct category_value value = category_value_of(text, length);
    return value.length ? find(&vocabulary->values, vocabulary->categories, value.key, value.length)
                        : NO_CATEGORY;
}

size_t vocabulary_find(const struct vocabulary *vocabulary, const char *text, size_t length) {
    size_t found = vocabulary_find_spelled(vocabulary, text, length);
    return found != NO_CATEGORY ? found : vocabulary_find_value(vocabulary, text, length);
}

size_t vocabulary_find_json(const struct vocabulary *vocabulary, const json_t *value) {
    if (json_is_string(value))
        return vocabulary_find(vocabulary, json_string_value(value), json_string_length(value));
    if (!json_is_number(value) && !json_is_boolean(value))
        return NO_CATEGORY;
    char *text = json_print(value, false);
    size_t found = vocabulary_find(vocabulary, text, strlen(text));
    free(text);
    return found;
}

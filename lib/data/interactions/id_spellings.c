/* Merges the spellings 7 and 7.0 of an id. Pairs are found by sorting, which is needed only in a
 * column that has both kinds of spelling. */
#include "data/interactions/id_spellings.h"

#include <stdlib.h>
#include <xxhash.h>

struct hashed_id {
    uint64_t hash;
    uint32_t code;
};

static size_t count_digits(const char *spelling) {
    return strspn(spelling, "0123456789");
}

static bool ends_in_point_zero(const char *spelling) {
    const size_t digits = count_digits(spelling);
    return digits > 0 && strcmp(spelling + digits, ".0") == 0;
}

uint64_t id_hash(const char *spelling) {
    return XXH3_64bits(spelling,
                       ends_in_point_zero(spelling) ? count_digits(spelling) : strlen(spelling));
}

static bool has_both_kinds(const struct table *table, const struct table_column *column) {
    size_t with_point = 0;
    for (size_t code = 1; code < column->category_count; code++)
        with_point += ends_in_point_zero(table_category(table, column, code));
    return with_point > 0 && with_point < column->category_count - 1;
}

static int compare_entries(const void *left, const void *right) {
    const struct hashed_id *a = left, *b = right;
    if (a->hash != b->hash)
        return a->hash < b->hash ? -1 : 1;
    return (a->code > b->code) - (a->code < b->code);
}

bool id_spellings_merge(struct arena *codes, const struct table *table,
                        const struct table_column *column, struct error *error) {
    const size_t spellings = column->category_count;
    if (!arena_init(codes, spellings * sizeof(uint32_t), "the ids", error))
        return false;
    uint32_t *first = (uint32_t *)codes->base;
    for (uint32_t code = 0; code < spellings; code++)
        first[code] = code;
    if (!has_both_kinds(table, column))
        return true;

    struct arena room;
    if (!arena_init(&room, spellings * sizeof(struct hashed_id), "sorting the ids", error))
        return false;
    struct hashed_id *entries = (struct hashed_id *)room.base;
    for (uint32_t code = 0; code < spellings; code++)
        entries[code] = (struct hashed_id){id_hash(table_category(table, column, code)), code};
    qsort(entries, spellings, sizeof *entries, compare_entries);
    for (size_t i = 1; i < spellings; i++)
        if (entries[i].hash == entries[i - 1].hash)
            first[entries[i].code] = entries[i - 1].code;
    arena_done(&room);
    return true;
}

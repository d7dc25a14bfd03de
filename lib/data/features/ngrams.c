/* Hashing the n-grams of a text. Any thread. */
#include "data/features/ngrams.h"

#include <utf8proc.h>

#include "base/field.h"
#include "base/memory.h"
#include "data/features/murmur.h"

enum {
    STARTS_MAX = 256 /* beyond this, words alone tell enough */
};

const uint64_t ngram_factors[NGRAM_LONGEST] = {1540483477, 461845907, 2024337845, 668265263,
                                               1103515245};

struct ngram_layout ngram_layout_for(size_t length, size_t buckets) {
    return (struct ngram_layout){length, buckets, length / 4 + 8, size_min(length + 1, STARTS_MAX)};
}

/* Unicode's own tables change between releases of a library, so the capitals are listed here: those
 * of Latin, Greek and Cyrillic. In a range with a `step` of 2, every second letter is one. */
static const struct {
    uint16_t first, last, step, to_small;
} capitals[] = {
    {'A', 'Z', 1, 32},     {0xc0, 0xd6, 1, 32},   {0xd8, 0xde, 1, 32},  {0x100, 0x136, 2, 1},
    {0x139, 0x147, 2, 1},  {0x14a, 0x176, 2, 1},  {0x179, 0x17d, 2, 1}, {0x391, 0x3ab, 1, 32},
    {0x400, 0x40f, 1, 80}, {0x410, 0x42f, 1, 32}, {0x48a, 0x4be, 2, 1},
};

static const struct {
    uint16_t first, last;
} separators[] = {
    {0, '0' - 1},     {'9' + 1, 'A' - 1}, {'Z' + 1, 'a' - 1}, {'z' + 1, 0xbf},
    {0x2000, 0x206f}, {0x3000, 0x3003},   {0xff01, 0xff0f},   {0xff1a, 0xff1f},
};

int32_t ngram_code_of(uint32_t character) {
    if (character >= 'a' && character <= 'z')
        return (int32_t)character;
    for (size_t i = 0; i < COUNT_OF(separators); i++)
        if (character >= separators[i].first && character <= separators[i].last)
            return 0;
    for (size_t i = 0; i < COUNT_OF(capitals); i++)
        if (character >= capitals[i].first && character <= capitals[i].last &&
            (character - capitals[i].first) % capitals[i].step == 0)
            return (int32_t)(character + capitals[i].to_small);
    return character < NGRAM_OWN_CODES ? (int32_t)character : -1;
}

/* Fills codes[1 + length + NGRAM_LONGEST], as far as they will be read. Returns their end before
 * the spaces that follow. */
static size_t read_codes(uint32_t *codes, const char *text, size_t length) {
    size_t end = 1;
    codes[0] = 0;
    for (utf8proc_int32_t character; *text && end <= length;) {
        const utf8proc_ssize_t size = utf8proc_iterate((const uint8_t *)text, -1, &character);
        if (size <= 0)
            break;
        const int32_t code = ngram_code_of((uint32_t)character);
        codes[end++] = code >= 0
                           ? (uint32_t)code
                           : NGRAM_OWN_CODES + murmur3(text, (size_t)size) % NGRAM_HASHED_CODES;
        text += size;
    }
    for (size_t i = 0; i < NGRAM_LONGEST; i++)
        codes[end + i] = 0;
    return end;
}

static uint64_t hash_run(const uint32_t *codes, size_t size) {
    uint64_t sum = ngram_salt(size);
    for (size_t i = 0; i < size; i++)
        sum += codes[i] * ngram_factors[i];
    return sum % NGRAM_PRIME;
}

static int32_t id_of(uint64_t hash, const struct ngram_layout *layout) {
    return (int32_t)(1 + (uint32_t)hash % (uint32_t)layout->buckets);
}

static size_t list_words(int32_t *ids, const uint32_t *codes, size_t end,
                         const struct ngram_layout *layout) {
    size_t count = 0;
    for (uint64_t at = 1, words = 0, before = 0; at < end && words < layout->words; at++) {
        if (!codes[at])
            continue;
        uint64_t word = 0;
        for (; codes[at]; at++) {
            const uint64_t run = hash_run(codes + at - 1, 3);
            word += run * run % NGRAM_PRIME;
        }
        word %= NGRAM_PRIME;
        ids[count++] = id_of(word, layout);
        if (words++ > 0)
            ids[count++] = id_of((before * ngram_factors[0] + word) % NGRAM_PRIME, layout);
        before = word;
    }
    return count;
}

static size_t list_runs(int32_t *ids, const uint32_t *codes, size_t end,
                        const struct ngram_layout *layout) {
    size_t count = 0;
    for (size_t at = 0; at < size_min(end, layout->starts); at++)
        for (size_t size = NGRAM_SHORTEST; size <= NGRAM_LONGEST && codes[at + size - 2]; size++)
            ids[count++] = id_of(hash_run(codes + at, size), layout);
    return count;
}

static void fill_slots(int32_t *ids, size_t count, size_t slots) {
    for (size_t i = count; i < slots; i++)
        ids[i] = i ? NO_ID : 0;
}

void ngrams_of(int32_t *ids, const char *text, const struct ngram_layout *layout) {
    uint32_t codes[1 + NGRAM_LENGTH_MAX + NGRAM_LONGEST];
    const size_t end = read_codes(codes, text, layout->length);
    int32_t *runs = ids + 2 * layout->words;
    fill_slots(ids, list_words(ids, codes, end, layout), 2 * layout->words);
    fill_slots(runs, list_runs(runs, codes, end, layout), NGRAM_SIZES * layout->starts);
}

size_t ngram_count_characters(const char *text, size_t limit) {
    size_t count = 0;
    for (; *text && count < limit; text++)
        count += (*text & 0xc0) != 0x80;
    return count;
}

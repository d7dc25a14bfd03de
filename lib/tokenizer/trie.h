/* An immutable map from strings to numbers, which also finds the keys that a text starts with. */
#pragma once

#include "base/error.h"
#include "base/field.h"
#include "tokenizer/text_view.h"

struct trie_entry {
    struct text_view key;
    int32_t value; /* not negative */
};

/* The nodes are in breadth-first order, so a node's children end where the next node's begin. */
struct trie_node {
    uint32_t first_child;
    int32_t value; /* NO_ID unless a key ends here */
};

struct trie {
    struct trie_node *nodes;
    char *labels; /* for each node, the byte that leads to it */
};

/* The dead end is a node too. It has no value, and all bytes lead back to it. */
enum {
    TRIE_DEAD_END,
    TRIE_ROOT,
};

/* Sorts the entries, and keeps no pointer to them. Of equal keys the greatest value counts. */
bool trie_init(struct trie *trie, struct trie_entry *entries, size_t count, struct error *error);
void trie_done(struct trie *trie);

static inline uint32_t trie_step(const struct trie *trie, uint32_t node, char byte) {
    uint32_t first = trie->nodes[node].first_child, end = trie->nodes[node + 1].first_child;
    const char *label = memchr(trie->labels + first, byte, end - first);
    return label ? (uint32_t)(label - trie->labels) : TRIE_DEAD_END;
}

uint32_t trie_walk(const struct trie *trie, uint32_t node, struct text_view text);
/* The value of a key, or NO_ID. */
int32_t trie_find(const struct trie *trie, struct text_view key);
/* Follows the text from `node` for as long as it can, and returns the last value on the way, or
 * NO_ID. Sets `*size` to the bytes that lead to that value. */
int32_t trie_find_longest(const struct trie *trie, uint32_t node, struct text_view text,
                          size_t *size);

/* A trie of nine bytes a node, built from sorted keys. Any thread. */
#include "tokenizer/trie.h"

#include <stdlib.h>

#include "base/memory.h"
#include "tokenizer/scratch.h"

/* The sorted entries below a node, whose keys agree in the first `depth` bytes. */
struct trie_branch {
    uint32_t start, end, depth;
};

static int compare_entries(const void *left, const void *right) {
    const struct trie_entry *a = left, *b = right;
    int order = memcmp(a->key.bytes, b->key.bytes, size_min(a->key.size, b->key.size));
    if (order)
        return order;
    if (a->key.size != b->key.size)
        return a->key.size < b->key.size ? -1 : 1;
    return a->value - b->value;
}

static size_t common_bytes(struct text_view a, struct text_view b) {
    size_t count = 0;
    while (count < a.size && count < b.size && a.bytes[count] == b.bytes[count])
        count++;
    return count;
}

static size_t count_nodes(const struct trie_entry *entries, size_t count) {
    size_t nodes = TRIE_ROOT + 1;
    for (size_t i = 0; i < count; i++)
        nodes += entries[i].key.size - (i ? common_bytes(entries[i - 1].key, entries[i].key) : 0);
    return nodes;
}

static void link_nodes(struct trie *trie, struct trie_branch *branches,
                       const struct trie_entry *entries) {
    uint32_t count = TRIE_ROOT + 1;
    for (uint32_t node = 0; node < count; node++) {
        const struct trie_branch branch = branches[node];
        uint32_t at = branch.start;
        trie->nodes[node] = (struct trie_node){count, NO_ID};
        while (at < branch.end && entries[at].key.size == branch.depth)
            trie->nodes[node].value = entries[at++].value;
        while (at < branch.end) {
            uint32_t start = at;
            char label = entries[at].key.bytes[branch.depth];
            while (at < branch.end && entries[at].key.bytes[branch.depth] == label)
                at++;
            trie->labels[count] = label;
            branches[count++] = (struct trie_branch){start, at, branch.depth + 1};
        }
    }
    trie->nodes[count] = (struct trie_node){count, NO_ID};
}

bool trie_init(struct trie *trie, struct trie_entry *entries, size_t count, struct error *error) {
    qsort(entries, count, sizeof *entries, compare_entries);
    size_t nodes = count_nodes(entries, count);
    trie->nodes = scratch_resize(NULL, nodes + 1, sizeof *trie->nodes, error);
    trie->labels = scratch_resize(NULL, nodes, 1, error);
    struct trie_branch *branches = scratch_resize(NULL, nodes, sizeof *branches, error);
    bool ok = trie->nodes && trie->labels && branches;
    if (ok) {
        branches[TRIE_DEAD_END] = (struct trie_branch){0};
        branches[TRIE_ROOT] = (struct trie_branch){.end = (uint32_t)count};
        link_nodes(trie, branches, entries);
    }
    free(branches);
    return ok;
}

void trie_done(struct trie *trie) {
    free(trie->nodes);
    free(trie->labels);
}

uint32_t trie_walk(const struct trie *trie, uint32_t node, struct text_view text) {
    for (size_t i = 0; i < text.size && node != TRIE_DEAD_END; i++)
        node = trie_step(trie, node, text.bytes[i]);
    return node;
}

int32_t trie_find(const struct trie *trie, struct text_view key) {
    return trie->nodes[trie_walk(trie, TRIE_ROOT, key)].value;
}

int32_t trie_find_longest(const struct trie *trie, uint32_t node, struct text_view text,
                          size_t *size) {
    int32_t value = NO_ID;
    for (size_t i = 0; i < text.size && node != TRIE_DEAD_END; i++) {
        node = trie_step(trie, node, text.bytes[i]);
        if (trie->nodes[node].value != NO_ID) {
            value = trie->nodes[node].value;
            *size = i + 1;
        }
    }
    return value;
}

/* Merges are found by bisection, which unlike a hash table no file can make slow. Any thread. */
#include "tokenizer/merges.h"

#include <stdlib.h>

#include "base/keys.h"
#include "tokenizer/scratch.h"

/* Older files write "a b" for ["a", "b"]. */
static bool read_pair(const json_t *item, struct text_view pair[2]) {
    const char *line = json_string_value(item);
    if (line) {
        const char *space = strchr(line, ' ');
        if (!space || strchr(space + 1, ' '))
            return false;
        pair[0] = (struct text_view){line, (size_t)(space - line)};
        pair[1] = view_of(space + 1);
        return true;
    }
    for (size_t i = 0; i < 2; i++) {
        const char *token = json_string_value(json_array_get(item, i));
        if (!token)
            return false;
        pair[i] = view_of(token);
    }
    return json_array_size(item) == 2;
}

static bool read_merge(struct bpe_merge *merge, const json_t *item, const struct trie *ids,
                       size_t prefix_bytes, struct error *error) {
    struct text_view pair[2];
    if (!read_pair(item, pair) || pair[1].size < prefix_bytes)
        return fail(error, ERROR_BAD_SPEC, "expected two tokens, as \"a b\" or [\"a\", \"b\"]");
    uint32_t left = trie_walk(ids, TRIE_ROOT, pair[0]);
    uint32_t result = trie_walk(ids, left, view_slice(pair[1], prefix_bytes, pair[1].size));
    merge->left = ids->nodes[left].value;
    merge->right = trie_find(ids, pair[1]);
    merge->result = ids->nodes[result].value;
    return (merge->left != NO_ID && merge->right != NO_ID && merge->result != NO_ID) ||
           fail(error, ERROR_BAD_SPEC, "the two tokens and their join must be in the vocabulary");
}

/* Of a pair that is listed twice the later entry counts, so it is put first. */
static int compare_merges(const void *first, const void *second) {
    const struct bpe_merge *a = first, *b = second;
    if (a->left != b->left)
        return a->left - b->left;
    return a->right != b->right ? a->right - b->right : (int)b->rank - (int)a->rank;
}

bool bpe_merges_read(struct bpe_merges *merges, const json_t *list, const struct lexicon *lexicon,
                     size_t prefix_bytes, struct error *error) {
    uint32_t count = (uint32_t)json_array_size(list);
    merges->list = scratch_resize(NULL, count, sizeof *merges->list, error);
    merges->starts = scratch_resize(NULL, lexicon->id_bound + 1, sizeof *merges->starts, error);
    if (!merges->list || !merges->starts)
        return false;
    for (uint32_t i = 0; i < count; i++) {
        merges->list[i].rank = i;
        if (!read_merge(&merges->list[i], json_array_get(list, i), &lexicon->ids, prefix_bytes,
                        error))
            return fail_at(error, key_path("model.merges[%u]", i).text, "");
    }
    qsort(merges->list, count, sizeof *merges->list, compare_merges);
    for (uint32_t id = 0, at = 0; id <= lexicon->id_bound; id++) {
        while (at < count && (uint32_t)merges->list[at].left < id)
            at++;
        merges->starts[id] = at;
    }
    return true;
}

void bpe_merges_done(struct bpe_merges *merges) {
    free(merges->list);
    free(merges->starts);
}

const struct bpe_merge *bpe_merges_find(const struct bpe_merges *merges, int32_t left,
                                        int32_t right) {
    uint32_t low = merges->starts[left], end = merges->starts[left + 1];
    for (uint32_t high = end; low < high;) {
        uint32_t middle = low + (high - low) / 2;
        if (merges->list[middle].right < right)
            low = middle + 1;
        else
            high = middle;
    }
    return low < end && merges->list[low].right == right ? &merges->list[low] : NULL;
}

/* Added tokens match leftmost and longest. Any thread. */
#include "tokenizer/added_tokens.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/text.h"
#include "tokenizer/part.h"
#include "tokenizer/unicode.h"

/* Reading */

#define AT(member) offsetof(struct added_token, member)

static const struct key keys[] = {
    {"id", KEY_PICKED}, /* `tokenizers` assigns its own; see read_token */
    {"content", KEY_PICKED},
    {"special", KEY_BOOL, AT(special)},
    {"normalized", KEY_BOOL, AT(normalized), "whether it matches after the normalizer",
     .required = true},
    {"single_word", KEY_BOOL, AT(single_word)},
    {"lstrip", KEY_BOOL, AT(lstrip)},
    {"rstrip", KEY_BOOL, AT(rstrip)},
    {0},
};

struct added_tokens_reader {
    struct added_tokens *added;
    const struct lexicon *lexicon;
    json_t *indices; /* of the contents so far */
    int32_t next_id;
};

/* A token has its id in the vocabulary, or else the next after those. One that is listed again
 * takes the new flags, but stays special. */
static bool read_token(struct added_tokens_reader *reader, json_t *item, const char *path,
                       struct error *error) {
    struct added_tokens *added = reader->added;
    struct added_token token = {0};
    struct text_view content;
    if (!keys_read(item, path, &(struct key_set){keys, &token}, 1, error) ||
        !part_read_text(json_object_get(item, "content"), path, "content", &content, error))
        return false;
    const json_t *index = json_object_get(reader->indices, content.bytes);
    if (index) {
        struct added_token *earlier = &added->list[json_integer_value(index)];
        token.id = earlier->id;
        token.spelling = earlier->spelling;
        token.special |= earlier->special;
        *earlier = token;
    } else if (content.size) {
        int32_t id = trie_find(&reader->lexicon->ids, content);
        token.id = id != NO_ID ? id : reader->next_id++;
        token.spelling = text_new("%s", content.bytes);
        json_object_set_new(reader->indices, content.bytes, json_integer((json_int_t)added->count));
        added->list[added->count++] = token;
    }
    return true;
}

static int compare_ids(const void *left, const void *right) {
    const struct added_token *a = left, *b = right;
    return (a->id > b->id) - (a->id < b->id);
}

static bool read_list(struct added_tokens *added, json_t *list, const struct lexicon *lexicon,
                      struct error *error) {
    added->list = scratch_resize(NULL, json_array_size(list), sizeof *added->list, error);
    if (!added->list)
        return false;
    struct added_tokens_reader reader = {added, lexicon, json_object(), (int32_t)lexicon->count};
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(list); i++)
        ok = read_token(&reader, json_array_get(list, i), key_path("added_tokens[%zu]", i).text,
                        error);
    json_decref(reader.indices);
    qsort(added->list, added->count, sizeof *added->list, compare_ids);
    return ok;
}

static bool normalize_token(struct added_token *token, const struct text_normalizer *normalizer,
                            struct token_work *work) {
    struct text_view text = view_of(token->spelling);
    if (!text_normalizer_apply(normalizer, &text, work))
        return false;
    if (text.size > TOKEN_BYTES_MAX)
        return fail(work->error, ERROR_BAD_SPEC, "one has more than %d bytes once it is normalized",
                    TOKEN_BYTES_MAX);
    char *spelling = text_new("%.*s", (int)text.size, text.bytes);
    free(token->spelling);
    token->spelling = spelling;
    return true;
}

static bool normalize_all(struct added_tokens *added, const struct text_normalizer *normalizer,
                          struct error *error) {
    size_t bytes = 0;
    for (size_t i = 0; i < added->count; i++)
        bytes += strlen(added->list[i].spelling);
    struct token_work work = {0};
    token_work_begin(&work, bytes, error);
    bool ok = true;
    for (size_t i = 0; ok && i < added->count; i++) {
        ok = !added->list[i].normalized || normalize_token(&added->list[i], normalizer, &work);
        added->longest_bytes = size_max(added->longest_bytes, strlen(added->list[i].spelling));
    }
    token_work_done(&work);
    return ok || fail_at(error, "added_tokens", "");
}

static bool index_ids(struct added_tokens *added, struct trie_entry *entries, struct error *error) {
    for (size_t i = 0; i < added->count; i++)
        entries[i] = (struct trie_entry){view_of(added->list[i].spelling), added->list[i].id};
    return trie_init(&added->ids, entries, added->count, error);
}

static bool index_spellings(struct added_tokens *added, bool normalized, struct trie_entry *entries,
                            struct error *error) {
    size_t count = 0;
    for (size_t i = 0; i < added->count; i++)
        if (added->list[i].normalized == normalized)
            entries[count++] = (struct trie_entry){view_of(added->list[i].spelling), (int32_t)i};
    return trie_init(&added->spellings[normalized], entries, count, error);
}

bool added_tokens_read(struct added_tokens *added, json_t *list, const struct lexicon *lexicon,
                       const struct text_normalizer *normalizer, struct error *error) {
    if (!read_list(added, list, lexicon, error))
        return false;
    struct trie_entry *entries = scratch_resize(NULL, added->count, sizeof *entries, error);
    bool ok = entries && index_ids(added, entries, error) &&
              normalize_all(added, normalizer, error) &&
              index_spellings(added, false, entries, error) &&
              index_spellings(added, true, entries, error);
    free(entries);
    return ok;
}

void added_tokens_done(struct added_tokens *added) {
    for (size_t i = 0; i < added->count; i++)
        free(added->list[i].spelling);
    free(added->list);
    trie_done(&added->ids);
    trie_done(&added->spellings[false]);
    trie_done(&added->spellings[true]);
}

const struct added_token *added_tokens_get(const struct added_tokens *added, int32_t id) {
    const struct added_token key = {id};
    return bsearch(&key, added->list, added->count, sizeof key, compare_ids);
}

/* Scanning */

static bool touches_word(struct text_view text, struct text_range range) {
    return (range.start > 0 && unicode_is_word(view_previous(text, &range.start))) ||
           (range.end < text.size && unicode_is_word(view_next(text, &range.end)));
}

static const struct added_token *find_next(const struct added_tokens *added,
                                           struct added_token_scan *scan,
                                           struct text_range *match) {
    const struct trie *spellings = &added->spellings[scan->normalized];
    while (scan->searched < scan->text.size) {
        size_t start = scan->searched, size = 1;
        int32_t index = trie_find_longest(spellings, TRIE_ROOT,
                                          view_slice(scan->text, start, scan->text.size), &size);
        scan->searched += size;
        *match = (struct text_range){start, start + size};
        if (index != NO_ID && !(added->list[index].single_word && touches_word(scan->text, *match)))
            return &added->list[index];
    }
    return NULL;
}

int32_t added_tokens_next(const struct added_tokens *added, struct added_token_scan *scan,
                          struct text_view *before) {
    struct text_range match;
    const struct added_token *token = find_next(added, scan, &match);
    /* A token that starts with white space may lie within what the last one stripped. */
    size_t end = token ? size_max(match.start, scan->taken) : scan->text.size;
    *before = view_slice(scan->text, scan->taken, end);
    if (!token)
        return NO_ID;
    if (token->lstrip)
        before->size = view_skip_back(*before, unicode_is_space);
    if (token->rstrip && match.end > scan->spaces_end)
        scan->spaces_end = view_skip(scan->text, match.end, unicode_is_space);
    scan->taken = token->rstrip ? scan->spaces_end : match.end;
    return token->id;
}

/* A vocabulary is a trie of the spellings, and all of them in one text. Any thread. */
#include "tokenizer/lexicon.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/text.h"
#include "tokenizer/part.h"
#include "tokenizer/scratch.h"

#define VOCAB "model.vocab"

/* Tables are indexed by id, so this keeps a small file from asking for large ones. */
enum {
    UNUSED_IDS_MAX = 1 << 16
};

struct lexicon_spelling {
    uint32_t start, size;
};

static bool read_object(struct trie_entry *entries, json_t *vocab, struct error *error) {
    json_int_t bound = (json_int_t)json_object_size(vocab) + UNUSED_IDS_MAX;
    const char *token;
    json_t *value;
    json_object_foreach(vocab, token, value) {
        json_int_t id = json_integer_value(value);
        if (!json_is_integer(value) || id < 0 || id >= bound)
            return fail_key(error, VOCAB, "", "expected an id from 0 to %lld for \"%.60s\"",
                            (long long)bound - 1, token);
        *entries++ = (struct trie_entry){view_of(token), (int32_t)id};
    }
    return true;
}

static bool read_list(struct trie_entry *entries, const json_t *vocab, struct error *error) {
    for (size_t id = 0; id < json_array_size(vocab); id++) {
        const json_t *pair = json_array_get(vocab, id);
        const char *token = json_string_value(json_array_get(pair, 0));
        if (json_array_size(pair) != 2 || !token || !json_is_number(json_array_get(pair, 1)))
            return fail_key(error, key_path(VOCAB "[%zu]", id).text, "", "expected [token, score]");
        entries[id] = (struct trie_entry){view_of(token), (int32_t)id};
    }
    return true;
}

static bool keep_spellings(struct lexicon *lexicon, const struct trie_entry *entries,
                           struct error *error) {
    size_t bytes = 0;
    for (size_t i = 0; i < lexicon->count; i++) {
        bytes += entries[i].key.size;
        lexicon->longest_bytes = size_max(lexicon->longest_bytes, entries[i].key.size);
        lexicon->id_bound = size_max(lexicon->id_bound, (size_t)entries[i].value + 1);
    }
    if (lexicon->longest_bytes > TOKEN_BYTES_MAX)
        return fail_key(error, VOCAB, "", "has a token of %zu bytes; the limit is %d",
                        lexicon->longest_bytes, TOKEN_BYTES_MAX);
    lexicon->text = scratch_resize(NULL, bytes, 1, error);
    lexicon->spellings = scratch_resize(NULL, lexicon->id_bound, sizeof *lexicon->spellings, error);
    if (!lexicon->text || !lexicon->spellings)
        return false;

    memset(lexicon->spellings, 0, lexicon->id_bound * sizeof *lexicon->spellings);
    for (size_t i = 0, at = 0; i < lexicon->count; at += entries[i++].key.size) {
        memcpy(lexicon->text + at, entries[i].key.bytes, entries[i].key.size);
        lexicon->spellings[entries[i].value] =
            (struct lexicon_spelling){(uint32_t)at, (uint32_t)entries[i].key.size};
    }
    return true;
}

/* The keys come from the lexicon's own text, which sorts faster than scattered strings. */
static bool index_spellings(struct lexicon *lexicon, struct trie_entry *entries,
                            struct error *error) {
    for (size_t i = 0, at = 0; i < lexicon->count; at += entries[i++].key.size)
        entries[i].key.bytes = lexicon->text + at;
    if (!trie_init(&lexicon->ids, entries, lexicon->count, error))
        return false;
    for (size_t byte = 0; byte < COUNT_OF(lexicon->byte_ids); byte++) {
        char token[sizeof "<0xFF>"];
        text_format(token, sizeof token, "<0x%02zX>", byte);
        lexicon->byte_ids[byte] = trie_find(&lexicon->ids, view_of(token));
    }
    return true;
}

bool lexicon_read(struct lexicon *lexicon, json_t *vocab, struct error *error) {
    lexicon->count = json_object_size(vocab) + json_array_size(vocab);
    if (lexicon->count == 0 || lexicon->count > LEXICON_TOKENS_MAX)
        return fail_key(error, VOCAB, "", "has %zu tokens; expected 1 to %d", lexicon->count,
                        LEXICON_TOKENS_MAX);
    struct trie_entry *entries = scratch_resize(NULL, lexicon->count, sizeof *entries, error);
    bool ok = entries && (json_is_array(vocab) ? read_list(entries, vocab, error)
                                               : read_object(entries, vocab, error));
    ok = ok && keep_spellings(lexicon, entries, error) && index_spellings(lexicon, entries, error);
    free(entries);
    return ok;
}

void lexicon_done(struct lexicon *lexicon) {
    trie_done(&lexicon->ids);
    free(lexicon->text);
    free(lexicon->spellings);
}

bool lexicon_find_unknown(const struct lexicon *lexicon, const char *token, int32_t *id,
                          struct error *error) {
    *id = trie_find(&lexicon->ids, view_of(token));
    return *id != NO_ID ||
           fail_key(error, "model", "unk_token", "\"%.60s\" is not in the vocabulary", token);
}

struct text_view lexicon_spelling(const struct lexicon *lexicon, int32_t id) {
    if (id < 0 || (size_t)id >= lexicon->id_bound)
        return view_of("");
    const struct lexicon_spelling *spelling = &lexicon->spellings[id];
    return (struct text_view){lexicon->text + spelling->start, spelling->size};
}

bool lexicon_has_bytes(const struct lexicon *lexicon, struct text_view text) {
    for (size_t i = 0; i < text.size; i++)
        if (lexicon->byte_ids[(unsigned char)text.bytes[i]] == NO_ID)
            return false;
    return true;
}
